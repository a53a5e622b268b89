// Sends each sequence of a call to the kernel that suits its numbers of queries and keys.
#pragma once

#include "posenc/attention/passes.hpp"
#include "posenc/impl/call/padding.hpp"
#include "posenc/impl/decode/driver.hpp"
#include "posenc/impl/prefill/driver.hpp"

namespace posenc::detail {

/// The decoding kernel wastes no lanes and copies no cache, but pays more for each query. So it
/// takes a sequence that has this many keys or more.
template <class S>
Index least_keys_to_decode(const EncodedCall<S>& call, Index queries) {
  constexpr Index never = std::numeric_limits<Index>::max();
  if (call.tables.key_content_slots > 0) return never;
  if (queries <= 12) return 0;
  const bool only_prefill_skips = PrefillTask<S>::skips(call) && !DecodeTask<S>::skips(call);
  if (only_prefill_skips || queries > most_decoded_rows) return never;
  // Prefill would copy a cache or narrow tensors, but may multiply in 16-bit integers.
  const bool is_copied =
      (call.cached || call.k.element_size() < 4) && !repays_packing(call, queries);
  // Decoding also multiplies the pairs that a causal mask hides, so those must be few.
  if (queries > 64) return is_copied && call.cached ? 8 * queries : never;
  // Prefill pads its queries to whole vectors, which may waste at most a tenth.
  const bool fills_lanes = queries >= 30 && padded<float>(queries) * 10 <= queries * 11;
  return fills_lanes && !is_copied ? never : 128;
}

/// The scratch memory and the work of both kernels.
template <class S>
class Forward {
 public:
  /// With `most_keys`, it sizes a workspace for sequences that may grow so long, and may pass from
  /// one kernel to the other on their way.
  explicit Forward(const EncodedCall<S>& call, std::optional<Index> most_keys = {})
      : call_(call),
        prefill_keys_{call, most_keys, false},
        decode_keys_{call, most_keys, true},
        prefill_load_(call, prefill_keys_),
        decode_load_(call, decode_keys_) {}

  Forward(const Forward&) = delete;

  Index bytes() const {
    return std::max(prefill_load_.units > 0 ? bytes_of<Prefill<S>>(call_, prefill_load_) : 0,
                    decode_load_.units > 0 ? bytes_of<Decode<S>>(call_, decode_load_) : 0);
  }

  /// The same for any call with as many sequences, of at most this many queries and keys each.
  Index most_bytes(Index queries, Index keys) const {
    Load load = prefill_load_;
    load.units = call_.sequences * call_.kv_heads;
    load.most_queries = queries;
    load.most_keys = keys;
    load.total_keys = load.units * keys;
    load.workers = call_.options.executor.threads();
    const Index for_prefill = bytes_of<Prefill<S>>(call_, load);
    load.most_queries = std::min(queries, most_decoded_rows);
    return std::max(for_prefill, queries > 0 ? bytes_of<Decode<S>>(call_, load) : 0);
  }

  void run(const Arena& scratch, const StorageProducts<S>& products, const AnyView& out) const {
    if (Arena arena = scratch; prefill_load_.units > 0)
      Prefill<S>(arena, call_, prefill_load_).run(out);
    if (Arena arena = scratch; decode_load_.units > 0)
      Decode<S>(arena, call_, decode_load_).run(products, out);
  }

 private:
  /// How many keys of a sequence one of the kernels works on, if it takes the sequence.
  struct KeysTaken {
    const EncodedCall<S>& call;
    std::optional<Index> most_keys;
    bool decodes;

    std::optional<Index> operator()(const Sequence& sequence) const {
      const Index queries = sequence.queries.count;
      if (queries == 0 || call.heads == 0) return std::nullopt;
      const MaskParts& mask = call.mask;
      const Index reach = queries + std::ssize(sequence.drafts) + mask.first + mask.behind() +
                          std::min(mask.right, mask.chunk > 0 ? mask.chunk : mask.right);
      const Index keys = std::min(
          std::max(sequence.keys.count, most_keys.value_or(0)) - sequence.first_key, reach);
      const Index least = least_keys_to_decode(call, queries);
      // Which kernel can skip depends on how the keys are stored, and they may be yet to come.
      if (most_keys && least > 0 && PrefillTask<S>::skips(call))
        return decodes && queries > most_decoded_rows ? std::nullopt : std::optional(keys);
      if (decodes) return keys >= least ? std::optional(keys) : std::nullopt;
      // A sequence that is still growing goes to prefill until it has `least` keys.
      if (least == 0 || (keys >= least && !most_keys)) return std::nullopt;
      return std::min(keys, least);
    }
  };

  const EncodedCall<S>& call_;
  KeysTaken prefill_keys_;
  KeysTaken decode_keys_;
  Load prefill_load_;
  Load decode_load_;
};

/// The larger of bytes() with and without products in 16-bit integers, if the call may have those.
/// That also depends on its output, which is not known yet.
template <class S>
std::size_t most_over_products(EncodedCall<S>& call, FunctionRef<Index()> bytes) {
  const Index in_floats = bytes();
  const bool by_default =
      call.q.template holds<Eigen::bfloat16>() && call.k.template holds<Eigen::bfloat16>();
  call.packs = std::same_as<S, float> && may_be_int16(call.options.products, by_default);
  return static_cast<std::size_t>(std::max(in_floats, call.packs ? bytes() : 0));
}

template <class S>
std::size_t forward_bytes(const CallTensors& tensors, const Hooks<S>& hooks,
                          const AttentionOptions& options) {
  CallTensors measured = tensors;
  measured.runs_softmax = false;  // Sinks take no memory, so they need not be given yet.
  EncodedCall<S> call(measured, hooks, options, KeysRead::within_window);
  return most_over_products(call, [&] { return call.data.bytes() + Forward<S>(call).bytes(); });
}

template <class S>
EIGEN_DONT_INLINE void run_forward(EncodedCall<S>& call, const StorageProducts<S>& products,
                                   const AnyView& out, Scratch& scratch) {
  const Forward<S> forward(call);
  const Arena arena = call.data.prepare(scratch, forward.bytes());
  clear_query_padding(call, out);
  forward.run(arena, products, out);
}

template <class S>
EIGEN_DONT_INLINE void forward_pass(const CallTensors& tensors, const Hooks<S>& hooks,
                                    const AttentionOptions& options,
                                    const StorageProducts<S>& products, const AnyView& out) {
  EncodedCall<S> call(tensors, hooks, options, KeysRead::within_window);
  validate_output(call, out);
  call.use(products);
  Scratch scratch(options.workspace);
  run_forward(call, products, out, scratch);
}

}  // namespace posenc::detail
