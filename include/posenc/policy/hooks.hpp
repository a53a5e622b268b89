// An encoding as the kernels see it: every hook is there, behind one indirect call for each tile.
// So the kernels compile once for each scalar, however many encodings a program uses.
#pragma once

#include <limits>

#include "posenc/policy/encoding.hpp"

namespace posenc {

template <ComputeScalar S>
class AnyEncoding;

namespace detail {

template <class S>
class Hooks {
 public:
  virtual ~Hooks() = default;

  virtual Stage stages() const = 0;
  virtual Needs needs(Index dim) const = 0;
  virtual void check(const Call& call) const = 0;
  virtual void embed(TokenTile<S>& tile) const = 0;
  virtual void encode_queries(TokenTile<S>& tile) const = 0;
  virtual void encode_keys(TokenTile<S>& tile) const = 0;
  virtual std::optional<Fingerprint> key_fingerprint() const = 0;
  virtual std::optional<Fingerprint> form_fingerprint() const = 0;
  virtual void shift_keys(TokenTile<S>& tile) const = 0;
  virtual std::span<const Position> cuts() const = 0;
  virtual Position chunk_size() const = 0;
  virtual TokenData token_data() const = 0;
  virtual void add_scores(ScoreTile& tile) const = 0;
  virtual double score_bound(const ScoreSpan& span) const = 0;
  virtual void add_key_vectors(DistanceVectors<S>& vectors) const = 0;
  virtual void add_value_vectors(DistanceVectors<S>& vectors) const = 0;
  virtual TableList<S> tables() const = 0;
  virtual void embed_backward(EmbeddingGradientTile<S>& tile) const = 0;
  virtual void encode_queries_backward(TokenTile<S>& tile) const = 0;
  virtual void encode_keys_backward(TokenTile<S>& tile) const = 0;
  virtual void add_scores_backward(ScoreGradientTile<S>& tile) const = 0;

  bool uses(Stage any) const { return has_any(stages(), any); }
};

/// Runs an encoding's own check, in the calls that concern it.
template <class E>
void check_call(const E& encoding, const Call& call) {
  if constexpr (!Composite<E>) {
    // A cache must not take positions that attention will refuse.
    const bool reads_positions = call.runs(without(E::stages, Stage::needs)) ||
                                 (call.runs(Stage::keys) && has_any(E::stages, attention_stages));
    if (reads_positions && !declares<E>(Stage::real_positions))
      call.require_whole_positions("the encoding");
    if (!call.runs(E::stages)) return;
    call.require(call.axes() == 1 || declares<E>(Stage::axes), "the positions have ", call.axes(),
                 " axes, but the encoding reads only one");
  }
  if constexpr (declares<E>(Stage::check)) encoding.check(call);
}

/// Tables that serve nothing but transforms go into a fingerprint that has left them out.
template <class E>
std::optional<Fingerprint> with_tables(const E& encoding, std::optional<Fingerprint> print) {
  if constexpr (!Composite<E> && declares<E>(Stage::tables) && !has_any(E::stages, term_stages)) {
    if (!print || has_table(*print)) return print;
    for (const auto* table : const_cast<E&>(encoding).tables()) print = print->with(*table);
  }
  return print;
}

/// Empty unless the encoding transforms keys in a way that can be cached.
template <class E>
std::optional<Fingerprint> key_fingerprint_of(const E& encoding) {
  // A key's sequence and index change when a cache forks or rolls.
  constexpr bool lasts = !has_key_regions(E::stages) && !declares<E>(Stage::indices);
  if constexpr (declares<E>(Stage::keys) && (Composite<E> || lasts)) {
    return with_tables(encoding, encoding.key_fingerprint());
  } else {
    return std::nullopt;
  }
}

/// Empty unless a cache may keep encoded copies of raw keys.
template <class E>
std::optional<Fingerprint> form_fingerprint_of(const E& encoding) {
  if constexpr (requires { encoding.form_fingerprint(); }) {
    if (!has_any(active_stages(encoding), Stage::indices))
      return with_tables(encoding, encoding.form_fingerprint());
  }
  return key_fingerprint_of(encoding);
}

template <class E>
double score_bound_of(const E& encoding, const ScoreSpan& span) {
  if constexpr (declares<E>(Stage::score_bound)) {
    return encoding.score_bound(span);
  } else {
    return declares<E>(Stage::scores) ? std::numeric_limits<double>::infinity() : 0;
  }
}

/// Borrows an encoding. A stage that it lacks does nothing.
template <class S, class E>
class HooksOf final : public Hooks<S> {
 public:
  explicit HooksOf(const E& encoding) : encoding_(encoding) {}

  Stage stages() const override { return active_stages(encoding_); }
  Needs needs(Index dim) const override {
    if constexpr (declares<E>(Stage::needs)) return encoding_.needs(dim);
    return {};
  }
  void check(const Call& call) const override { check_call(encoding_, call); }

  void embed(TokenTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::embedding)) encoding_.embed(tile);
  }
  void encode_queries(TokenTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::queries)) encoding_.encode_queries(tile);
  }
  void encode_keys(TokenTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::keys)) encoding_.encode_keys(tile);
  }
  std::optional<Fingerprint> key_fingerprint() const override {
    // Erasing tokens changes the sums of later ones. So keys that read data stay raw, with forms.
    const TokenData data = token_data();
    if (data.for_transforms && data.key_width > 0) return std::nullopt;
    return key_fingerprint_of(encoding_);
  }
  std::optional<Fingerprint> form_fingerprint() const override {
    return form_fingerprint_of(encoding_);
  }
  void shift_keys(TokenTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::key_shift)) encoding_.shift_keys(tile);
  }
  std::span<const Position> cuts() const override {
    if constexpr (declares<E>(Stage::regions)) return encoding_.cuts();
    return {};
  }
  Position chunk_size() const override {
    if constexpr (declares<E>(Stage::chunks)) return encoding_.chunk_size();
    return 0;
  }
  TokenData token_data() const override {
    if constexpr (declares<E>(Stage::token_data)) return encoding_.token_data();
    return {};
  }
  void add_scores(ScoreTile& tile) const override {
    if constexpr (declares<E>(Stage::scores)) encoding_.add_scores(tile);
  }
  double score_bound(const ScoreSpan& span) const override {
    return score_bound_of(encoding_, span);
  }
  void add_key_vectors(DistanceVectors<S>& vectors) const override {
    if constexpr (declares<E>(Stage::key_vectors)) encoding_.add_key_vectors(vectors);
  }
  void add_value_vectors(DistanceVectors<S>& vectors) const override {
    if constexpr (declares<E>(Stage::value_vectors)) encoding_.add_value_vectors(vectors);
  }
  TableList<S> tables() const override {
    // One hook serves readers and writers. Only posenc::tables, given a mutable encoding, writes.
    if constexpr (declares<E>(Stage::tables)) return const_cast<E&>(encoding_).tables();
    return {};
  }
  void embed_backward(EmbeddingGradientTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::backward | Stage::tables | Stage::embedding))
      encoding_.embed_backward(tile);
  }
  void encode_queries_backward(TokenTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::backward | Stage::queries)) {
      encoding_.encode_queries_backward(tile);
    }
  }
  void encode_keys_backward(TokenTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::backward | Stage::keys)) encoding_.encode_keys_backward(tile);
  }
  void add_scores_backward(ScoreGradientTile<S>& tile) const override {
    if constexpr (declares<E>(Stage::backward) && has_learned_bias<E>())
      encoding_.add_scores_backward(tile);
  }

 private:
  const E& encoding_;
};

/// Every call gets its hooks here, so a faulty encoding gives one error and no more.
template <class S, class E>
decltype(auto) hooks_of(const E& encoding) {
  compile_only_with_nan_and_infinity();
  if constexpr (!Encoding<E, S>) {
    is_sound<E, S, true>();
    static constexpr NoEncoding stand_in;
    return HooksOf<S, NoEncoding>(stand_in);
  } else if constexpr (std::same_as<E, AnyEncoding<S>>) {
    return erased_hooks(encoding);
  } else {
    return HooksOf<S, E>(encoding);
  }
}

/// As hooks_of, for a backward pass.
template <class S, class E>
decltype(auto) backward_hooks_of(const char* call, const E& encoding) {
  if constexpr (Encoding<E, S>) {
    static_assert(declares<E>(Stage::backward),
                  "this encoding has no gradients: it does not declare Stage::backward");
    require(has_all(active_stages(encoding), Stage::backward), call,
            ": the encoding has no gradients, as it does not declare Stage::backward");
  }
  return hooks_of<S>(encoding);
}

}  // namespace detail
}  // namespace posenc
