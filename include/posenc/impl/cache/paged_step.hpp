// A step over a PagedKvCache, as the kernels take it.
#pragma once

#include "posenc/impl/cache/paged_sequences.hpp"

namespace posenc::detail {

template <class T>
class PagedStep {
 public:
  template <class S>
  PagedStep(const char* name, const PagedSequences<T>& cache, std::span<const Chunk> step,
            const AnyView& q, const Hooks<S>& hooks, const AttentionOptions& options)
      : call_(name),
        q_(q),
        store_(cache.store.tokens()),
        cached_{.page_size = cache.store.page_size(),
                .encoded = true,
                .norms = store_.keys.norms.view(),
                .value_norms = store_.values.norms.view(),
                .data = store_.data.view()} {
    require_options(options);
    const std::optional<Fingerprint> fingerprint = hooks.key_fingerprint();
    const Index tokens = cache.checked_tokens(call_, step);
    require(q.shape().batch == 1 && q.shape().tokens == tokens, call_, ": q has the shape ",
            q.shape(), ", but the step needs a batch of 1 with ", tokens, " tokens");
    if (!cache.store.is_empty()) store_.data.layout().require_serves(call_, hooks.token_data());
    sequences_.reserve(step.size());
    Index first = 0;
    for (const auto [id, count] : step) {
      Sequence& sequence = sequences_.emplace_back();
      if (count == 0) continue;
      const PagedSequence& held = cache.get(call_, id);
      require(count <= held.size(), call_, ": the step has ", count, " queries for sequence ", id,
              ", which has only ", held.size(), " tokens; append the step first");
      cache.require_transform(call_, id, held, fingerprint);
      sequence.queries = {0, first, count};
      sequence.keys = {id, 0, held.size()};
      sequence.key_positions = held.positions.run();
      sequence.keys_encoded = held.transform.encodes();
      sequence.pages = cache.store.list(held.table);
      sequence.drafts = held.drafts.branching_drafts();
      include(id, held);
      first += count;
    }
    cached_.sequences = sequences_;
  }

  PagedStep(const PagedStep&) = delete;

  CallTensors tensors() const {
    return {call_, q_, store_.keys.view, store_.values.view, &cached_};
  }

 private:
  void require_options(const AttentionOptions& options) const {
    require(!source_of(options.key_positions).given && !source_of(options.query_positions).given,
            call_, ": key_positions or query_positions is set, but a PagedKvCache holds its ",
            "tokens' positions; give them to append");
    require(!options.keys_encoded && !options.pages && !options.diagonal &&
                !layout_of(options.query_sequences).is_ragged() &&
                !layout_of(options.key_sequences).is_ragged(),
            call_,
            ": keys_encoded, pages, diagonal, query_sequences and key_sequences are not for ",
            "a PagedKvCache, whose step says where each sequence lies");
    require(
        !parts_of(options.mask).padding && !parts_of(options.mask).boolean, call_,
        ": a PagedKvCache takes no padding or boolean mask; leave padding out of the step, and ",
        "give a tree's parents to append");
    require(!options.bias, call_, ": a PagedKvCache takes no dense bias");
  }

  void include(std::int64_t id, const PagedSequence& held) {
    Index& axes = cached_.positions.layout.axes;
    const Index own = held.positions.axes();
    require(own == axes || std::min(own, axes) == 1, call_, ": the positions of sequence ", id,
            " have ", own, " axes, but another's in the step have ", axes);
    axes = std::max(axes, own);
    cached_.size = std::max(cached_.size, held.size());
    cached_.encoded &= held.transform.encodes();
    cached_.any_overflowed |= held.any_overflowed;
  }

  const char* call_;
  AnyView q_;
  const KeysAndValues<T>& store_;
  CachedKeys cached_;
  std::vector<Sequence> sequences_;
};

}  // namespace posenc::detail
