// An RMS norm of each query and key:  x -> x / sqrt(mean(x^2) + epsilon).
// Most models apply it before RoPE, and can do so themselves. Hunyuan and nanochat apply it after.
//
//   Compose nanochat(rope, QkNorm());
#pragma once

#include <cmath>

#include "posenc/policy/encoding.hpp"

namespace posenc {

struct QkNormOptions {
  /// Positive and finite.
  double epsilon = 1e-6;
};

class QkNorm {
 public:
  static constexpr Stage stages =
      Stage::queries | Stage::keys | Stage::axes | Stage::real_positions | Stage::backward;

  explicit QkNorm(QkNormOptions options = {}) : epsilon_(options.epsilon) {
    require_positive("QkNorm: epsilon", epsilon_);
  }

  template <class S>
  void encode_queries(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        auto x = tile.row(head, token);
        x *= static_cast<S>(inverse_rms(x));
      }
    }
  }

  template <class S>
  void encode_queries_backward(TokenTile<S>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head) {
      for (Index token = 0; token < tile.tokens(); ++token) {
        const auto x = tile.input(head, token);
        const auto factor = static_cast<S>(inverse_rms(x));
        auto d = tile.row(head, token);
        d = (d - x * factor * (d.dot(x * factor) / static_cast<S>(tile.dim()))) * factor;
      }
    }
  }

  template <class S>
  void encode_keys(TokenTile<S>& tile) const {
    encode_queries(tile);
  }

  template <class S>
  void encode_keys_backward(TokenTile<S>& tile) const {
    encode_queries_backward(tile);
  }

  std::optional<Fingerprint> key_fingerprint() const {
    return Fingerprint("QkNorm").with(epsilon_);
  }

 private:
  /// The squares of a large token overflow a float, so they are then summed in double.
  template <class Row>
  double inverse_rms(const Row& x) const {
    double squares = x.squaredNorm();
    if (std::isinf(squares)) squares = x.template cast<double>().squaredNorm();
    return 1 / std::sqrt(squares / static_cast<double>(x.size()) + epsilon_);
  }

  double epsilon_;
};

}  // namespace posenc
