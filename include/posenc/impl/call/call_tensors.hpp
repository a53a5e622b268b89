// The inputs of an attention call, with their storage types erased.
#pragma once

#include "posenc/impl/call/key_store.hpp"

namespace posenc::detail {

struct CallTensors {
  const char* name = "";  // Of the public function, for its errors.
  AnyView q = {};
  AnyView k = {};
  AnyView v = {};
  const CachedKeys* cached = nullptr;
  bool has_values = true;    // If not, v has a width of zero.
  bool runs_softmax = true;  // If not, sinks and dropout play no part.

  bool is_paged() const { return cached && cached->page_size > 0; }
};

}  // namespace posenc::detail
