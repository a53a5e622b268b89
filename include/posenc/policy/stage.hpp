// The places where an encoding can act. An encoding declares its own:
//
//   static constexpr Stage stages = Stage::scores | Stage::backward;
//
//   x += embed(position)                                     embedding
//   s  = scale * <Q_r(q), K_r(k)>,  r = region(distance)     queries, keys, regions
//   s  = softcap(s) + bias + scale * <q or k, A[distance]>   scores, key_vectors
//   o  = sum of softmax(mask(s)) * (v + B[distance])         value_vectors
//
// policy/encoding.hpp lists the hook that goes with each stage.
#pragma once

namespace posenc {

enum class Stage : unsigned {
  none = 0,
  embedding = 1U << 0,      ///< Adds to token embeddings.
  queries = 1U << 1,        ///< Transforms each query.
  keys = 1U << 2,           ///< Transforms each key.
  key_shift = 1U << 3,      ///< Can move a transformed key to another position.
  regions = 1U << 4,        ///< Uses other transforms at other distances.
  scores = 1U << 5,         ///< Adds a bias to scores.
  score_bound = 1U << 6,    ///< Can bound that bias, so that far keys may be skipped.
  key_vectors = 1U << 7,    ///< Adds to each key a vector chosen by distance.
  value_vectors = 1U << 8,  ///< Adds to each value a vector chosen by distance.
  axes = 1U << 9,           ///< Accepts positions with several axes.
  check = 1U << 10,         ///< Validates a call before anything is written.
  tables = 1U << 11,        ///< Owns learned tables.
  backward = 1U << 12,      ///< Opts in to gradients.
  indices = 1U << 13,       ///< Reads its tiles' sequence, or their tokens' indices.
  token_data = 1U << 14,    ///< Reads data that comes with the call.
  chunks = 1U << 15,        ///< Cuts its regions by chunk, and transforms keys in one way for all.
  needs = 1U << 16,         ///< States the mask, scale, softcap or sinks that it needs.
  real_positions = 1U << 17,  ///< Accepts positions that are not whole numbers.
};

constexpr Stage operator|(Stage a, Stage b) {
  return static_cast<Stage>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

constexpr Stage operator&(Stage a, Stage b) {
  return static_cast<Stage>(static_cast<unsigned>(a) & static_cast<unsigned>(b));
}

namespace detail {

constexpr bool has_all(Stage stages, Stage wanted) { return (stages & wanted) == wanted; }
constexpr bool has_any(Stage stages, Stage wanted) { return (stages & wanted) != Stage::none; }

constexpr Stage without(Stage stages, Stage unwanted) {
  return static_cast<Stage>(static_cast<unsigned>(stages) & ~static_cast<unsigned>(unwanted));
}

inline constexpr Stage all_stages = static_cast<Stage>(~0U);
inline constexpr Stage distance_table_stages = Stage::key_vectors | Stage::value_vectors;
inline constexpr Stage term_stages = Stage::embedding | Stage::scores | distance_table_stages;
inline constexpr Stage attention_stages =
    Stage::queries | Stage::keys | Stage::scores | distance_table_stages;

}  // namespace detail
}  // namespace posenc
