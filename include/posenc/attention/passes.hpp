// The passes: all that a public call asks of the kernels. Types of encodings and storage are erased
// by now, so each pass exists once for float and once for double. Each validates before it writes.
// The definitions are in impl/, which posenc::compiled builds once for a whole program.
#pragma once

#include <optional>

#include "posenc/arguments/gradients.hpp"
#include "posenc/arguments/options.hpp"
#include "posenc/detail/storage_products.hpp"

namespace posenc::detail {

struct CachedKeys;

/// The inputs of an attention call.
struct CallTensors {
  const char* name = "";  // Of the public function, for its errors.
  AnyView q = {};
  AnyView k = {};
  AnyView v = {};
  const CachedKeys* cached = nullptr;
  bool has_values = true;    // If not, v has a width of zero.
  bool runs_softmax = true;  // If not, sinks and dropout play no part.
};

template <class S>
void forward_pass(const CallTensors& tensors, const Hooks<S>& hooks,
                  const AttentionOptions& options, const StorageProducts<S>& products,
                  const AnyView& out);

/// The scratch memory of forward_pass.
template <class S>
std::size_t forward_bytes(const CallTensors& tensors, const Hooks<S>& hooks,
                          const AttentionOptions& options);

template <class S>
void backward_pass(const CallTensors& tensors, const Hooks<S>& hooks,
                   const AttentionOptions& options, const AnyView& out, const AnyView& d_out,
                   const Gradients<S>& gradients);

/// It does not read the tensors' v.
template <class S>
void weights_pass(CallTensors tensors, const Hooks<S>& hooks, const AttentionOptions& options,
                  const WeightsOptions& choice, const AnyView& out);

template <class S>
void reference_pass(const CallTensors& tensors, const Hooks<S>& hooks,
                    const AttentionOptions& options, const AnyView& out);

template <class = void>
void merge_pass(const AnyView& out, Reals log_sum_exp, const AnyView& other_out,
                ConstReals other_log_sum_exp);

/// One stage of an encoding on one tensor.
struct TokenCall {
  const char* name = "";
  Stage stage = Stage::none;
  AnyView x = {};
  PositionSource positions = {};
  std::optional<Index> first_head = {};
  bool stores_raw_keys = false;
};

/// Changes the tensor in place.
template <class S>
void encode_pass(const TokenCall& call, const Hooks<S>& hooks, const Executor& executor);

/// The tensor is the gradient with respect to the embeddings.
template <class S>
void embed_backward_pass(const TokenCall& call, const Hooks<S>& hooks,
                         TableGradients<S>& gradients);

template <class S>
struct ConvolutionKernel {
  Index groups = 0;
  Index channels = 0;  // In a group.
  Index taps = 0;
  Rows<const S> weights;  // [group][tap][input channel], each a padded row of output channels.
  const S* bias = nullptr;
};

/// Changes the tensor in place.
template <class S>
void convolution_pass(const AnyView& x, const ConvolutionKernel<S>& kernel,
                      const Sequences& sequences, const Executor& executor);

}  // namespace posenc::detail
