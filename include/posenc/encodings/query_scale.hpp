// Queries that grow with their position, which keeps attention sharp over more keys than a model
// was trained on. Both forms leave positions below the trained length L as they are.
//
//   Compose ministral(rope, SteppedQueryScale(/*trained_length=*/16384, /*beta=*/0.1));
#pragma once

#include <algorithm>
#include <cmath>

#include "posenc/policy/encoding.hpp"

namespace posenc {
namespace detail {

/// The hooks of an encoding that multiplies each query by Self::factor(position).
template <class Self>
class QueryScale {
 public:
  static constexpr Stage stages = Stage::queries | Stage::real_positions | Stage::backward;

  template <class S>
  void encode_queries(TokenTile<S>& tile) const {
    tile.scale(
        [this](double position) { return static_cast<const Self*>(this)->factor(position); });
  }

  template <class S>
  void encode_queries_backward(TokenTile<S>& tile) const {
    encode_queries(tile);
  }
};

}  // namespace detail

/// q *= max(1, ln(position + 1) / ln L)
class LogNQueryScale : public detail::QueryScale<LogNQueryScale> {
 public:
  /// `trained_length` is L, and above 1.
  explicit LogNQueryScale(Position trained_length) : length_(trained_length) {
    require(length_ > 1, "LogNQueryScale: the trained length is ", length_,
            ", but must be above 1");
  }

  double factor(double position) const {
    const auto length = static_cast<double>(length_);
    return position + 1 <= length ? 1 : std::log(position + 1) / std::log(length);
  }

 private:
  Position length_;
};

struct SteppedQueryScaleOptions {
  /// Added to each position: 0 for Ministral 3, and 1 for Llama 4. Within +-2^32.
  Position offset = 0;
};

/// q *= 1 + beta ln(1 + floor((position + offset) / L))
class SteppedQueryScale : public detail::QueryScale<SteppedQueryScale> {
 public:
  /// `trained_length` is L, and positive. `beta` is finite.
  SteppedQueryScale(Position trained_length, double beta, SteppedQueryScaleOptions options = {})
      : length_(trained_length), beta_(beta), offset_(options.offset) {
    require(length_ > 0, "SteppedQueryScale: the trained length is ", length_,
            ", but must be positive");
    require(std::isfinite(beta), "SteppedQueryScale: beta is ", beta, ", but must be finite");
    require(offset_ >= -max_position && offset_ <= max_position,
            "SteppedQueryScale: the offset is ", offset_, ", but must be within +-2^32");
  }

  double factor(double position) const {
    const auto whole = static_cast<Position>(std::floor(position));
    return 1 + beta_ * std::log1p(std::max<Position>(whole + offset_, 0) / length_);
  }

 private:
  Position length_;
  double beta_;
  Position offset_;
};

}  // namespace posenc
