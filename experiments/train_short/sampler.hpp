// Batches for training. Their order depends on the seed and the sizes alone.
#pragma once

#include <functional>
#include <vector>

#include "model.hpp"

namespace train_short {

// At inputs[t] the model is to predict targets[t], which counts weights[t] times in the loss.
struct Piece {
  void add(Index input, Index target = 0, Index weight = 0) {
    inputs.push_back(static_cast<std::uint8_t>(input));
    targets.push_back(static_cast<std::uint8_t>(target));
    weights.push_back(static_cast<std::uint8_t>(weight));
  }

  void cut_to(Index length) {
    for (auto* column : {&inputs, &targets, &weights}) column->resize(length);
  }

  Index size() const { return std::ssize(inputs); }

  std::vector<std::uint8_t> inputs, targets, weights;
};

// Appends `length` tokens or more. The sampler cuts off the excess.
using DrawPiece = std::function<void(Piece&, Index length, Random&)>;

class Sampler {
 public:
  Sampler(Index tokens, Index length, DrawPiece draw, Random random)
      : tokens_(tokens), length_(length), draw_(std::move(draw)), random_(random) {}

  // With a divisor, the pieces are that many times as short, and as many.
  Batch next(Index divisor = 1) {
    const Index length = length_ / divisor;
    pieces_.cut_to(0);
    for (Index end = length; end <= tokens_; end += length) {
      draw_(pieces_, length, random_);
      pieces_.cut_to(end);
    }
    return {pieces_.inputs, pieces_.targets, length, pieces_.weights};
  }

  Index tokens() const { return tokens_; }

 private:
  Index tokens_, length_;
  DrawPiece draw_;
  Random random_;
  Piece pieces_;
};

}  // namespace train_short
