// posenc::compiled: every template that the headers only declare when POSENC_COMPILED is defined.
//
// A user's files may have other flags than this one. So nothing here may make or free an Eigen
// matrix (see eigen_alignment.hpp), or make a default Executor.
#undef POSENC_COMPILED
#define POSENC_BUILDS_KERNELS

#include "posenc/posenc.hpp"

namespace posenc::detail {

template std::string_view active_tier_name<>();
template Bfloat16Product<float> simd::bfloat16_product<float>();

// `decltype` repeats each declaration, so that no signature is written twice.
template <class Function>
using Same = Function;
#define POSENC_HOLD(...) template Same<decltype(__VA_ARGS__)> __VA_ARGS__

#define POSENC_HOLD_STORAGE(T)                \
  POSENC_HOLD(copy_matrix<T>);                \
  POSENC_HOLD(simd::score_stream<float, T>);  \
  POSENC_HOLD(simd::weigh_stream<float, T>);  \
  POSENC_HOLD(simd::score_stream<double, T>); \
  POSENC_HOLD(simd::weigh_stream<double, T>)

POSENC_HOLD_STORAGE(float);
POSENC_HOLD_STORAGE(double);
POSENC_HOLD_STORAGE(Eigen::half);
POSENC_HOLD_STORAGE(Eigen::bfloat16);

POSENC_HOLD(measure_token<double>);

#define POSENC_HOLD_COMPUTE(S)              \
  POSENC_HOLD(simd::score_stream<S, Int8>); \
  POSENC_HOLD(simd::weigh_stream<S, Int8>); \
  POSENC_HOLD(simd::read_coded<S, Int8>);   \
  POSENC_HOLD(simd::write_coded<S, Int8>);  \
  POSENC_HOLD(simd::hadamard_rows<S>);      \
  POSENC_HOLD(paged_pass<S>);               \
  POSENC_HOLD(forward_pass<S>);             \
  POSENC_HOLD(forward_bytes<S>);            \
  POSENC_HOLD(backward_pass<S>);            \
  POSENC_HOLD(reference_pass<S>);           \
  POSENC_HOLD(weights_pass<S>);             \
  POSENC_HOLD(add_by_difference<S>);        \
  POSENC_HOLD(add_by_token<S>);             \
  POSENC_HOLD(gather_slots<S>);             \
  POSENC_HOLD(scatter_slots<S>);            \
  POSENC_HOLD(add_key_content<S>);          \
  POSENC_HOLD(convolution_pass<S>);         \
  POSENC_HOLD(simd::rotate_given<S>);       \
  POSENC_HOLD(validate_tokens<S>);          \
  POSENC_HOLD(encode_pass<S>);              \
  POSENC_HOLD(embed_backward_pass<S>);      \
  POSENC_HOLD(write_tokens<S>);             \
  POSENC_HOLD(simd::add_rows<S>);           \
  POSENC_HOLD(simd::scale_rows<S>);         \
  POSENC_HOLD(simd::scale_columns<S>);      \
  POSENC_HOLD(simd::evaluate_waves<S>);     \
  POSENC_HOLD(simd::rotate<S>)

POSENC_HOLD_COMPUTE(float);
POSENC_HOLD_COMPUTE(double);

}  // namespace posenc::detail
