// Holds a copy of any encoding, for one that is chosen at run time. It is as fast as what it holds.
//
//   AnyEncoding<float> encoding = Alibi<float>(8);
//   if (rotary) encoding = Rope<float>(64, Pairing::halves);
#pragma once

#include <memory>

#include "posenc/policy/hooks.hpp"

namespace posenc {

template <ComputeScalar S>
class AnyEncoding {
 public:
  using Scalar = S;
  static constexpr Stage stages = detail::all_stages;

  /// Holds NoEncoding, as does one that has been moved from.
  AnyEncoding() = default;

  template <detail::DeclaresStages E>
  requires(!std::same_as<E, AnyEncoding>) AnyEncoding(E encoding) {
    if constexpr (Encoding<E, S>) {
      held_ = std::make_unique<Held<E>>(std::move(encoding));
    } else {
      detail::is_sound<E, S, true>();
    }
  }

  AnyEncoding(const AnyEncoding& other) : held_(other.held_ ? other.held_->copy() : nullptr) {}
  AnyEncoding(AnyEncoding&&) noexcept = default;
  AnyEncoding& operator=(const AnyEncoding& other) { return *this = AnyEncoding(other); }
  AnyEncoding& operator=(AnyEncoding&&) noexcept = default;
  ~AnyEncoding() = default;

  /// The stages of the encoding that it holds.
  Stage active_stages() const { return hooks().stages(); }

  Needs needs(Index dim) const { return hooks().needs(dim); }
  void check(const Call& call) const { hooks().check(call); }
  void embed(TokenTile<S>& tile) const { hooks().embed(tile); }
  void encode_queries(TokenTile<S>& tile) const { hooks().encode_queries(tile); }
  void encode_keys(TokenTile<S>& tile) const { hooks().encode_keys(tile); }
  std::optional<Fingerprint> key_fingerprint() const { return hooks().key_fingerprint(); }
  std::optional<Fingerprint> form_fingerprint() const { return hooks().form_fingerprint(); }
  void shift_keys(TokenTile<S>& tile) const { hooks().shift_keys(tile); }
  std::span<const Position> cuts() const { return hooks().cuts(); }
  Position chunk_size() const { return hooks().chunk_size(); }
  TokenData token_data() const { return hooks().token_data(); }
  void add_scores(ScoreTile& tile) const { hooks().add_scores(tile); }
  double score_bound(const ScoreSpan& span) const { return hooks().score_bound(span); }
  void add_key_vectors(DistanceVectors<S>& vectors) const { hooks().add_key_vectors(vectors); }
  void add_value_vectors(DistanceVectors<S>& vectors) const { hooks().add_value_vectors(vectors); }
  TableList<S> tables() { return hooks().tables(); }
  void embed_backward(EmbeddingGradientTile<S>& tile) const { hooks().embed_backward(tile); }
  void encode_queries_backward(TokenTile<S>& tile) const { hooks().encode_queries_backward(tile); }
  void encode_keys_backward(TokenTile<S>& tile) const { hooks().encode_keys_backward(tile); }
  void add_scores_backward(ScoreGradientTile<S>& tile) const { hooks().add_scores_backward(tile); }

 private:
  struct Holder {
    virtual ~Holder() = default;
    virtual std::unique_ptr<Holder> copy() const = 0;
    virtual const detail::Hooks<S>& hooks() const = 0;
  };

  template <class E>
  struct Held final : Holder {
    explicit Held(E value) : encoding(std::move(value)) {}
    std::unique_ptr<Holder> copy() const override { return std::make_unique<Held>(encoding); }
    const detail::Hooks<S>& hooks() const override { return adapter; }

    E encoding;
    detail::HooksOf<S, E> adapter{encoding};
  };

  const detail::Hooks<S>& hooks() const {
    static const Held<NoEncoding> nothing({});
    return held_ ? held_->hooks() : nothing.hooks();
  }

  /// Lets a call reach the held encoding's hooks directly.
  friend const detail::Hooks<S>& erased_hooks(const AnyEncoding& self) { return self.hooks(); }

  std::unique_ptr<Holder> held_;
};

template <class S>
struct detail::PartsOf<AnyEncoding<S>> {
  using type = std::tuple<>;
};

}  // namespace posenc
