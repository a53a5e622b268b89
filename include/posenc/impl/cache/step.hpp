// A cache as the kernels take it: all the rows of a batch, or the sequences of a step.
#pragma once

#include "posenc/impl/cache/state.hpp"

namespace posenc::detail {

class CacheStep {
 public:
  /// `is_future` allows sequences that have yet to be appended to.
  template <class S>
  CacheStep(const CacheCall& call, const Hooks<S>& hooks, const AttentionOptions& options,
            Scratch& scratch, bool is_future = false)
      : CacheStep(call, options, hooks.key_fingerprint(), scratch, is_future) {
    if (!call.cache.store.is_empty())
      call.cache.store.tokens().data.layout.require_serves(call.name, hooks.token_data());
  }

  CacheStep(const CacheStep&) = delete;

  CallTensors tensors() const {
    const Tokens& tokens = call_.cache.store.tokens();
    return {call_.name, call_.q, tokens.keys.rows.view(), tokens.values.rows.view(), &cached_};
  }

  CachedKeys& cached() { return cached_; }

  /// The most scratch memory that it takes.
  Index bytes() const {
    const Index count = std::ssize(cached_.sequences);
    return round_up(count * Index{sizeof(Sequence)}, cache_line) + round_up(count * 8, cache_line);
  }

 private:
  EIGEN_DONT_INLINE CacheStep(const CacheCall& call, const AttentionOptions& options,
                              const std::optional<Fingerprint>& fingerprint, Scratch& scratch,
                              bool is_future)
      : call_(call) {
    const CacheState& cache = call.cache;
    const Tokens& tokens = cache.store.tokens();
    cached_ = {.is_step = !cache.is_batch(),
               .is_contiguous = cache.is_batch() && !cache.settings.rolling,
               .keys = &tokens.keys.rows,
               .values = &tokens.values.rows,
               .norms = tokens.keys.all_norms(),
               .value_norms = tokens.values.all_norms(),
               .data = &tokens.data.rows};
    require_options(options);
    if (cached_.is_step) {
      const Index queries = cache.checked_tokens(call.name, call.step, scratch);
      require(call.q.shape().batch == 1 && call.q.shape().tokens == queries, call.name,
              ": q has the shape ", call.q.shape(), ", but the step needs a batch of 1 with ",
              queries, " tokens");
    }
    const Index count = cached_.is_step ? std::ssize(call.step) : cache.shape().batch;
    const auto sequences = count == 1 ? std::span(&only_, 1) : scratch.array<Sequence>(count);
    for (Index i = 0, first = 0; i < count; ++i) {
      const auto [id, queries] = cached_.is_step ? call.step.data()[i] : Chunk{i, 1};
      Sequence& sequence = *std::construct_at(sequences.data() + i);
      if (queries == 0) continue;
      sequence.queries = {0, std::exchange(first, first + queries), queries};
      if (is_future && !cache.find(id)) {
        cached_.encoded = false;
      } else {
        describe(id, fingerprint, sequence);
      }
    }
    cached_.sequences = sequences;
  }

  void require_options(const AttentionOptions& options) const {
    const char* name = call_.name;
    require(!source_of(options.key_positions).given, name,
            ": key_positions is set, but a cache holds its keys' positions; give them to append");
    require(!options.keys_encoded && !options.pages && !layout_of(options.key_sequences).offsets,
            name, ": keys_encoded, pages and packed key_sequences are for your own cache");
    if (!cached_.is_step) return;
    require(!options.diagonal && !layout_of(options.query_sequences).is_ragged() &&
                !layout_of(options.key_sequences).is_ragged(),
            name,
            ": diagonal, query_sequences and key_sequences are not for a PagedKvCache, whose step "
            "says where each sequence lies");
    require(!parts_of(options.mask).padding && !parts_of(options.mask).boolean, name,
            ": a PagedKvCache takes no padding or boolean mask; leave padding out of the step, and "
            "give a tree's parents to append");
    require(!options.bias, name, ": a PagedKvCache takes no dense bias");
  }

  void describe(std::int64_t id, const std::optional<Fingerprint>& fingerprint,
                Sequence& sequence) {
    const HeldSequence& held = call_.cache.get(call_.name, id);
    CacheState::require_transform(call_.name, id, held, fingerprint);
    sequence.keys = {id, 0, held.size()};
    sequence.key_positions = held.positions.run();
    sequence.keys_encoded = held.transform.encodes();
    sequence.pages = call_.cache.store.list(held.table);
    sequence.drafts = held.drafts.branching_drafts();

    const Index axes = held.positions.axes();
    require(axes == cached_.axes || std::min(axes, cached_.axes) == 1, call_.name,
            ": the positions of sequence ", id, " have ", axes,
            " axes, but another's in the step have ", cached_.axes);
    cached_.axes = std::max(cached_.axes, axes);
    cached_.longest = std::max(cached_.longest, held.size());
    cached_.encoded &= held.transform.encodes();
    cached_.any_overflowed |= held.any_overflowed;
  }

  const CacheCall& call_;
  CachedKeys cached_;
  Sequence only_;  // Avoids an allocation where there is one sequence.
};

}  // namespace posenc::detail
