// What each part of posenc::compiled starts with. The parts instantiate all that the public headers
// only declare when POSENC_COMPILED is defined.
//
// A user's files may have other flags than the parts. So nothing in them may make or free an Eigen
// matrix (see platform/eigen_alignment.hpp), or make a default Executor.
#pragma once

#ifdef POSENC_VERSION
#error "include posenc/compiled.hpp in a file that includes nothing else of posenc"
#endif

#define POSENC_BUILDS_KERNELS

namespace posenc::detail {

// `decltype` repeats each declaration, so that no signature is written twice.
template <class Function>
using Same = Function;
#define POSENC_HOLD(...) template Same<decltype(__VA_ARGS__)> __VA_ARGS__;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define POSENC_HOLD_BOTH(name) POSENC_HOLD(name<float>) POSENC_HOLD(name<double>)

#define POSENC_HOLD_CONVERSIONS(S)                    \
  POSENC_HOLD(simd::convert_rows<S, float>)           \
  POSENC_HOLD(simd::convert_rows<S, double>)          \
  POSENC_HOLD(simd::convert_rows<S, Eigen::half>)     \
  POSENC_HOLD(simd::convert_rows<S, Eigen::bfloat16>) \
  POSENC_HOLD(simd::convert_rows<Eigen::half, S>)     \
  POSENC_HOLD(simd::convert_rows<Eigen::bfloat16, S>)

#define POSENC_HOLD_PRODUCTS(kind, S, T) \
  POSENC_HOLD(simd::score_##kind<S, T>) POSENC_HOLD(simd::weigh_##kind<S, T>)

/// For each type that tensors are stored in.
#define POSENC_HOLD_ALL_PRODUCTS(kind, S)    \
  POSENC_HOLD_PRODUCTS(kind, S, float)       \
  POSENC_HOLD_PRODUCTS(kind, S, double)      \
  POSENC_HOLD_PRODUCTS(kind, S, Eigen::half) \
  POSENC_HOLD_PRODUCTS(kind, S, Eigen::bfloat16)

}  // namespace posenc::detail
