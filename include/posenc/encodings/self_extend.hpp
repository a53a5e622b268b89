// Self-Extend (Jin et al. 2024): RoPE in which keys at a distance of `window` or more share their
// positions in groups. There a query at i and a key at j stand at
//
//   floor(i / group) + window - window / group      and      floor(j / group).
//
// Future keys mirror past ones. A cache keeps raw keys, and their forms.
//
//   SelfExtend<float> extended(rope, /*window=*/1024, /*group=*/8);
#pragma once

#include <array>

#include "posenc/encodings/rope.hpp"

namespace posenc {

template <ComputeScalar S>
class SelfExtend {
 public:
  using Scalar = S;
  static constexpr Stage stages =
      Stage::queries | Stage::keys | Stage::regions | Stage::check | Stage::backward;

  /// `group` is positive, and `window` a positive multiple of it, up to 2^32.
  SelfExtend(Rope<S> rope, Position window, Position group)
      : rope_(std::move(rope)), group_(group) {
    // The authors' code disagrees with itself where the group does not divide the window.
    require(window > 0 && window <= max_position && group > 0 && window % group == 0,
            "SelfExtend: the window is ", window, " and the group ", group,
            ", but the window must be a positive multiple of the group, up to 2^32");
    cuts_ = {1 - window, window};
    query_offset_ = window - window / group;
  }

  void check(const Call& call) const { rope_.check(call); }

  std::span<const Position> cuts() const { return cuts_; }

  void encode_queries(TokenTile<S>& tile) const { rope_.rotate(tile, remap(tile, query_offset_)); }
  void encode_keys(TokenTile<S>& tile) const { rope_.rotate(tile, remap(tile, 0)); }

  void encode_queries_backward(TokenTile<S>& tile) const {
    rope_.rotate_backward(tile, remap(tile, query_offset_));
  }
  void encode_keys_backward(TokenTile<S>& tile) const {
    rope_.rotate_backward(tile, remap(tile, 0));
  }

  std::optional<Fingerprint> form_fingerprint() const {
    const std::optional<Fingerprint> of_rope = rope_.form_fingerprint();
    if (!of_rope) return std::nullopt;
    return Fingerprint("SelfExtend").with(group_).with(*of_rope);
  }

 private:
  enum Region : Index { far_past, within, far_future };

  auto remap(const TokenTile<S>& tile, Position offset) const {
    return [group = group_, region = tile.region(), offset](Position position) {
      if (region == within) return position;
      const Position grouped = position / group - (position % group < 0 ? 1 : 0);
      return region == far_past ? grouped + offset : grouped - offset;
    };
  }

  Rope<S> rope_;
  Position group_;
  Position query_offset_ = 0;
  std::array<Position, 2> cuts_{};
};

}  // namespace posenc
