// Encoded copies of a cache's raw keys, so that decoding does not encode them at every step. A form
// holds keys as one transform encodes them, such as that of one region.
//
// Forms only save time. Attention fills them as far as it needs (forward/forms.hpp), and a slot
// that gets another key is forgotten. Several calls may attend at once: one at a time fills, and a
// slot never changes once its state says that it is there.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "posenc/impl/base/scratch.hpp"
#include "posenc/impl/storage/stored_rows.hpp"
#include "posenc/policy/fingerprint.hpp"

namespace posenc::detail {

enum class FormState : unsigned {
  missing,
  stored,
  as_raw,  // The transform leaves the key as it is.
  unfit,   // Storing it would overflow, or lose much precision, so each call encodes it.
};

/// It has room for all of a cache's keys, but takes that a segment at a time, and reuses the
/// segments that it has forgotten. Memory that is never written costs nothing.
class KeyForm {
 public:
  KeyForm(Fingerprint of, Index tokens_back, const TokenFormat& format, Index slots)
      : transform(of),
        reach(tokens_back),
        keys(format, round_up(slots, segment), Role::keys),
        words_(static_cast<std::size_t>(round_up(slots, segment) / per_word)),
        places_(static_cast<std::size_t>(ceil_div(slots, segment)), -1) {
    for (Index place = std::ssize(places_); place > 0;) free_.push_back(--place);
  }

  FormState state(Index slot) const {
    return FormState(word_at(slot) >> 2 * (slot % per_word) & 3);
  }

  /// The first of these slots, and as many more as are in its state and its segment.
  Range run(Range slots) const {
    const std::uint64_t alike = every_slot * static_cast<unsigned>(state(slots.begin));
    const Index limit = std::min(slots.end, slots.begin - slots.begin % segment + segment);
    Index end = slots.begin;
    for (; end < limit; end += per_word - end % per_word) {
      if (const std::uint64_t others = (word_at(end) ^ alike) >> 2 * (end % per_word))
        return {slots.begin, std::min(limit, end + std::countr_zero(others) / 2)};
    }
    return {slots.begin, limit};
  }

  /// Where a stored slot lies in `keys`.
  Index place_of(Index slot) const {
    return places_.data()[slot / segment] * segment + slot % segment;
  }

  /// The same for one that is to be stored.
  Index take_place(Index slot) {
    if (Index& place = places_.data()[slot / segment]; place < 0) {
      place = free_.back();
      free_.pop_back();
    }
    return place_of(slot);
  }

  /// Of a slot that is missing, once its key has been written.
  void set(Index slot, FormState found) {
    words_.data()[slot / per_word] |= std::uint64_t{static_cast<unsigned>(found)}
                                      << 2 * (slot % per_word);
  }

  /// Only a call that runs alone may do this.
  void forget(Range slots) {
    for (Index slot = slots.begin, count = 0; slot < slots.end; slot += count) {
      count = std::min(slots.end - slot, per_word - slot % per_word);
      const std::uint64_t bits = ~std::uint64_t{0} >> 2 * (per_word - count)
                                                          << 2 * (slot % per_word);
      if ((word_at(slot) & bits) == 0) continue;
      words_.data()[slot / per_word] &= ~bits;
      const Index first = slot - slot % segment;
      Index& place = places_.data()[slot / segment];
      if (place >= 0 && state(first) == FormState::missing &&
          run({first, first + segment}).size() == segment)
        free_.push_back(std::exchange(place, -1));
    }
  }

  const Fingerprint transform;
  const Index reach;  // How many tokens back a query can need it, or 0 if there is no limit.
  const Owned<StoredRows> keys;

 private:
  static constexpr Index segment = 256;

  // Each slot has two bits of a word.
  static constexpr Index per_word = 32;
  static constexpr std::uint64_t every_slot = 0x5555555555555555;

  std::uint64_t word_at(Index slot) const {
    return words_.data()[slot / per_word].load(std::memory_order_acquire);
  }

  std::vector<std::atomic<std::uint64_t>> words_;
  std::vector<Index> places_;  // Of each segment, or -1.
  std::vector<Index> free_;
};

/// In a cache, over all encodings. So the regions after an encoding's first few have none.
inline constexpr Index most_forms = 4;

class KeyForms {
 public:
  KeyForms(const TokenFormat& format, Index slots) : format_(format), slots_(slots) {}

  /// The form of a region, which it makes if there is room. Without cuts, keys have a single form.
  KeyForm* find(Fingerprint encoding, std::span<const Position> cuts, Index region) {
    const Fingerprint transform = encoding.with(region);
    for (std::unique_ptr<KeyForm>& form : forms_) {
      if (!form) {
        const Index reach =
            region > 0 ? -std::clamp(cuts.data()[region - 1], -max_position, Position{-1}) : 0;
        form = std::make_unique<KeyForm>(transform, reach, format_, slots_);
      }
      if (form->transform == transform) return form.get();
    }
    return nullptr;
  }

  /// Makes the forms of past keys. Returns whether there was room.
  bool expect(Fingerprint encoding, std::span<const Position> cuts) {
    const std::lock_guard filling(mutex);
    const Index regions = std::upper_bound(cuts.begin(), cuts.end(), 0) - cuts.begin() + 1;
    for (Index region = 0; region < std::min(regions, most_forms); ++region) {
      if (!find(encoding, cuts, region)) return false;
    }
    return true;
  }

  // Only a call that runs alone may use these two.
  void clear() { forms_ = {}; }

  template <class Visit>
  void for_each(const Visit& visit) {
    for (const std::unique_ptr<KeyForm>& form : forms_) {
      if (form) visit(*form);
    }
  }

  std::mutex mutex;

 private:
  TokenFormat format_;
  Index slots_;
  std::array<std::unique_ptr<KeyForm>, most_forms> forms_;
};

}  // namespace posenc::detail
