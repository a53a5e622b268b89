// What the `check` hook is told about a call. The hook runs once, before anything is written, and
// only in calls that use one of the encoding's stages.
#pragma once

#include <optional>

#include "posenc/core/error.hpp"
#include "posenc/policy/stage.hpp"

namespace posenc {
namespace detail {

struct CallFacts {
  const char* name = "";
  Stage stages = Stage::none;
  Index heads = 1;
  std::optional<Index> first_head = {};
  Index dim = 0;
  Index value_dim = 0;
  Index axes = 1;
  std::optional<Interval> positions = {};
};

}  // namespace detail

class Call {
 public:
  explicit Call(const detail::CallFacts& facts) : facts_(facts) {}

  /// Whether the call uses any of these stages.
  bool runs(Stage stages) const { return detail::has_any(facts_.stages, stages); }

  /// The width of the embeddings, queries or keys.
  Index dim() const { return facts_.dim; }
  Index value_dim() const { return facts_.value_dim; }
  Index axes() const { return facts_.axes; }

  /// The least and greatest position of any token on any axis, unless there are no tokens.
  std::optional<Interval> positions() const { return facts_.positions; }

  /// Like posenc::require, with the call's name first.
  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    posenc::require(condition, facts_.name, ": ", parts...);
  }

  /// The call must have this many heads, or say that it holds a slice of them.
  void require_heads(const char* encoding, Index heads) const {
    if (facts_.first_head) {
      require(*facts_.first_head <= heads - facts_.heads, "a slice of ", facts_.heads,
              " heads from head ", *facts_.first_head, " runs past the ", heads, " of ", encoding);
    } else {
      require(facts_.heads == heads, encoding, " has ", heads, " heads, but the call has ",
              facts_.heads, "; for a slice of the heads, set first_head");
    }
  }

  void require_positions(const char* encoding, Interval allowed) const {
    if (!facts_.positions) return;
    for (const Position position : {facts_.positions->min, facts_.positions->max}) {
      require(position >= allowed.min && position <= allowed.max, "the position ", position,
              " is outside the range of ", encoding, ", which is ", allowed.min, " to ",
              allowed.max);
    }
  }

 private:
  detail::CallFacts facts_;
};

}  // namespace posenc
