// What the kernels ask of a compiler beyond the standard.
#pragma once

#include <Eigen/Core>

// Clang has GCC's assembly, attributes and builtins even where it poses as MSVC.
#if defined(__GNUC__) || defined(__clang__)
#define POSENC_HAS_GNU_EXTENSIONS 1
#else
#define POSENC_HAS_GNU_EXTENSIONS 0
#endif

#define POSENC_PRAGMA(text) _Pragma(#text)

// nvcc passes the pragma for unrolling on to GCC, but warns that it does not know it.
// clang-format off
#ifdef __NVCC__
#define POSENC_UNROLL_BY(count)                                  \
  _Pragma("nv_diagnostic push") _Pragma("nv_diag_suppress 1675") \
  POSENC_PRAGMA(GCC unroll count) _Pragma("nv_diagnostic pop")
#else
#define POSENC_UNROLL_BY(count) POSENC_PRAGMA(GCC unroll count)
#endif
// clang-format on

// Loops over registers must unroll at -O2 as well, or their accumulators live in memory.
#if POSENC_HAS_GNU_EXTENSIONS
#define POSENC_UNROLL POSENC_UNROLL_BY(32)
#define POSENC_UNROLL_BY_2 POSENC_UNROLL_BY(2)
#define POSENC_UNROLL_BY_4 POSENC_UNROLL_BY(4)
#define POSENC_INLINE [[gnu::always_inline]] inline
#define POSENC_FLATTEN [[gnu::flatten]]
#define POSENC_RARE [[gnu::cold, gnu::noinline]]  // Optimised for size, which compiles sooner.
#else
#define POSENC_UNROLL
#define POSENC_UNROLL_BY_2
#define POSENC_UNROLL_BY_4
#define POSENC_INLINE EIGEN_ALWAYS_INLINE
#define POSENC_FLATTEN
#define POSENC_RARE
#endif

// The compiler must have the variable there at this point, and then knows nothing of its value.
#if !POSENC_HAS_GNU_EXTENSIONS
#define POSENC_HOLD_IN_MEMORY(variable) static_cast<void>(variable)
#else
#define POSENC_HOLD_IN_MEMORY(variable) __asm__("" : "+m"(variable))
#endif

#if POSENC_HAS_GNU_EXTENSIONS && defined(__SSE2__)
#define POSENC_HOLD_IN_REGISTER(variable) __asm__("" : "+v"(variable))
#elif POSENC_HAS_GNU_EXTENSIONS && defined(__aarch64__)
#define POSENC_HOLD_IN_REGISTER(variable) __asm__("" : "+w"(variable))
#else
#define POSENC_HOLD_IN_REGISTER POSENC_HOLD_IN_MEMORY
#endif

// Functions that are defined between these two may use more instructions than the flags give. MSVC
// allows any intrinsic anywhere.
// clang-format off
#ifdef __clang__
#define POSENC_BEGIN_TARGET(features) \
  POSENC_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define POSENC_END_TARGET _Pragma("clang attribute pop")
#elif defined(__GNUC__)
#define POSENC_BEGIN_TARGET(features) _Pragma("GCC push_options") POSENC_PRAGMA(GCC target(features))
#define POSENC_END_TARGET _Pragma("GCC pop_options")
#else
#define POSENC_BEGIN_TARGET(features)
#define POSENC_END_TARGET
#endif

// GCC 12 takes the deliberately undefined lanes of its own AVX-512 intrinsics for a mistake. The
// pragmas reach only what is inlined here, so Eigen's larger functions are flattened into ours.
// GCC also takes an array's signed size in a template for a conversion that may change the sign.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__NVCC__)
#define POSENC_BEGIN_INTRINSICS                                \
  _Pragma("GCC diagnostic push")                               \
  _Pragma("GCC diagnostic ignored \"-Wignored-attributes\"")   \
  _Pragma("GCC diagnostic ignored \"-Wmaybe-uninitialized\"")  \
  _Pragma("GCC diagnostic ignored \"-Wsign-conversion\"")      \
  _Pragma("GCC diagnostic ignored \"-Wuninitialized\"")
#define POSENC_END_INTRINSICS _Pragma("GCC diagnostic pop")
#else
#define POSENC_BEGIN_INTRINSICS
#define POSENC_END_INTRINSICS
#endif
// clang-format on
