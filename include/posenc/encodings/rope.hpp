// Rotary embeddings (Su et al. 2021). Pair m of each query and key rotates by an angle of
// position x frequency m,
//
//   (x, y) -> amplitude * (x cos - y sin,  x sin + y cos),
//
// so that their product depends on the distance alone. Channels past the rotary width are kept.
//
//   Rope<float> rope(128, Pairing::halves, {.base = 5e5, .scaling = scaling::Ntk{.factor = 8}});
#pragma once

#include "posenc/encodings/rope_axes.hpp"
#include "posenc/encodings/scaling.hpp"
#include "posenc/policy/encoding.hpp"
#include "posenc/policy/waves.hpp"

namespace posenc {

/// Which end of a head rotates, where the rotary width is less than the head's.
enum class RopePlacement { start, end };

struct RopeOptions {
  /// transformers' rope_theta. Positive and finite.
  double base = 1e4;
  /// One of namespace `scaling`, or a lambda. Unset, RoPE is plain.
  Scaling scaling = {};
  RopePlacement placement = RopePlacement::start;
  RopeAxes axes = {};
};

template <ComputeScalar S>
class Rope {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::key_shift | Stage::axes |
                                  Stage::real_positions | Stage::check | Stage::backward;

  /// `rotary_dim` is the number of channels that rotate: even, from 2 to the head's width.
  EIGEN_DONT_INLINE Rope(Index rotary_dim, Pairing pairing, const RopeOptions& options = {})
      : pairing_(pairing),
        placement_(options.placement),
        axes_(options.axes),
        frequencies_(checked_frequencies(rotary_dim, options)),
        waves_(frequencies_.values, axes_.of_pair),
        fingerprint_(make_fingerprint()) {}

  Index rotary_dim() const { return 2 * waves_.size(); }
  Pairing pairing() const { return pairing_; }
  RopePlacement placement() const { return placement_; }
  const Frequencies& frequencies() const { return frequencies_; }

  /// Encodes each token as if it stood at remap(position). Other encodings build on this.
  template <class Remap>
  void rotate(TokenTile<S>& tile, Remap&& remap) const {
    rotate_by(tile, remap, frequencies_.amplitude);
  }

  /// The backward pass of `rotate`: it rotates the other way, by the same amplitude.
  template <class Remap>
  void rotate_backward(TokenTile<S>& tile, Remap&& remap) const {
    rotate_by(tile, remap, frequencies_.amplitude, /*backward=*/true);
  }

  void check(const Call& call) const {
    call.require(rotary_dim() <= call.dim(), "Rope rotates ", rotary_dim(),
                 " channels, but a head has only ", call.dim());
    call.require(call.axes() == axes_.count ||
                     (call.axes() == 1 && (axes_.allows_single || call.runs(Stage::key_shift))),
                 "Rope needs positions with ", axes_.count, " axes, but they have ", call.axes());
    check_length(call);
  }

  void encode_queries(TokenTile<S>& tile) const { rotate(tile, std::identity{}); }
  void encode_keys(TokenTile<S>& tile) const { rotate(tile, std::identity{}); }
  void encode_queries_backward(TokenTile<S>& tile) const { rotate_backward(tile, std::identity{}); }
  void encode_keys_backward(TokenTile<S>& tile) const { rotate_backward(tile, std::identity{}); }

  /// An encoded key carries the amplitude already.
  void shift_keys(TokenTile<S>& tile) const { rotate_by(tile, std::identity{}, 1); }

  std::optional<Fingerprint> key_fingerprint() const {
    if (frequencies_.depends_on_length) return std::nullopt;
    return fingerprint_;
  }

  /// Empty if the frequencies hold for one length alone, as DynamicNtk's do past the trained one.
  std::optional<Fingerprint> form_fingerprint() const {
    const std::optional<Position> most = frequencies_.max_tokens;
    const bool lasts = most ? *most > frequencies_.min_tokens : frequencies_.min_tokens > 0;
    if (frequencies_.depends_on_length && !lasts) return std::nullopt;
    return fingerprint_;
  }

 private:
  static Frequencies checked_frequencies(Index rotary_dim, const RopeOptions& options) {
    require(rotary_dim > 0 && rotary_dim % 2 == 0 && rotary_dim <= max_dim,
            "Rope: the rotary width is ", rotary_dim, ", but must be even and in 2 to ", max_dim);
    require_positive("Rope: the base", options.base);
    const Index pairs = rotary_dim / 2;
    const RopeAxes& axes = options.axes;
    require((axes.of_pair.empty() && axes.count == 1) || std::ssize(axes.of_pair) == pairs,
            "Rope: the axes cover ", axes.of_pair.size(), " pairs, but there are ", pairs);
    for (const Index axis : axes.of_pair) {
      require(axis < axes.count, "Rope: a pair reads axis ", axis, " of only ", axes.count);
    }
    Frequencies frequencies = options.scaling ? options.scaling(rotary_dim, options.base)
                                              : plain_frequencies(rotary_dim, options.base);
    require(std::ssize(frequencies.values) == pairs, "Rope: the scaling gave ",
            frequencies.values.size(), " frequencies for ", pairs, " pairs");
    require_positive("Rope: the scaling's amplitude", frequencies.amplitude);
    return frequencies;
  }

  void check_length(const Call& call) const {
    const Interval used = call.positions().value_or(Interval{});
    // Raw keys meet the frequencies of whichever encoding attends over them.
    const Position first = call.stores_raw_keys() ? used.min : std::min<Position>(used.min, 0);
    const Position tokens = used.max - first + 1;
    const Position most = frequencies_.max_tokens.value_or(std::numeric_limits<Position>::max());
    call.require(tokens <= most, "the positions span ", tokens,
                 " tokens, but Rope's scaling was made for at most ", most,
                 "; make it again with the tokens in use");
    // Up to the trained length, every shorter sequence had the same frequencies.
    const bool is_first_range = frequencies_.max_tokens && frequencies_.min_tokens <= 1;
    call.require(!call.keys_encoded() || !frequencies_.depends_on_length || is_first_range ||
                     call.keys_encoded_at(),
                 "Rope's scaling changes with the length, so encoded keys may be stale; set "
                 "keys_encoded_at, or keep the keys raw");
    if (const std::optional<Position> then = call.keys_encoded_at()) {
      call.require(
          !frequencies_.depends_on_length || frequencies_.max_tokens || frequencies_.min_tokens > 0,
          "Rope's scaling changes with the length, but sets no min_tokens or max_tokens "
          "to compare keys_encoded_at with; keep the keys raw");
      call.require(*then >= frequencies_.min_tokens && *then <= most, "the keys were encoded at ",
                   *then,
                   " tokens, where Rope's scaling has other frequencies; encode the raw keys "
                   "again, or keep them raw");
    }
  }

  POSENC_RARE Fingerprint make_fingerprint() const {
    Fingerprint print = Fingerprint("Rope").with(pairing_).with(placement_);
    for (const double frequency : frequencies_.values) print = print.with(frequency);
    for (const Index axis : axes_.of_pair) print = print.with(axis);
    return print.with(frequencies_.amplitude);
  }

  template <class Remap>
  void rotate_by(TokenTile<S>& tile, Remap&& remap, double amplitude, bool backward = false) const {
    const Index first = placement_ == RopePlacement::start ? 0 : tile.dim() - rotary_dim();
    waves_.rotate(tile, pairing_, remap, {first, amplitude, backward});
  }

  Pairing pairing_;
  RopePlacement placement_;
  RopeAxes axes_;
  Frequencies frequencies_;
  Waves<S> waves_;
  Fingerprint fingerprint_;
};

}  // namespace posenc
