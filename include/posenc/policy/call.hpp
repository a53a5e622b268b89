// What the `check` hook is told about a call. The hook runs once, before anything is written, and
// only in calls that use one of the encoding's stages.
#pragma once

#include <array>
#include <optional>

#include "posenc/core/positions.hpp"
#include "posenc/policy/stage.hpp"

namespace posenc {
namespace detail {

struct HeadSlice {
  Index count = 0;
  std::optional<Index> first = {};
};

/// What an encoding's check has said of positions.
struct AllowedPositions {
  AllowedPositions() { by_axis.fill({-max_position, max_position}); }

  std::array<Interval, max_axes> by_axis;
  bool mixed_signs = true;
};

struct CallSummary {
  const char* name = "";
  Stage stages = Stage::none;
  std::optional<HeadSlice> query_heads = {};
  std::optional<HeadSlice> kv_heads = {};
  Index dim = 0;
  Index value_dim = 0;
  Index axes = 1;
  Index sequences = 1;
  PositionBounds positions = {};
  std::optional<double> fraction = {};  // A position that is not whole.
  std::optional<Interval> distances = {};
  bool keys_encoded = false;
  std::optional<Position> keys_encoded_at = {};
  bool stores_raw_keys = false;

  AllowedPositions* allowed = nullptr;  // Set by check_encoding.
};

}  // namespace detail

class Call {
 public:
  /// Only the library builds one, and it lasts only while the hook runs.
  explicit Call(const detail::CallSummary& summary) : summary_(summary) {}

  /// Whether the call uses any of these stages.
  bool runs(Stage stages) const { return detail::has_any(summary_.stages, stages); }

  /// The width of the embeddings, queries or keys.
  Index dim() const { return summary_.dim; }
  Index value_dim() const { return summary_.value_dim; }
  Index axes() const { return summary_.axes; }

  /// How many sequences the call has. Tiles number them from 0.
  Index sequences() const { return summary_.sequences; }

  /// The smallest interval that holds every position on every axis. Empty without tokens, and in
  /// shift_keys. It may leave out keys that lie behind every window, which no hook is then given.
  std::optional<Interval> positions() const { return summary_.positions.all(); }

  /// Holds the distance, on axis 0, of every pair that a band mask leaves. Empty without pairs, and
  /// unless the encoding has key or value vectors.
  std::optional<Interval> distances() const { return summary_.distances; }

  /// Whether the call only puts keys into a cache as they are, for later calls to encode.
  bool stores_raw_keys() const { return summary_.stores_raw_keys; }

  /// AttentionOptions::keys_encoded and keys_encoded_at.
  bool keys_encoded() const { return summary_.keys_encoded; }
  std::optional<Position> keys_encoded_at() const { return summary_.keys_encoded_at; }

  /// Like posenc::require, with the call's name first.
  template <class... Parts>
  void require(bool condition, const Parts&... parts) const {
    posenc::require(condition, summary_.name, ": ", parts...);
  }

  /// A call with queries must have this many query heads, or say that it holds a slice of them.
  void require_heads(const char* encoding, Index heads) const {
    if (summary_.query_heads) require_slice(*summary_.query_heads, encoding, heads, " heads");
  }

  /// The same for a call with keys, and its KV heads.
  void require_kv_heads(const char* encoding, Index heads) const {
    if (summary_.kv_heads) require_slice(*summary_.kv_heads, encoding, heads, " KV heads");
  }

  /// As require_kv_heads, for a transform that asks its queries for their `kv_head`. A call with
  /// queries alone must then have whole groups of them.
  void require_groups(const char* encoding, Index kv_heads) const {
    require_kv_heads(encoding, kv_heads);
    if (summary_.kv_heads || !summary_.query_heads) return;
    require(!summary_.query_heads->first, encoding,
            " differs by KV head, and a slice of the queries alone does not say which it uses");
    require(summary_.query_heads->count % kv_heads == 0, encoding, " has ", kv_heads,
            " KV heads, which do not divide the call's ", summary_.query_heads->count, " heads");
  }

  /// The library asks this for every encoding that does not declare Stage::real_positions.
  void require_whole_positions(const char* encoding) const {
    require(!summary_.fraction, "the position ", summary_.fraction.value_or(0),
            " is not a whole number, but ", encoding, " needs whole ones");
  }

  /// Every position, on every axis, must lie in `allowed`. The error calls the encoding by this
  /// name.
  void require_positions(const char* encoding, Interval allowed) const {
    require_within(positions(), encoding, allowed);
  }

  /// The same on one axis, which the positions must have.
  void require_positions(const char* encoding, Interval allowed, Index axis) const {
    require(axis >= 0 && axis < axes(), encoding, " reads axis ", axis, ", but the positions have ",
            axes());
    if (!summary_.allowed)
      return require_within(summary_.positions.on_axis(axis), encoding, allowed);
    Interval& learned = summary_.allowed->by_axis.data()[axis];
    learned = {std::max(learned.min, allowed.min), std::min(learned.max, allowed.max)};
  }

  /// A token must be negative on all its axes or on none, as where that marks a class token.
  void require_one_sign(const char* encoding) const {
    if (summary_.allowed) summary_.allowed->mixed_signs = false;
    require(!summary_.positions.has_mixed_signs(),
            "a position that is negative on only some of its axes is outside ", encoding);
  }

 private:
  void require_within(std::optional<Interval> used, const char* encoding, Interval allowed) const {
    if (!used) return;
    for (const Position position : {used->min, used->max}) {
      require(position >= allowed.min && position <= allowed.max, "the position ", position,
              " is outside the range of ", encoding, ", which is ", allowed.min, " to ",
              allowed.max);
    }
  }

  void require_slice(const detail::HeadSlice& slice, const char* encoding, Index heads,
                     const char* kind) const {
    if (slice.first) {
      require(*slice.first <= heads - slice.count, "a slice of ", slice.count, kind, " from head ",
              *slice.first, " runs past the ", heads, " of ", encoding);
    } else {
      require(slice.count == heads, encoding, " has ", heads, kind, ", but the call has ",
              slice.count, "; for a slice of the heads, set first_head");
    }
  }

  const detail::CallSummary& summary_;
};

}  // namespace posenc
