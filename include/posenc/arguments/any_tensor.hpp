// An optional input tensor, in any storage type.
//
//   options.bias = view;
//   options.bias = {};
#pragma once

#include "posenc/detail/any_view.hpp"

namespace posenc {

class AnyTensor {
 public:
  AnyTensor() = default;

  /// Borrows the view's data. A default View gives no tensor.
  template <StorageScalar T>
  AnyTensor(const View<T>& view) : view_(view) {}

  explicit operator bool() const { return view_.shape() != Shape{}; }

 private:
  friend const detail::AnyView& view_of(const AnyTensor& self) { return self.view_; }

  detail::AnyView view_;
};

}  // namespace posenc
