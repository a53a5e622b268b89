// One logit for each query head, which joins the softmax and has no value.
#pragma once

#include <memory>
#include <vector>

#include "posenc/core/borrowed.hpp"

namespace posenc {
namespace detail {

/// An unnamed Eigen block counts, since its type does not show whether its matrix is a temporary.
template <class R>
concept TemporaryReals = std::constructible_from<ConstReals, R&> &&
    (!std::constructible_from<ConstReals, R> ||
     (!std::is_reference_v<R> && requires(R block) { block.nestedExpression(); }));

}  // namespace detail

/// Borrows a named array of floats or doubles, or a span, and copies a temporary.
class Sinks : public ConstReals {
 public:
  Sinks() = default;

  template <class R>
  requires(!std::same_as<std::remove_cvref_t<R>, Sinks> && std::constructible_from<ConstReals, R&>)
      Sinks(R&& values)
      : ConstReals(values) {  // NOLINT(bugprone-forwarding-reference-overload): constrained
    if constexpr (detail::TemporaryReals<R>) {
      copy_ = std::make_shared<std::vector<double>>(std::data(values), std::data(values) + size());
      ConstReals::operator=(*copy_);
    }
  }

 private:
  std::shared_ptr<const std::vector<double>> copy_;
};

}  // namespace posenc
