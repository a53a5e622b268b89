// Refuses outputs that share memory with other operands. Tensors that only interleave, as q, k and
// v do in a packed buffer, are told apart.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "posenc/core/borrowed.hpp"
#include "posenc/detail/any_view.hpp"

namespace posenc::detail {

/// The bytes that an operand covers: a contiguous row, repeated along up to three axes.
class Footprint {
 public:
  EIGEN_DONT_INLINE Footprint(const char* name, const AnyView& tensor) : name_(name) {
    const Shape& shape = tensor.shape();
    if (shape.empty()) return;
    const Index size = tensor.element_size();
    const auto axis = [&](Index extent, Index stride) {
      return extent > 1 ? Axis{stride * size, extent} : Axis{};
    };
    start_ = reinterpret_cast<std::uintptr_t>(tensor.address({}));
    row_ = shape.dim * size;
    axes_ = {axis(shape.batch, tensor.strides().batch), axis(shape.heads, tensor.strides().head),
             axis(shape.tokens, tensor.strides().token)};
  }

  template <class Narrow, class Wide>
  Footprint(const char* name, const Borrowed<Narrow, Wide>& array)
      : name_(name),
        start_(reinterpret_cast<std::uintptr_t>(array.bytes().data())),
        row_(std::ssize(array.bytes())) {}

  const char* name() const { return name_; }

  /// Each axis must step past all that the finer axes cover.
  bool overlaps_itself() const {
    for (const Axis& axis : axes_) {
      Index finer = row_;
      for (const Axis& other : axes_) {
        if (&other != &axis && other.stride <= axis.stride) finer += other.reach();
      }
      if (axis.extent > 1 && axis.stride < finer) return true;
    }
    return false;
  }

  bool overlaps(const Footprint& other) const {
    if (row_ == 0 || other.row_ == 0) return false;
    const auto gap = static_cast<Index>(other.start_ - start_);
    if (gap >= width(0) || -gap >= other.width(0)) return false;
    // Two operands are apart if they keep to different parts of some period.
    for (const Footprint* owner : {this, &other}) {
      for (const Axis& axis : owner->axes_) {
        const Index period = axis.stride;
        if (period == 0) continue;
        const Index phase = (gap % period + period) % period;
        if (width(period) <= phase && phase + other.width(period) <= period) return false;
      }
    }
    return true;
  }

 private:
  struct Axis {
    Index stride = 0;
    Index extent = 1;

    Index reach() const { return stride * (extent - 1); }
  };

  /// The span from first byte to last, leaving out the axes that step by whole periods.
  Index width(Index period) const {
    Index span = row_;
    for (const Axis& axis : axes_) {
      if (period == 0 || axis.stride % period != 0) span += axis.reach();
    }
    return span;
  }

  const char* name_;
  std::uintptr_t start_ = 0;
  Index row_ = 0;
  std::array<Axis, 3> axes_{};
};

EIGEN_DONT_INLINE inline void require_separate(const char* call,
                                               std::initializer_list<Footprint> outputs,
                                               std::initializer_list<Footprint> inputs = {}) {
  for (const Footprint& output : outputs) {
    require(!output.overlaps_itself(), call, ": the strides of ", output.name(),
            " make its rows overlap one another");
    for (const auto& others : {outputs, inputs}) {
      for (const Footprint& other : others) {
        require(&other == &output || !output.overlaps(other), call, ": ", output.name(),
                " overlaps ", other.name(), ", but needs memory of its own");
      }
    }
  }
}

EIGEN_DONT_INLINE inline void require_same_shape(const char* call, const char* name,
                                                 const Shape& given, const Shape& needed) {
  require(given == needed, call, ": ", name, " has the shape ", given, ", but needs ", needed);
}

}  // namespace posenc::detail
