// Refuses a backward pass whose own arguments do not fit the call, before anything is written.
#pragma once

#include "posenc/arguments/gradients.hpp"
#include "posenc/impl/call/validation.hpp"

namespace posenc::detail {

/// What a backward pass has beside the forward call's arguments.
struct BackwardTensors {
  template <class S>
  BackwardTensors(const AnyView& output, const AnyView& d_output, const Gradients<S>& gradients)
      : out(output),
        d_out(d_output),
        d_log_sum_exp(gradients.log_sum_exp),
        d_q(gradients.q),
        d_k(gradients.k),
        d_v(gradients.v),
        d_sinks(gradients.sinks),
        d_bias(gradients.bias),
        d_query_data(gradients.query_data),
        d_key_data(gradients.key_data) {}

  AnyView out;
  AnyView d_out;
  ConstReals d_log_sum_exp;

  AnyView d_q;
  AnyView d_k;
  AnyView d_v;
  Reals d_sinks;
  AnyTensor d_bias;
  AnyTensor d_query_data;
  AnyTensor d_key_data;
};

inline void validate_backward(const CallLayout& call, const BackwardTensors& tensors) {
  const AttentionOptions& options = call.options;
  require(static_cast<bool>(options.log_sum_exp), call.name,
          ": set log_sum_exp in the forward call, and pass the same options here");
  require(!options.pages, call.name, ": pages may be shared, so they have no gradients");
  require(
      !call.shares_keys, call.name,
      ": the rows of q share one sequence of keys; repeat k and v with a batch stride of 0, and "
      "add up their gradients");
  require(!tensors.d_sinks || (options.sinks && tensors.d_sinks.size() == call.heads), call.name,
          ": there are ", tensors.d_sinks.size(), " sink gradients for ", options.sinks.size(),
          " sinks");
  require(!tensors.d_log_sum_exp || tensors.d_log_sum_exp.size() == options.log_sum_exp.size(),
          call.name, ": gradients.log_sum_exp has ", tensors.d_log_sum_exp.size(),
          " values, but log_sum_exp has ", options.log_sum_exp.size());
  require_same_shape(call.name, "out", tensors.out.shape(), call.output_shape());
  require_same_shape(call.name, "d_out", tensors.d_out.shape(), call.output_shape());
  require_same_shape(call.name, "gradients.q", tensors.d_q.shape(), call.q.shape());
  require_same_shape(call.name, "gradients.k", tensors.d_k.shape(), call.k.shape());
  require_same_shape(call.name, "gradients.v", tensors.d_v.shape(), call.v.shape());
  const auto require_like = [&](const char* name, const AnyTensor& given, const AnyTensor& of) {
    if (!given) return;
    require(static_cast<bool>(of), call.name, ": ", name,
            " is set, but the call has no such input");
    require_same_shape(call.name, name, view_of(given).shape(), view_of(of).shape());
  };
  require_like("gradients.bias", tensors.d_bias, options.bias);
  require_like("gradients.query_data", tensors.d_query_data, options.query_data);
  require_like("gradients.key_data", tensors.d_key_data, options.key_data);

  const std::initializer_list<Footprint> outputs{
      {"gradients.q", tensors.d_q},
      {"gradients.k", tensors.d_k},
      {"gradients.v", tensors.d_v},
      {"gradients.sinks", tensors.d_sinks},
      {"gradients.bias", view_of(tensors.d_bias)},
      {"gradients.query_data", view_of(tensors.d_query_data)},
      {"gradients.key_data", view_of(tensors.d_key_data)}};
  require_own_memory(call, outputs);
  require_separate(call.name, outputs,
                   {{"out", tensors.out},
                    {"d_out", tensors.d_out},
                    {"log_sum_exp", options.log_sum_exp},
                    {"gradients.log_sum_exp", tensors.d_log_sum_exp}});
}

}  // namespace posenc::detail
