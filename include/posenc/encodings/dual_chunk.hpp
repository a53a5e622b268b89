// Dual chunk attention (An et al. 2024; Qwen2.5-1M): RoPE that meets no distance above the chunk
// size C. Chunks are s = C - local_size long. A key at j stands at j mod s, and a query at i at
//
//   i mod s                   for the keys of its own chunk,
//   min(i mod s + s, C)       for those of the chunk before,
//   min(2s - 1, C)            for older ones.
//
// It is causal. Keys rotate in only one way, so a cache keeps them encoded.
//
//   DualChunk<float> dual(rope, /*chunk_size=*/262144, /*local_size=*/8192);
#pragma once

#include <array>

#include "posenc/encodings/rope.hpp"

namespace posenc {

template <ComputeScalar S>
class DualChunk {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::regions | Stage::chunks |
                                  Stage::needs | Stage::check | Stage::backward;

  /// 0 <= local_size < chunk_size <= 2^32.
  DualChunk(Rope<S> rope, Position chunk_size, Position local_size)
      : rope_(std::move(rope)), limit_(chunk_size) {
    require(local_size >= 0 && local_size < chunk_size && chunk_size <= max_position,
            "DualChunk: the chunk size is ", chunk_size, " and the local size ", local_size,
            ", but they need 0 <= local size < chunk size <= 2^32");
    length_ = chunk_size - local_size;
  }

  static Needs needs(Index /*dim*/) { return {.mask = Mask::causal()}; }

  void check(const Call& call) const { rope_.check(call); }

  /// The length of a chunk, which leaves out the local size.
  Position chunk_size() const { return length_; }
  std::span<const Position> cuts() const { return cuts_; }

  void encode_queries(TokenTile<S>& tile) const { rope_.rotate(tile, remap(tile.region())); }
  void encode_keys(TokenTile<S>& tile) const { rope_.rotate(tile, remap(own)); }

  void encode_queries_backward(TokenTile<S>& tile) const {
    rope_.rotate_backward(tile, remap(tile.region()));
  }
  void encode_keys_backward(TokenTile<S>& tile) const { rope_.rotate_backward(tile, remap(own)); }

  std::optional<Fingerprint> key_fingerprint() const { return around(rope_.key_fingerprint()); }
  std::optional<Fingerprint> form_fingerprint() const { return around(rope_.form_fingerprint()); }

 private:
  std::optional<Fingerprint> around(const std::optional<Fingerprint>& of_rope) const {
    if (!of_rope) return std::nullopt;
    return Fingerprint("DualChunk").with(length_).with(*of_rope);
  }

  enum Region : Index { older, previous, own };

  static constexpr std::array<Position, 2> cuts_{-1, 0};

  auto remap(Index region) const {
    return [this, region](Position position) {
      const Position within = position % length_ + (position % length_ < 0 ? length_ : 0);
      if (region == own) return within;
      return std::min(length_ + (region == previous ? within : length_ - 1), limit_);
    };
  }

  Rope<S> rope_;
  Position limit_;
  Position length_ = 1;
};

}  // namespace posenc
