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

  static constexpr bool takes_reals = TakesReal<const Function, Index>;
  using Distance = std::conditional_t<takes_reals, double, Position>;

 public:
  static constexpr Stage stages =
      Stage::scores | Stage::backward | (takes_reals ? Stage::real_positions : Stage::none);

  explicit RelativeBias(Function bias) : bias_(std::move(bias)) {}

  void add_scores(ScoreTile& tile) const {
    tile.add_by_distance([&, head = tile.head()](Distance distance) { return at(head, distance); });
  }

 protected:
  template <class Number>
  double at(Index head, Number distance) const {
    return static_cast<double>(bias_(head, static_cast<Distance>(distance)));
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

/// Adds bias(head, key position - query position) to each score. If it takes the distance as a
/// double, positions may be real numbers.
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
