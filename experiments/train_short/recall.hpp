// The recall task. A key overwrites a few bytes of a piece of text, and comes again further on,
// where the model must predict it:
//
//   And the LORD <plant>KEY unto Moses, saying, Speak unto <ask>KEY children of Israel
//                |<------------- distance ---------------->|
//
// The marks and the key's symbols are control bytes, which text does not use.
#pragma once

#include <algorithm>
#include <vector>

#include "sampler.hpp"

namespace train_short {

inline constexpr std::uint8_t plant_mark = 0x01;
inline constexpr std::uint8_t ask_mark = 0x02;
inline constexpr std::uint8_t first_symbol = 0x0E;
inline constexpr Index key_size = 4;
inline constexpr Index marked_key_size = 1 + key_size;

// Each place of a key has symbols of its own. Recall then needs no sense of order, which would
// test the encoding nearby, and tests only how far it lets attention reach.
inline constexpr Index symbols_in_a_place = 4;

// How many bytes of text a symbol of the answer counts as in the loss. At 8, some models spend all
// their heads on the text and never learn the task.
inline constexpr std::uint8_t answer_weight = 32;

inline bool is_reserved(std::uint8_t byte) {
  return byte == plant_mark || byte == ask_mark ||
         (byte >= first_symbol && byte < first_symbol + key_size * symbols_in_a_place);
}

// Writes a new key after the plant mark at `at`, and after the ask mark at `at + distance`.
inline void plant_key(std::span<std::uint8_t> piece, Index at, Index distance, Random& random) {
  piece[at] = plant_mark;
  piece[at + distance] = ask_mark;
  for (Index place = 0; place < key_size; ++place) {
    const auto symbol = first_symbol + place * symbols_in_a_place + random() % symbols_in_a_place;
    piece[at + 1 + place] = piece[at + distance + 1 + place] = static_cast<std::uint8_t>(symbol);
  }
}

// For training. Every distance that fits is as likely as any other, and then so is every place.
// Returns where the ask mark is.
inline Index plant_key_anywhere(std::span<std::uint8_t> piece, Random& random) {
  const std::size_t last = piece.size() - marked_key_size;
  const std::size_t distance = marked_key_size + random() % (last - marked_key_size + 1);
  const std::size_t at = random() % (last - distance + 1);
  plant_key(piece, static_cast<Index>(at), static_cast<Index>(distance), random);
  return static_cast<Index>(at + distance);
}

// Pieces from anywhere in the text, which is borrowed.
inline DrawPiece draw_text(Bytes text, bool plants_keys) {
  return
      [=, bytes = std::vector<std::uint8_t>()](Piece& piece, Index length, Random& random) mutable {
        const Bytes drawn = text.subspan(random() % (text.size() - length), length + 1);
        bytes.assign(drawn.begin(), drawn.end());
        const Index ask = plants_keys ? plant_key_anywhere(bytes, random) : length;
        for (Index t = 0; t < length; ++t)
          piece.add(bytes[t], bytes[t + 1], t >= ask && t < ask + key_size ? answer_weight : 1);
      };
}

// A test asks for the key at the very end of its piece, and plants it near the start.
inline Index test_distance(Index length) { return length - 16; }

// The share of keys whose every symbol is the model's likeliest byte. Every model gets the same
// pieces and keys.
double recall(auto& model, const auto& encoding, Bytes text, Index length, Index trials) {
  Random random(length);
  std::vector<std::uint8_t> piece(length);
  const Index ask = length - marked_key_size;
  Index recalled = 0;
  for (Index trial = 0; trial < trials; ++trial) {
    std::copy_n(&text[random() % (text.size() - length)], length, piece.begin());
    plant_key(piece, ask - test_distance(length), test_distance(length), random);
    const auto& logits = model.predict(piece, length, encoding);
    bool whole = true;
    for (Index t = ask; t < ask + key_size; ++t) {
      Index likeliest = 0;
      logits.row(t).maxCoeff(&likeliest);
      whole = whole && likeliest == piece[t + 1];
    }
    recalled += whole ? 1 : 0;
  }
  return static_cast<double>(recalled) / static_cast<double>(trials);
}

}  // namespace train_short
