// How a cache lays out its keys and values, as the vector loops see them.
//
// A head's slots lie in blocks of 16. A block of keys is transposed, as [channel][key], so that a
// vector holds one channel of many keys and a score needs no sum across lanes. Values stay in rows.
// Int8 is multiplied two bytes at a time, so each lane holds a pair: its keys lie as
// [channel / 2][key][2], and its values as [key / 2][channel][2].
#pragma once

#include <cstddef>
#include <span>

#include "posenc/detail/rows.hpp"

namespace posenc::detail {

inline constexpr Index block_slots = 16;

/// Consecutive slots of one head.
struct SlotRun {
  const std::byte* rows = nullptr;  // The head's first block.
  Index row_bytes = 0;
  Range slots;

  // These are set only for Int8.
  const std::uint16_t* scales = nullptr;  // By slot.
  const float* centre = nullptr;
};

/// Some keys or values. The runs go on past them, with those that will be read next.
struct SlotStream {
  std::span<const SlotRun> runs;
  Index count = 0;
  Index listed = 0;  // With those next ones.
  Index width = 0;
  Index in_softmax = 0;  // With those of the other tiles.
};

/// The most rows of queries in a product.
inline constexpr Index most_decoded_rows = 128;

/// The most slots ahead that a product prefetches.
inline constexpr Index slots_ahead = 256;

/// The keys that a product takes in its widest vectors.
inline constexpr Index group_keys = 4 * block_slots;

/// An Int8 row is rotated in blocks of this size, and what is left in ever smaller powers of two.
inline constexpr Index hadamard_size = 128;

/// An Int8 row's scale is a bfloat16. Its sign bit says that the bytes are relative to a centre.
inline constexpr std::uint16_t centred_bit = 0x8000;

/// Where an Int8 row's bytes lie.
struct Int8Row {
  Int8* first = nullptr;
  Index pair_stride = 0;  // From channel c to c + 2.
  Index odd_offset = 0;   // From an even channel to the next.
};

}  // namespace posenc::detail
