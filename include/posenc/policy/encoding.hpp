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
//                  std::optional<Fingerprint> form_fingerprint() const
//                    Optional. Lets a cache keep encoded copies of raw keys, for each region.
//   key_shift      void shift_keys(TokenTile<S>&) const      A token's position is how far to move.
//   regions        std::span<const Position> cuts() const    Rising; each starts a region.
//   chunks         Position chunk_size() const               With regions, whose cuts count chunks.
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

/// Whether a bias depends on anything that has a gradient.
template <class E>
constexpr bool has_learned_bias() {
  return declares<E>(Stage::scores) && has_any(E::stages, Stage::tables | Stage::token_data);
}

/// Whether keys are transformed in several ways, so that none of them can be kept.
constexpr bool has_key_regions(Stage stages) {
  return has_all(stages, Stage::regions) && !has_all(stages, Stage::chunks);
}

// The first rule that is broken ends the function, so a faulty encoding gives one error.
#define POSENC_RULE(message, ...)      \
  if constexpr (!(__VA_ARGS__)) {      \
    static_assert(!explains, message); \
    return false;                      \
  } else

/// A stage goes with its hook, and a hook with its stage.
#define POSENC_PAIR(stage, signature, ...)                                              \
  POSENC_RULE(                                                                          \
      "the encoding declares Stage::" #stage ", but has no `" signature "`",            \
      !declares<E>(Stage::stage) || requires(const E& e, E& writable) { __VA_ARGS__; }) \
  POSENC_RULE(                                                                          \
      "the encoding has `" signature "`, but does not declare Stage::" #stage,          \
      declares<E>(Stage::stage) || !requires(const E& e, E& writable) { __VA_ARGS__; })

/// Stage::backward needs the hook wherever the condition holds, and the hook needs the stage.
#define POSENC_BACKWARD(condition, hook, Tile)                              \
  POSENC_RULE(                                                              \
      "Stage::backward needs `void " #hook "(" #Tile "&) const`",           \
      !(declares<E>(Stage::backward) && (condition)) ||                     \
          requires(const E& e) { e.hook(any<Tile>()); })                    \
  POSENC_RULE(                                                              \
      "the encoding has `" #hook "`, but does not declare Stage::backward", \
      declares<E>(Stage::backward) || !requires(const E& e) { e.hook(any<Tile>()); })

template <class T>
T& any();

template <class E, class S, bool explains>
constexpr bool has_sound_hooks() {
  // clang-format off
  POSENC_PAIR(embedding, "void embed(TokenTile<S>&) const", e.embed(any<TokenTile<S>>()))
  POSENC_PAIR(queries, "void encode_queries(TokenTile<S>&) const",
              e.encode_queries(any<TokenTile<S>>()))
  POSENC_PAIR(keys, "void encode_keys(TokenTile<S>&) const", e.encode_keys(any<TokenTile<S>>()))
  POSENC_PAIR(key_shift, "void shift_keys(TokenTile<S>&) const", e.shift_keys(any<TokenTile<S>>()))
  POSENC_PAIR(regions, "std::span<const Position> cuts() const",
              { e.cuts() } -> std::same_as<std::span<const Position>>)
  POSENC_PAIR(scores, "void add_scores(ScoreTile&) const", e.add_scores(any<ScoreTile>()))
  POSENC_PAIR(score_bound, "double score_bound(const ScoreSpan&) const",
              { e.score_bound(any<const ScoreSpan>()) } -> std::floating_point)
  POSENC_PAIR(key_vectors, "void add_key_vectors(DistanceVectors<S>&) const",
              e.add_key_vectors(any<DistanceVectors<S>>()))
  POSENC_PAIR(value_vectors, "void add_value_vectors(DistanceVectors<S>&) const",
              e.add_value_vectors(any<DistanceVectors<S>>()))
  POSENC_PAIR(check, "void check(const Call&) const", e.check(any<const Call>()))
  POSENC_PAIR(tables, "TableList<S> tables()", { writable.tables() } -> std::same_as<TableList<S>>)
  POSENC_PAIR(needs, "Needs needs(Index dim) const", { e.needs(Index{}) } -> std::same_as<Needs>)
  POSENC_PAIR(chunks, "Position chunk_size() const", { e.chunk_size() } -> std::integral)
  POSENC_PAIR(token_data, "TokenData token_data() const",
              { e.token_data() } -> std::same_as<TokenData>)
  POSENC_RULE("Stage::chunks needs Stage::regions",
              !declares<E>(Stage::chunks) || declares<E>(Stage::regions))
  POSENC_RULE("Stage::keys needs `std::optional<Fingerprint> key_fingerprint() const`",
              !declares<E>(Stage::keys) || has_key_regions(E::stages) ||
              declares<E>(Stage::indices) ||
              requires(const E& e) { std::optional<Fingerprint>(e.key_fingerprint()); })
  POSENC_BACKWARD(declares<E>(Stage::queries), encode_queries_backward, TokenTile<S>)
  POSENC_BACKWARD(declares<E>(Stage::keys), encode_keys_backward, TokenTile<S>)
  POSENC_BACKWARD(declares<E>(Stage::tables | Stage::embedding), embed_backward,
                  EmbeddingGradientTile<S>)
  POSENC_BACKWARD(has_learned_bias<E>(), add_scores_backward, ScoreGradientTile<S>)
  POSENC_RULE("tables get gradients through embeddings, transforms, scores or vectors, but the "
              "encoding has none of those",
              !declares<E>(Stage::backward | Stage::tables) ||
              has_any(E::stages, Stage::embedding | attention_stages))
  return true;
  // clang-format on
}

template <class E>
concept DeclaresStages = requires {
  typename std::integral_constant<Stage, E::stages>;
};

/// With `explains`, an encoding that is not sound fails to compile, and the message says why.
template <class E, class S, bool explains = false>
constexpr bool is_sound() {
  // clang-format off
  POSENC_RULE("an encoding needs `static constexpr Stage stages`", DeclaresStages<E>)
  POSENC_RULE("encodings that work together need the same Scalar", std::same_as<ScalarOf<E, S>, S>)
  // clang-format on
  if constexpr (Composite<E>) {
    return []<class... Parts>(std::tuple<Parts...>*) {
      return (is_sound<Parts, S, explains>() && ...);
    }(static_cast<typename PartsOf<E>::type*>(nullptr));
  } else {
    return has_sound_hooks<E, S, explains>();
  }
}

#undef POSENC_RULE
#undef POSENC_PAIR
#undef POSENC_BACKWARD

}  // namespace detail

/// Whether E is an encoding that can compute in S.
template <class E, class S = detail::ScalarOf<E>>
concept Encoding = detail::is_sound<E, S>();

/// Attention without positions.
struct NoEncoding {
  static constexpr Stage stages = Stage::backward;
};

}  // namespace posenc
