// Takes what neighbouring keys have in common out of them, before they are rounded to Int8. A
// projection's bias, such as Qwen's, can be forty times the rest of a key, and would take all its
// bits. RoPE rotates that bias, though slowly, so a sequence takes a new centre when it needs one.
//
// A choice looks only at a key and the few before it, and not at how many tokens an append brings.
// Keys with nothing in common get no centre, and each row ignores one that does not help.
#pragma once

#include <bit>

#include "posenc/impl/base/scratch.hpp"
#include "posenc/impl/call/sequence.hpp"
#include "posenc/impl/storage/stored_rows.hpp"

namespace posenc::detail {

/// The tokens of a sequence that come before some which are being written.
struct EarlierKeys {
  const StoredRows* rows = nullptr;
  PageList pages = {};
  Index count = 0;
};

template <class S>
class Centres {
 public:
  /// The scratch memory that it needs, in values.
  static Index scratch_for(const TokenFormat& format) {
    return format.type.codec() ? (samples + format.heads) * format.dim : 0;
  }

  /// For keys that go to consecutive slots, from `first` on.
  Centres(const StoredRows& to, Index first, const EarlierKeys& earlier, S* scratch)
      : to_(to),
        first_(first),
        earlier_(earlier),
        heads_(to.view().shape().heads),
        dim_(to.view().shape().dim),
        samples_{scratch, dim_},
        means_(samples_.from(samples)) {}

  /// Writes a key again if it has a centre. `key` has its rotated row for each head.
  void apply(Index slot, Rows<const S> key) const {
    const Stored previous = before(slot, 1);
    if (previous.centre()) to_.write_rotated(slot, key, previous.centre());
    if (is_due(slot) && mean_is_better(slot, key)) return start_centre(slot, key, means_);
    if (jumps(slot, previous) && may_jump(slot, previous)) start_centre(slot, key, key);
  }

 private:
  /// A centre is the mean of this many keys.
  static constexpr Index samples = 8;

  struct Stored {
    const StoredRows* rows = nullptr;  // Null if there is no such key.
    Index slot = 0;

    const Centre& centre() const {
      static const Centre none;
      return rows ? rows->centre(slot) : none;
    }
  };

  Stored before(Index slot, Index back) const {
    if (slot - back >= first_) return {&to_, slot - back};
    const Index token = earlier_.count + slot - back - first_;
    const Range freed = earlier_.pages.freed;
    if (token < 0 || (token >= freed.begin && token < freed.end)) return {};
    return {earlier_.rows, earlier_.pages.slots_from(token).begin};
  }

  /// Whether the key so far back was the first with its centre.
  bool began_centre(Index slot, Index back) const {
    const Centre& centre = before(slot, back).centre();
    return centre && centre != before(slot, back + 1).centre();
  }

  /// Now and then, and as soon as a new centre has enough keys to judge it by.
  bool is_due(Index slot) const {
    const Index number = earlier_.pages.evicted + earlier_.count + slot - first_;
    return number == 2 * samples || (number > 0 && number % 64 == 0) ||
           (to_.centre(slot) && began_centre(slot, samples));
  }

  /// Keys that merely vary in size would each take a centre that no other key uses. So a centre
  /// that the last key did not use lasts for a while. And a centre's first key has no size left to
  /// compare with.
  bool may_jump(Index slot, const Stored& previous) const {
    if (!previous.centre()) return true;
    if (began_centre(slot, 1)) return false;
    for (Index head = 0; head < heads_; ++head) {
      if (previous.rows->is_centred(head, previous.slot)) return true;
    }
    return previous.centre() == before(slot, 4 * samples).centre();
  }

  /// Whether a key is far larger than the one before, and large enough for its rounding to show
  /// beside queries of unit size. So is a biased sequence's first, or one after a gap in positions.
  bool jumps(Index slot, const Stored& previous) const {
    constexpr float harmless_scale = 8.0F / 127;
    for (Index head = 0; head < heads_; ++head) {
      const float usual = previous.rows ? previous.rows->scale(head, previous.slot) : 0;
      if (to_.scale(head, slot) > std::max(4 * usual, harmless_scale)) return true;
    }
    return false;
  }

  /// Whether, in any head, the mean of the last keys would clearly beat the centre in use. It
  /// leaves the means in `means_`.
  bool mean_is_better(Index slot, Rows<const S> key) const {
    bool is_better = false;
    for (Index head = 0; head < heads_; ++head) {
      std::copy_n(key[head], dim_, samples_[0]);
      Index count = 1;
      for (Stored other; count < samples && (other = before(slot, count)).rows; ++count)
        other.rows->read_rotated({0, head, other.slot}, 1, samples_.from(count));
      if (count == 1) return false;
      const auto n = static_cast<S>(count);
      S* mean = means_[head];
      std::fill_n(mean, dim_, S{0});
      simd::add_column_sums<S>(mean, samples_, count, dim_);
      simd::scale_row(mean, dim_, 1 / n);

      // The mean square of a key's distance from a point is its spread plus the mean's distance.
      S spread = 0, distance = 0;
      for (Index i = 0; i < count; ++i) {
        simd::scale_row(samples_[i], dim_, S{-1});
        simd::add_row(samples_[i], mean, dim_);
        spread += simd::dot(samples_[i], samples_[i], dim_) / n;
      }
      const Centre& centre = to_.centre(slot);
      for (Index c = 0; c < dim_; ++c)
        samples_[0][c] = mean[c] - (centre ? centre->data()[head * dim_ + c] : 0);
      distance = std::min(simd::dot(samples_[0], samples_[0], dim_), simd::dot(mean, mean, dim_));
      // Later keys lie further from this mean than those that it was made of.
      is_better |= spread + distance > S{1.5} * spread * (n + 1) / (n - 1);
    }
    return is_better;
  }

  void start_centre(Index slot, Rows<const S> key, Rows<const S> values) const {
    auto centre = std::make_shared<std::vector<float>>(static_cast<std::size_t>(heads_ * dim_));
    simd::convert_rows<S, float>(values, {centre->data(), dim_}, heads_, dim_);
    to_.write_rotated(slot, key, std::move(centre));
  }

  const StoredRows& to_;
  Index first_;
  const EarlierKeys& earlier_;
  Index heads_;
  Index dim_;
  Rows<S> samples_;
  Rows<S> means_;
};

}  // namespace posenc::detail
