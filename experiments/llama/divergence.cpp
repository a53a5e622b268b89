#include "divergence.hpp"

#include "decode.hpp"
#include "experiments/support/progress.hpp"

namespace llama {
namespace {

Eigen::ArrayXd log_probabilities(const Matrix& logits, Index row) {
  const Eigen::ArrayXd shifted =
      logits.row(row).array().cast<double>() - logits.row(row).maxCoeff();
  return shifted - std::log(shifted.exp().sum());
}

}  // namespace

std::vector<Divergence> cache_divergences(const Model& model, Tokens tokens) {
  const Index length = std::ssize(tokens);
  Decoder<float> exact(model, length);
  Decoder<Eigen::half> half(model, length);
  Decoder<Eigen::bfloat16> bfloat16(model, length);
  Decoder<pe::Int8> int8(model, length);
  Decoder<float> int16(model, length, pe::Products::int16());
  std::vector<Divergence> results{{"half"}, {"bfloat16"}, {"Int8"}, {"float, int16 products"}};
  support::Progress progress("feeding", length);
  constexpr Index piece = 64;
  for (Index first = 0; first < length; first += piece) {
    const Tokens some = tokens.subspan(first, std::min(piece, length - first));
    const Matrix expected = logits(model, exact.feed(some));
    Divergence* result = results.data();
    for (const Matrix& hidden :
         {half.feed(some), bfloat16.feed(some), int8.feed(some), int16.feed(some)}) {
      const Matrix found = logits(model, hidden);
      for (Index row = 0; row < found.rows(); ++row) {
        const Eigen::ArrayXd p = log_probabilities(expected, row),
                             q = log_probabilities(found, row);
        Index top = 0;
        p.maxCoeff(&top);
        result->mean_kl += (p.exp() * (p - q)).sum() / static_cast<double>(length);
        result->same_top += (q[top] == q.maxCoeff()) / static_cast<double>(length);
      }
      ++result;
    }
    progress.advance(std::ssize(some));
  }
  return results;
}

}  // namespace llama
