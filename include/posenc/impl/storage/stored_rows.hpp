// The keys or the values of a cache, laid out as detail/blocks.hpp describes. Beside the decoding
// loops, only this file knows that layout: to all others, a slot holds a row.
#pragma once

#include <cstring>
#include <memory>
#include <vector>

#include "posenc/detail/any_view.hpp"
#include "posenc/detail/arena.hpp"

namespace posenc::detail {

/// Tokens that follow one another both in their source and in their target.
struct TokenMove {
  Index batch = 0;  // The source's row.
  Index from = 0;
  Index to = 0;
  Index count = 0;
};

/// What a cache's tokens are made of.
struct TokenFormat {
  AnyView type;  // An empty tensor in the storage type.
  Index heads = 0;
  Index dim = 0;
  Index value_dim = 0;
};

enum class Role { keys, values };

/// What some Int8 keys have in common, as [head][channel] in the rotated basis; see
/// cache/centres.hpp. It is null where they have nothing.
using Centre = std::shared_ptr<const std::vector<float>>;

class StoredRows {
 public:
  EIGEN_DONT_INLINE StoredRows(Arena& arena, const TokenFormat& format, Index slots, Role role)
      : is_keys_(role == Role::keys),
        width_(is_keys_ ? format.dim : format.value_dim),
        room_(round_up(slots, block_slots)),
        codec_(format.type.codec()),
        together_(is_keys_ ? block_slots
                  : codec_ ? 2
                           : 1),
        unit_(codec_ && is_keys_ ? 2 : format.type.element_size()),
        row_bytes_(round_up(width_ * format.type.element_size(), unit_)),
        data_(arena.take<std::byte>({format.heads, room_, row_bytes_})),
        scales_(codec_ ? arena.take<std::uint16_t>({format.heads, room_}) : nullptr),
        view_(format.type.like(data_, {1, format.heads, slots, width_}, room_)) {
    arena.take<double>({block_slots});  // A vector may reach past the last row, or the last scale.
  }

  /// Its type and shape. Only values that are not Int8 can be read through it.
  const AnyView& view() const { return view_; }

  /// The first of these slots, and as many more as share its centre.
  SlotRun run(Index head, Range slots) const {
    SlotRun found{data_ + head * room_ * row_bytes_, row_bytes_, slots};
    if (codec_) found.scales = scales_ + head * room_;
    if (centres_.empty()) return found;
    // A sequence never returns to a centre that it has left.
    const Centre* first = centres_.data() + slots.begin;
    const auto is_same = [&](const Centre& other) { return other == *first; };
    if (!is_same(first[slots.size() - 1]))
      found.slots.end =
          std::partition_point(first, first + slots.size(), is_same) - centres_.data();
    found.centre = centre_of(head, *first);
    return found;
  }

  template <class S>
  void read(Location first, Index count, Rows<S> to) const {
    read_rotated(first, count, to);
    if (const Int8Loops<S>* loops = codec_) loops->rotate(to, count, width_);
  }

  /// Leaves Int8 in the basis that it is stored in.
  template <class S>
  EIGEN_DONT_INLINE void read_rotated(Location first, Index count, Rows<S> to) const {
    if (together_ == 1) return view_.read(first, count, to);
    for (Index done = 0, some = 0; done < count; done += some) {
      const Index slot = first.token + done;
      some = std::min(count - done, together_ - slot % together_);
      for (Index c = 0; c < width_; c += piece)
        read_piece(first.head, slot, some, {c, std::min(c + piece, width_)}, to.from(done, c));
    }
    for (Index i = 0; codec_ && i < count; ++i) {
      const Index slot = first.token + i;
      simd::scale_row(to[i], width_, static_cast<S>(scale(first.head, slot)));
      const float* added = centre_of(first.head, centre(slot));
      if (!added || !is_centred(first.head, slot)) continue;
      for (Index c = 0; c < width_; ++c) to[i][c] += added[c];
    }
  }

  /// `from` has this many tokens of each head, one head after another. Int8 leaves them rotated.
  template <class S>
  EIGEN_DONT_INLINE void write(Index first, Index count, Rows<S> from) const {
    const Index heads = view_.shape().heads;
    if (together_ == 1) return view_.write({0, 0, first}, heads, count, from);
    if (const Int8Loops<S>* loops = codec_) {
      loops->rotate(from, heads * count, width_);
      for (Index i = 0; i < count; ++i)
        write_rotated<S>(first + i, {from[i], count * from.stride}, nullptr);
      return;
    }
    for (Index head = 0; head < heads; ++head) {
      for (Index c = 0; c < width_; c += piece)
        write_piece<S>(head, first, count, {c, std::min(c + piece, width_)},
                       from.from(head * count, c));
    }
  }

  /// One token of Int8, with a row for each head.
  template <class S>
  void write_rotated(Index slot, Rows<const S> from, const Centre& centre) const {
    set_centre(slot, centre);
    const Int8Loops<S>& loops = *codec_;
    for (Index head = 0; head < view_.shape().heads; ++head) {
      const Int8Row to{reinterpret_cast<Int8*>(address(head, slot)), 2 * together_,
                       is_keys_ ? 1 : 2};
      scales_[head * room_ + slot] = loops.write(from[head], centre_of(head, centre), width_, to);
    }
  }

  /// Of an Int8 row.
  float scale(Index head, Index slot) const {
    const auto bits = static_cast<std::uint16_t>(scales_[head * room_ + slot] & ~centred_bit);
    return std::bit_cast<float>(std::uint32_t{bits} << 16);
  }

  const Centre& centre(Index slot) const {
    static const Centre none;
    return centres_.empty() ? none : centres_.data()[slot];
  }

  bool has_centres() const { return !centres_.empty(); }

  /// After this, no centre needs an allocation.
  void expect_centres() const { centres_.resize(static_cast<std::size_t>(room_)); }

  void swap_centres(std::vector<Centre>& other) const { centres_.swap(other); }

  /// Whether a key is stored less its centre.
  bool is_centred(Index head, Index slot) const {
    return scales_[head * room_ + slot] & centred_bit;
  }

  void set_centre(Index slot, const Centre& centre) const {
    if (centre) expect_centres();
    if (has_centres()) centres_.data()[slot] = centre;
  }

  /// In every head, from rows of the same format.
  EIGEN_DONT_INLINE void copy(const StoredRows& from, const TokenMove& move) const {
    for (Index head = 0; head < view_.shape().heads; ++head) {
      for (Index done = 0, some = 0; done < move.count; done += some) {
        const Index source = move.from + done, target = move.to + done, left = move.count - done;
        const Index skipped = std::max(source % together_, target % together_);
        some = skipped == 0 && left >= together_ ? left / together_ * together_
                                                 : std::min(left, together_ - skipped);
        const std::byte* first = from.address(head, source);
        if (some >= together_) {
          std::copy_n(first, some * row_bytes_, address(head, target));
        } else {
          copy_units({first, stride()}, {address(head, target), stride()}, units(), some);
        }
      }
      if (codec_)
        std::copy_n(from.scales_ + head * from.room_ + move.from, move.count,
                    scales_ + head * room_ + move.to);
    }
    for (Index i = 0; (has_centres() || from.has_centres()) && i < move.count; ++i)
      set_centre(move.to + i, from.centre(move.from + i));
  }

  /// The size of a row in a file: its channels in order, and then any scale.
  Index saved_bytes() const { return view_.row_bytes() + (codec_ ? 2 : 0); }

  void save(Location at, std::byte* to) const {
    copy_units({address(at.head, at.token), stride()}, {to, unit_}, units(), 1);
    if (codec_) std::memcpy(to + width_, scales_ + at.head * room_ + at.token, 2);
  }

  void load(Location at, const std::byte* from) const {
    copy_units({from, unit_}, {address(at.head, at.token), stride()}, units(), 1);
    if (codec_) std::memcpy(scales_ + at.head * room_ + at.token, from + width_, 2);
  }

 private:
  /// Blocks are transposed this many channels at a time.
  static constexpr Index piece = 64;

  /// `together_` rows take turns, a unit of each at a time.
  std::byte* address(Index head, Index slot) const {
    const Index within = slot & (together_ - 1);
    return data_ + (head * room_ + slot - within) * row_bytes_ + within * unit_;
  }
  Index stride() const { return together_ * unit_; }
  Index units() const { return row_bytes_ / unit_; }

  const float* centre_of(Index head, const Centre& centre) const {
    return centre ? centre->data() + head * width_ : nullptr;
  }

  /// Copies some units from each of `count` rows.
  EIGEN_DONT_INLINE void copy_units(Rows<const std::byte> from, Rows<std::byte> to, Index count,
                                    Index each) const {
    const auto copy = [&](auto size) {
      for (Index at = 0; at < each * size; at += size) {
        POSENC_UNROLL_BY_4
        for (Index i = 0; i < count; ++i) std::memcpy(to[i] + at, from[i] + at, size);
      }
    };
    if (together_ == 1) return void(std::copy_n(from.data, row_bytes_, to.data));
    if (unit_ == 1) return copy(std::integral_constant<Index, 1>());
    if (unit_ == 2) return copy(std::integral_constant<Index, 2>());
    if (unit_ == 4) return copy(std::integral_constant<Index, 4>());
    copy(std::integral_constant<Index, 8>());
  }

  /// One row of this many values, in the storage type.
  AnyView row_at(void* data, Index width) const { return view_.like(data, {1, 1, 1, width}); }

  /// Some channels of slots that lie together. Int8 is not yet scaled.
  template <class S>
  void read_piece(Index head, Index slot, Index count, Range channels, Rows<S> to) const {
    const Index within = slot % together_, width = channels.size();
    std::byte* first =
        address(head, slot - within) + channels.begin * together_ * view_.element_size();
    alignas(cache_line) S by_channel[piece * block_slots], by_slot[block_slots * piece];
    const Int8Loops<S>* loops = codec_;
    const Rows<const Int8> pairs{reinterpret_cast<const Int8*>(first), stride()};
    if (is_keys_ && count == 1) {
      std::byte* row = reinterpret_cast<std::byte*>(by_slot);
      copy_units({first + within * unit_, stride()}, {row, unit_},
                 ceil_div(width * view_.element_size(), unit_), 1);
      if (!loops) return row_at(row, width).read({}, 1, to);
      for (Index c = 0; c < width; ++c) to.data[c] = static_cast<std::int8_t>(row[c]);
      return;
    }
    if (!is_keys_) {
      loops->split(pairs, {by_slot, piece}, 1, width);
    } else {
      // The processor's own prefetcher falls behind on blocks.
      for (Index byte = 0; byte < width * block_slots * view_.element_size(); byte += cache_line)
        prefetch(address_of(first) + 2 * block_slots * row_bytes_ + byte);
      const bool is_ready = view_.holds<S>() && width % line_values<S> == 0;
      if (loops) loops->split(pairs, {by_channel, block_slots}, ceil_div(width, 2), block_slots);
      if (!loops && !is_ready) row_at(first, width * block_slots).read({}, 1, Rows<S>{by_channel});
      const S one = 1;
      const bool is_whole = count == block_slots && width % line_values<S> == 0;
      simd::transpose<S>({is_ready ? reinterpret_cast<S*>(first) : by_channel, block_slots},
                         is_whole ? to : Rows<S>{by_slot, piece}, width, block_slots, {&one, 0});
      if (is_whole) return;
    }
    simd::convert_rows<S, S>({by_slot + within * piece, piece}, to, count, width);
  }

  /// Some channels of keys that are not Int8, and are at most a block.
  template <class S>
  void write_piece(Index head, Index slot, Index count, Range channels, Rows<S> from) const {
    const Index width = channels.size(), offset = channels.begin * stride();
    alignas(cache_line) S by_channel[piece * block_slots];
    if (count == block_slots && slot % block_slots == 0 && width % line_values<S> == 0) {
      const S one = 1;
      simd::transpose<S>(from, {by_channel, block_slots}, block_slots, width, {&one, 0});
      return row_at(address(head, slot) + offset, width * block_slots)
          .write({}, 1, Rows<S>{by_channel});
    }
    for (Index i = 0; i < count; ++i) {
      row_at(by_channel, width).write({}, 1, from.from(i));
      copy_units({reinterpret_cast<const std::byte*>(by_channel), unit_},
                 {address(head, slot + i) + offset, stride()}, width, 1);
    }
  }

  bool is_keys_;
  Index width_;
  Index room_;  // For slots, in each head.
  const Int8Codec* codec_;
  Index together_;
  Index unit_;  // In bytes.
  Index row_bytes_;
  std::byte* data_;
  std::uint16_t* scales_;
  AnyView view_;
  mutable std::vector<Centre> centres_;  // By slot, once any has one.
};

}  // namespace posenc::detail
