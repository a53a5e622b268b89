// What the kernels ask of a compiler beyond the standard.
#pragma once

// Loops over registers must unroll at -O2 as well, or their accumulators live in memory.
#ifdef __GNUC__
#define POSENC_UNROLL _Pragma("GCC unroll 32")
#define POSENC_INLINE [[gnu::always_inline]] inline
#define POSENC_FLATTEN [[gnu::flatten]]
#else
#define POSENC_UNROLL
#define POSENC_INLINE inline
#define POSENC_FLATTEN
#endif

// GCC 12 takes the deliberately undefined lanes of its own AVX-512 intrinsics for a mistake. The
// pragmas reach only what is inlined here, so Eigen's larger functions are flattened into ours.
// clang-format off
#if defined(__GNUC__) && !defined(__clang__)
#define POSENC_BEGIN_INTRINSICS                                \
  _Pragma("GCC diagnostic push")                               \
  _Pragma("GCC diagnostic ignored \"-Wignored-attributes\"")   \
  _Pragma("GCC diagnostic ignored \"-Wmaybe-uninitialized\"")  \
  _Pragma("GCC diagnostic ignored \"-Wuninitialized\"")
#define POSENC_END_INTRINSICS _Pragma("GCC diagnostic pop")
#else
#define POSENC_BEGIN_INTRINSICS
#define POSENC_END_INTRINSICS
#endif
// clang-format on
