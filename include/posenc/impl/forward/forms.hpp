// Fills the forms of raw keys (storage/key_forms.hpp) that a call will decode from. A step finds
// all but its newest keys there. A form is made from the stored key alone, so a result is the same
// whenever it was filled.
#pragma once

#include "posenc/impl/cache/state.hpp"
#include "posenc/impl/cache/writer.hpp"
#include "posenc/impl/forward/cascade.hpp"

namespace posenc::detail {

template <class S>
class FormFiller {
 public:
  FormFiller(const CacheState& cache, const EncodedCall<S>& call, CachedKeys& cached)
      : cache_(cache), call_(call), cached_(cached) {}

  /// It leaves the forms in the call's CachedKeys.
  void run() {
    if (!call_.encodes_keys) return;
    const std::optional<Fingerprint> encoding = cache_.forms_of(call_.hooks, call_.first_kv_head());
    if (!encoding) return;
    const std::lock_guard filling(cache_.store.forms.mutex);
    Scratch scratch(&cache_.spare);
    rows_ = scratch.array<S>(2 * call_.kv_heads * block_slots * call_.dim).data();
    for (Index index = 0; index < call_.sequences; ++index) {
      const Sequence sequence = call_.sequence(index);
      const SeenKeys seen = Visibility(call_, sequence).keys_seen();
      const Index queries = sequence.queries.count;
      const bool may_share = may_share_prefixes(call_) && queries <= SharedPrefixes::most_queries;
      if (!may_share && seen.count() < least_keys_to_decode(call_, queries)) continue;
      for (const Range keys : {seen.front, seen.run()}) {
        if (!keys.empty()) fill_regions(*encoding, sequence, {0, {0, queries}, keys});
      }
    }
  }

 private:
  void fill_regions(Fingerprint encoding, const Sequence& sequence, const Tile& tile) {
    const Range regions = call_.key_regions > 1 ? call_.regions_of(sequence, tile) : Range{0, 1};
    for (Index region = regions.begin; region < std::min(regions.end, most_forms); ++region) {
      KeyForm* form = cache_.store.forms.find(encoding, CacheState::key_cuts(call_.hooks), region);
      cached_.forms.data()[region] = form;
      const Range some = regions.size() == 1 ? Range{0, tile.keys.size()}
                                             : keys_at(call_, call_.pairs(sequence, tile),
                                                       distances_of(call_, {region, region + 1}));
      const Index end = tile.keys.begin + some.end;
      for (Index key = tile.keys.begin + some.begin; form && key < end;) {
        const KeyRun run = call_.store.run(sequence, 0, {key, end});
        Range slots = form->run({run.place.token, run.place.token + run.count});
        if (form->state(slots.begin) == FormState::missing) {
          slots.end = std::min(slots.end, slots.begin - slots.begin % block_slots + block_slots);
          fill(*form, slots, region, sequence, key);
        }
        key += slots.size();
      }
    }
  }

  /// Slots of one block, which hold a sequence's keys from this one on.
  void fill(KeyForm& form, Range slots, Index region, const Sequence& of, Index key) const {
    const Index heads = call_.kv_heads, tokens = slots.size(), dim = call_.dim;
    const Rows<S> raw{rows_, dim}, encoded = raw.from(heads * tokens);
    for (Index head = 0; head < heads; ++head)
      cached_.keys->read({0, head, slots.begin}, tokens, raw.from(head * tokens));
    std::copy(raw.data, encoded.data, encoded.data);
    call_.transform(of, {Stage::keys, {0, heads}, {key, key + tokens}, region}, encoded);

    FormState states[block_slots];
    for (Index token = 0; token < tokens; ++token) {
      bool is_same = true, fits = true;
      for (Index row = token; row < heads * tokens; row += tokens) {
        S norm = 0;
        simd::bound_norms<S>(encoded.from(row), 1, dim, &norm);
        fits = fits && norm <= harmless_norm;
        is_same = is_same && std::equal(raw[row], raw[row] + dim, encoded[row]);
      }
      states[token] = is_same ? FormState::as_raw : fits ? FormState::stored : FormState::unfit;
    }
    if (std::find(states, states + tokens, FormState::stored) != states + tokens) {
      const Index place = form.take_place(slots.begin);
      form.keys.write(place, tokens, encoded);
      for (Index token = 0; cached_.keys->has_centres() && token < tokens; ++token) {
        if (states[token] == FormState::stored &&
            is_coarse(form, place + token, slots.begin + token))
          states[token] = FormState::unfit;
      }
    }
    for (Index token = 0; token < tokens; ++token) form.set(slots.begin + token, states[token]);
  }

  /// A form has no centres. Whether that costs an Int8 key more than two of its bits.
  bool is_coarse(const KeyForm& form, Index place, Index slot) const {
    for (Index head = 0; head < call_.kv_heads; ++head) {
      if (form.keys.scale(head, place) > 4 * cached_.keys->scale(head, slot)) return true;
    }
    return false;
  }

  const CacheState& cache_;
  const EncodedCall<S>& call_;
  CachedKeys& cached_;
  S* rows_ = nullptr;
};

}  // namespace posenc::detail
