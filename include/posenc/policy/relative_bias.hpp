// The shortest way to an encoding: a bias written as a function of head and distance.
//
//   auto kerple = decaying_bias([](Index head, Position distance) {
//     return -(head + 1) * std::log1p(std::abs(distance));
//   });
#pragma once

#include <utility>

#include "posenc/policy/encoding.hpp"

namespace posenc {
namespace detail {

template <class Function>
class RelativeBias {
  static_assert(std::is_invocable_r_v<double, const Function&, Index, Position>,
                "a relative bias is a const function of (Index head, Position distance)");

 public:
  static constexpr Stage stages = Stage::scores | Stage::backward;

  explicit RelativeBias(Function bias) : bias_(std::move(bias)) {}

  void add_scores(ScoreTile& tile) const {
    tile.add_by_distance([&, head = tile.head()](Position distance) { return at(head, distance); });
  }

 protected:
  double at(Index head, Position distance) const {
    return static_cast<double>(bias_(head, distance));
  }

 private:
  Function bias_;
};

template <class Function>
class DecayingBias : public RelativeBias<Function> {
 public:
  static constexpr Stage stages = RelativeBias<Function>::stages | Stage::score_bound;

  using RelativeBias<Function>::RelativeBias;

  double score_bound(const ScoreSpan& span) const { return this->at(span.head(), span.nearest()); }
};

}  // namespace detail

/// Adds bias(head, key position - query position) to each score.
template <class Function>
auto relative_bias(Function bias) {
  return detail::RelativeBias<Function>(std::move(bias));
}

/// The same, for a bias that never rises as the distance moves away from zero on either side.
/// That promise lets the kernel skip keys that are too far away to matter.
template <class Function>
auto decaying_bias(Function bias) {
  return detail::DecayingBias<Function>(std::move(bias));
}

}  // namespace posenc
