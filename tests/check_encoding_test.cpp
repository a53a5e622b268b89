// check_encoding passes sound encodings, and names the check that a faulty one fails.
#include <posenc/check_encoding.hpp>
#include <sstream>

#include "support/catalogue.hpp"
#include "support/probes.hpp"

namespace test::check_encoding_test {

enum class Fault {
  none,
  bias_by_index,
  embedding_by_index,
  keys_by_index,
  bound_too_low,
  bound_at_the_wrong_end,
  shift_backwards,
  query_gradient_not_transposed,
  key_gradient_forgotten,
  table_gradient_mirrored,
  not_a_number
};

// An embedding, RoPE, and a decaying bias with a learned part, with at most one mistake.
template <class S>
struct Specimen {
  using Scalar = S;
  static constexpr pe::Stage stages =
      pe::Stage::embedding | pe::Stage::queries | pe::Stage::keys | pe::Stage::key_shift |
      pe::Stage::scores | pe::Stage::score_bound | pe::Stage::tables | pe::Stage::backward;

  Fault fault;
  pe::Rope<S> rope{8, pe::Pairing::halves};
  pe::Table<S> table{Eigen::MatrixXd{{-0.5, -0.25}}};  // For past keys, and for the others.

  pe::TableList<S> tables() { return {&table}; }

  void embed(pe::TokenTile<S>& tile) const {
    for (Index t = 0; t < tile.tokens(); ++t)
      tile.row(0, t)[0] += S((fault == Fault::embedding_by_index ? t : tile.position(t)) % 3);
  }
  void embed_backward(pe::EmbeddingGradientTile<S>& /*tile*/) const {}

  void encode_queries(pe::TokenTile<S>& tile) const { rope.encode_queries(tile); }
  void encode_queries_backward(pe::TokenTile<S>& tile) const {
    if (fault == Fault::query_gradient_not_transposed) return rope.encode_queries(tile);
    rope.encode_queries_backward(tile);
  }

  void encode_keys(pe::TokenTile<S>& tile) const {
    const Position first = fault == Fault::keys_by_index ? tile.position(0) : 0;
    rope.rotate(tile, [&](Position position) { return position - first; });
  }
  void encode_keys_backward(pe::TokenTile<S>& tile) const {
    if (fault != Fault::key_gradient_forgotten) rope.encode_keys_backward(tile);
  }
  void shift_keys(pe::TokenTile<S>& tile) const {
    rope.rotate(tile, [&](Position by) { return fault == Fault::shift_backwards ? -by : by; });
  }
  std::optional<pe::Fingerprint> key_fingerprint() const { return rope.key_fingerprint(); }

  void add_scores(pe::ScoreTile& tile) const {
    tile.add_by_pair([&](Index query, Index key) {
      const Position distance = fault == Fault::bias_by_index
                                    ? key - query
                                    : tile.key_position(key) - tile.query_position(query);
      if (fault == Fault::not_a_number && distance == -7) return not_a_number;
      return table.values()(0, distance < 0 ? 0 : 1) - double(std::abs(distance)) / 16;
    });
  }
  void add_scores_backward(pe::ScoreGradientTile<S>& tile) const {
    const bool mirrored = fault == Fault::table_gradient_mirrored;
    tile.for_each_distance([&](Position distance, S value) {
      tile.gradient(table)(0, (distance < 0) != mirrored ? 0 : 1) += value;
    });
  }
  double score_bound(const pe::ScoreSpan& span) const {
    const Position at =
        fault == Fault::bound_at_the_wrong_end ? span.distances().max : span.nearest();
    return -double(std::abs(at)) / 16 - (fault == Fault::bound_too_low ? 0.26 : 0.25);
  }
};

const pe::CheckOptions small{.heads = 2, .dim = 8, .tokens = 70};

template <class S>
void expect_failure(Fault fault, const std::string& check) {
  const pe::CheckReport report = pe::check_encoding(Specimen<S>{fault}, small);
  std::ostringstream text;
  text << report;
  EXPECT_FALSE(report.passed());
  EXPECT_NE(text.str().find("FAILED  " + check), std::string::npos) << int(fault) << '\n' << report;
}

template <class S>
void expect_every_fault_to_be_found() {
  const pe::CheckReport sound = pe::check_encoding(Specimen<S>{Fault::none}, small);
  EXPECT_TRUE(sound.passed()) << sound;
  EXPECT_EQ(sound.results.size(), 6U);
  expect_failure<S>(Fault::bias_by_index, "fused against reference");
  expect_failure<S>(Fault::not_a_number, "fused against reference");
  expect_failure<S>(Fault::embedding_by_index, "token by token");
  expect_failure<S>(Fault::keys_by_index, "token by token");
  expect_failure<S>(Fault::bound_too_low, "score bound");
  expect_failure<S>(Fault::bound_at_the_wrong_end, "score bound");
  expect_failure<S>(Fault::shift_backwards, "shifted");
  expect_failure<S>(Fault::query_gradient_not_transposed, "gradients of q");
  expect_failure<S>(Fault::key_gradient_forgotten, "gradients of q");
  expect_failure<S>(Fault::table_gradient_mirrored, "gradients of the tables");
}

TEST(CheckEncoding, FindsEveryFault) {
  expect_every_fault_to_be_found<float>();
  expect_every_fault_to_be_found<double>();
}

template <class S>
void expect_no_false_alarm() {
  std::vector<Entry<S>> entries = catalogue<S>({.heads = 2, .keys = 70, .dim = 8, .value_dim = 8});
  entries.push_back({"xpos", pe::XPos<S>(8), {}});
  entries.push_back({"sinusoidal", pe::Sinusoidal<S>(8), {}});
  entries.push_back({"absolute", pe::Absolute<S>(numbered_rows(80, 8) / 80), {}});
  entries.push_back({"a large table", pe::Absolute<S>(numbered_rows(80, 8)), {}});
  for (const Entry<S>& entry : entries) {
    const pe::CheckReport report = pe::check_encoding(entry.encoding, small);
    EXPECT_TRUE(report.passed()) << entry.name << '\n' << report;
  }
}

TEST(CheckEncoding, PassesEverySoundEncoding) {
  expect_no_false_alarm<float>();
  expect_no_false_alarm<double>();
  EXPECT_TRUE(pe::check_encoding(pe::Alibi<float>(4)).passed());
}

TEST(CheckEncoding, RefusesSizesThatDoNotFit) {
  EXPECT_REFUSED("tokens", pe::check_encoding(pe::NoEncoding{}, {.tokens = 0}));
  EXPECT_REFUSED("heads", pe::check_encoding(pe::Alibi<float>(3)));
}

}  // namespace test::check_encoding_test
