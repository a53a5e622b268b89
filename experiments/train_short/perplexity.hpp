// Perplexity on the end of a text, read in pieces of one length.
#pragma once

#include <cmath>
#include <vector>

#include "model.hpp"

namespace train_short {

// Both score the same bytes, each of them once, whatever the length.
struct Perplexity {
  // In pieces that do not overlap. Long pieces flatter it, as fewer bytes lie near a piece's start.
  double mean = 0;
  // At positions from half the length up to the length, in pieces that overlap by half.
  double late = 0;
};

// Scores the last `scored` bytes, which the length must divide. The first piece takes its first
// half from the bytes before them.
template <class S>
Perplexity perplexity(Model<S>& model, const auto& encoding, Bytes text, Index scored,
                      Index length) {
  const auto loss_from = [&](Index first, Index begin, Index end) {
    const Matrix<S>& logits = model.predict(text.subspan(first, length), length, encoding);
    Eigen::Array2d halves = Eigen::Array2d::Zero();
    for (Index t = begin; t < end; ++t)
      halves[t < length / 2 ? 0 : 1] += surprise(logits.row(t), text[first + t + 1]);
    return halves;
  };
  const Index early = length / 2, late = length - early;
  double mean_loss = 0, late_loss = 0;
  for (Index first = std::ssize(text) - 1 - scored; first + 1 < std::ssize(text); first += length) {
    const Eigen::Array2d whole = loss_from(first, 0, length);
    mean_loss += whole.sum();
    late_loss += whole[1] + loss_from(first - late, late, length).sum();
  }
  const auto count = static_cast<double>(scored);
  return {std::exp(mean_loss / count), std::exp(late_loss / count)};
}

}  // namespace train_short
