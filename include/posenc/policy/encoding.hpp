// What an encoding is, and its hooks. An encoding is a copyable class that declares its stages
// and has the hook of each. Hooks are const and may run on several threads at once. S is float or
// double.
//
//   using Scalar = S;                     // optional: left out, the tensors decide
//   static constexpr Stage stages = ...;
//
//   embedding      void embed(TokenTile<S>&) const
//   queries        void encode_queries(TokenTile<S>&) const
//   keys           void encode_keys(TokenTile<S>&) const
//                  std::optional<Fingerprint> key_fingerprint() const
//                    Empty if encoded keys must not be cached. Regions need it only with chunks.
//   key_shift      void shift_keys(TokenTile<S>&) const      A token's position is how far to move.
//   regions        std::span<const Position> cuts() const    Rising; each starts a region.
//   chunks         Position chunk_size() const               With regions: cuts count chunks.
//   token_data     TokenData token_data() const
//   scores         void add_scores(ScoreTile&) const
//   score_bound    double score_bound(const ScoreSpan&) const
//   key_vectors    void add_key_vectors(DistanceVectors<S>&) const
//   value_vectors  void add_value_vectors(DistanceVectors<S>&) const
//   needs          Needs needs(Index dim) const              `dim` is the width of a query.
//   check          void check(const Call&) const
//   tables         TableList<S> tables()
//   backward       with queries:            void encode_queries_backward(TokenTile<S>&) const
//                  with keys:               void encode_keys_backward(TokenTile<S>&) const
//                  with tables, embedding:  void embed_backward(EmbeddingGradientTile<S>&) const
//                  with scores, and tables or token_data:
//                                           void add_scores_backward(ScoreGradientTile<S>&) const
//
// Only the library builds the hooks' arguments; their constructors may change.
//
// A stage without its hook does not compile, and nor does a hook without its stage: a typing
// mistake cannot turn into attention without positions.
#pragma once

#include <optional>
#include <span>
#include <tuple>

#include "posenc/policy/call.hpp"
#include "posenc/policy/distance_vectors.hpp"
#include "posenc/policy/fingerprint.hpp"
#include "posenc/policy/needs.hpp"
#include "posenc/policy/score_tile.hpp"
#include "posenc/policy/stage.hpp"
#include "posenc/policy/token_data.hpp"
#include "posenc/policy/token_tile.hpp"

namespace posenc {
namespace detail {

/// Specialised by the encodings that hold others, whose own hooks are right by construction.
template <class E>
struct PartsOf {
  using type = void;
};

template <class E>
concept Composite = !std::is_void_v<typename PartsOf<E>::type>;

template <class E, class Otherwise>
struct DeclaredScalar {
  using type = Otherwise;
};

template <class E, class Otherwise>
requires(!std::is_void_v<typename E::Scalar>) struct DeclaredScalar<E, Otherwise> {
  using type = typename E::Scalar;
};

/// The type that an encoding computes in, on tensors that are stored as T.
template <class E, class T = float>
using ScalarOf = typename DeclaredScalar<
    E, std::conditional_t<std::same_as<const T, const double>, double, float>>::type;

template <class E>
constexpr bool declares(Stage wanted) {
  return has_all(E::stages, wanted);
}

/// The stages in use, which for an encoding that holds others is known only at run time.
template <class E>
Stage active_stages(const E& encoding) {
  if constexpr (Composite<E>) {
    return encoding.active_stages();
  } else {
    return E::stages;
  }
}

enum class Fault {
  none,
  stages,
  scalar,
  embed,
  encode_queries,
  encode_keys,
  key_fingerprint,
  shift_keys,
  cuts,
  add_scores,
  score_bound,
  add_key_vectors,
  add_value_vectors,
  check,
  tables,
  encode_queries_backward,
  encode_keys_backward,
  embed_backward,
  add_scores_backward,
  unreachable_tables,
  chunk_size,
  token_data,
  needs,
};

/// Whether a bias depends on anything that has a gradient.
template <class E>
constexpr bool has_learned_bias() {
  return declares<E>(Stage::scores) && has_any(E::stages, Stage::tables | Stage::token_data);
}

/// Whether keys are transformed in several ways, so that none of them can be kept.
constexpr bool has_key_regions(Stage stages) {
  return has_all(stages, Stage::regions) && !has_all(stages, Stage::chunks);
}

template <class E, class S>
constexpr Fault first_hook_fault() {
  Fault fault = Fault::none;
  const auto wants = [&](Stage stages, bool present, Fault otherwise) {
    if (fault == Fault::none && declares<E>(stages) && !present) fault = otherwise;
  };
  const auto pairs = [&](Stage stage, bool present, Fault otherwise) {
    if (fault == Fault::none && declares<E>(stage) != present) fault = otherwise;
  };
  using Cuts = std::span<const Position>;
  using Tokens = TokenTile<S>&;
  using Vectors = DistanceVectors<S>&;
  using Self = const E&;
  // clang-format off
  pairs(Stage::embedding, requires(Self e, Tokens t) { e.embed(t); }, Fault::embed);
  pairs(Stage::queries, requires(Self e, Tokens t) { e.encode_queries(t); }, Fault::encode_queries);
  pairs(Stage::keys, requires(Self e, Tokens t) { e.encode_keys(t); }, Fault::encode_keys);
  pairs(Stage::key_shift, requires(Self e, Tokens t) { e.shift_keys(t); }, Fault::shift_keys);
  pairs(Stage::regions, requires(Self e) { { e.cuts() } -> std::same_as<Cuts>; }, Fault::cuts);
  pairs(Stage::scores, requires(Self e, ScoreTile& t) { e.add_scores(t); }, Fault::add_scores);
  pairs(Stage::score_bound,
        requires(Self e, const ScoreSpan& s) { { e.score_bound(s) } -> std::floating_point; },
        Fault::score_bound);
  pairs(Stage::key_vectors, requires(Self e, Vectors v) { e.add_key_vectors(v); },
        Fault::add_key_vectors);
  pairs(Stage::value_vectors, requires(Self e, Vectors v) { e.add_value_vectors(v); },
        Fault::add_value_vectors);
  pairs(Stage::check, requires(Self e, const Call& call) { e.check(call); }, Fault::check);
  pairs(Stage::tables, requires(E& e) { { e.tables() } -> std::same_as<TableList<S>>; },
        Fault::tables);
  pairs(Stage::needs, requires(Self e) { { e.needs(Index{}) } -> std::same_as<Needs>; },
        Fault::needs);
  pairs(Stage::chunks, requires(Self e) { { e.chunk_size() } -> std::integral; },
        Fault::chunk_size);
  wants(Stage::chunks, declares<E>(Stage::regions), Fault::chunk_size);
  pairs(Stage::token_data, requires(Self e) { { e.token_data() } -> std::same_as<TokenData>; },
        Fault::token_data);
  wants(Stage::keys, has_key_regions(E::stages) || declares<E>(Stage::indices) ||
        requires(Self e) { std::optional<Fingerprint>(e.key_fingerprint()); },
        Fault::key_fingerprint);
  wants(Stage::backward | Stage::queries,
        requires(Self e, Tokens t) { e.encode_queries_backward(t); },
        Fault::encode_queries_backward);
  wants(Stage::backward | Stage::keys, requires(Self e, Tokens t) { e.encode_keys_backward(t); },
        Fault::encode_keys_backward);
  wants(Stage::backward | Stage::tables | Stage::embedding,
        requires(Self e, EmbeddingGradientTile<S>& t) { e.embed_backward(t); },
        Fault::embed_backward);
  wants(Stage::backward, !has_learned_bias<E>() ||
        requires(Self e, ScoreGradientTile<S>& t) { e.add_scores_backward(t); },
        Fault::add_scores_backward);
  wants(Stage::backward | Stage::tables,
        has_any(E::stages, Stage::embedding | Stage::scores | distance_table_stages),
        Fault::unreachable_tables);
  // clang-format on
  return fault;
}

template <class E>
concept DeclaresStages = requires {
  typename std::integral_constant<Stage, E::stages>;
};

template <class E, class S>
constexpr Fault first_fault() {
  if constexpr (!DeclaresStages<E>) {
    return Fault::stages;
  } else if constexpr (!std::same_as<ScalarOf<E, S>, S>) {
    return Fault::scalar;
  } else if constexpr (Composite<E>) {
    return []<class... Parts>(std::tuple<Parts...>*) {
      Fault fault = Fault::none;
      ((fault = fault == Fault::none ? first_fault<Parts, S>() : fault), ...);
      return fault;
    }(static_cast<typename PartsOf<E>::type*>(nullptr));
  } else {
    return first_hook_fault<E, S>();
  }
}

/// Fails to compile, with one message, unless the fault is none.
template <Fault fault>
void explain() {
  static_assert(fault != Fault::stages, "an encoding needs `static constexpr Stage stages`");
  static_assert(fault != Fault::scalar, "encodings that work together need the same Scalar");
  static_assert(fault != Fault::embed,
                "Stage::embedding goes with `void embed(TokenTile<S>&) const`");
  static_assert(fault != Fault::encode_queries,
                "Stage::queries goes with `void encode_queries(TokenTile<S>&) const`");
  static_assert(fault != Fault::encode_keys,
                "Stage::keys goes with `void encode_keys(TokenTile<S>&) const`");
  static_assert(fault != Fault::key_fingerprint,
                "Stage::keys needs `std::optional<Fingerprint> key_fingerprint() const`");
  static_assert(fault != Fault::shift_keys,
                "Stage::key_shift goes with `void shift_keys(TokenTile<S>&) const`");
  static_assert(fault != Fault::cuts,
                "Stage::regions goes with `std::span<const Position> cuts() const`");
  static_assert(fault != Fault::chunk_size,
                "Stage::chunks goes with `Position chunk_size() const`, and needs Stage::regions");
  static_assert(fault != Fault::needs, "Stage::needs goes with `Needs needs(Index dim) const`");
  static_assert(fault != Fault::token_data,
                "Stage::token_data goes with `TokenData token_data() const`");
  static_assert(fault != Fault::add_scores,
                "Stage::scores goes with `void add_scores(ScoreTile&) const`");
  static_assert(fault != Fault::score_bound,
                "Stage::score_bound goes with `double score_bound(const ScoreSpan&) const`");
  static_assert(fault != Fault::add_key_vectors,
                "Stage::key_vectors goes with `void add_key_vectors(DistanceVectors<S>&) const`");
  static_assert(
      fault != Fault::add_value_vectors,
      "Stage::value_vectors goes with `void add_value_vectors(DistanceVectors<S>&) const`");
  static_assert(fault != Fault::check, "Stage::check goes with `void check(const Call&) const`");
  static_assert(fault != Fault::tables, "Stage::tables goes with `TableList<S> tables()`");
  static_assert(fault != Fault::encode_queries_backward,
                "Stage::backward needs `void encode_queries_backward(TokenTile<S>&) const`");
  static_assert(fault != Fault::encode_keys_backward,
                "Stage::backward needs `void encode_keys_backward(TokenTile<S>&) const`");
  static_assert(fault != Fault::embed_backward,
                "Stage::backward needs `void embed_backward(EmbeddingGradientTile<S>&) const`");
  static_assert(fault != Fault::add_scores_backward,
                "Stage::backward needs `void add_scores_backward(ScoreGradientTile<S>&) const`");
  static_assert(
      fault != Fault::unreachable_tables,
      "tables get gradients through embeddings, scores or vectors, not query or key transforms");
}

}  // namespace detail

/// Whether E is an encoding that can compute in S.
template <class E, class S = detail::ScalarOf<E>>
concept Encoding = detail::first_fault<E, S>()
== detail::Fault::none;

/// Attention without positions.
struct NoEncoding {
  static constexpr Stage stages = Stage::backward;
};

}  // namespace posenc
