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
  EXPECT_EQ(sound.results.size(), 7U);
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

// A bias along the second axis. With the fault, it reads the first token of its tile.
struct SecondAxis {
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::axes | pe::Stage::check;
  bool faulty = false;

  static void check(const pe::Call& call) { call.require(call.axes() <= 2, "at most two axes"); }
  void add_scores(pe::ScoreTile& tile) const {
    tile.add_by_pair([&](Index, Index key) {
      return std::sin(double(tile.key_position(faulty && tile.axes() == 2 ? 0 : key, 1)));
    });
  }
};

TEST(CheckEncoding, TriesTheAxesThatAnEncodingAsksFor) {
  const pe::Rope<float> video(16, pe::Pairing::halves,
                              {.axes = pe::RopeAxes::sectioned({2, 3, 3})});
  for (const pe::CheckReport& report :
       {pe::check_encoding(pe::axial_rope<double>(16, pe::Pairing::halves)),
        pe::check_encoding(video), pe::check_encoding(SecondAxis{}, small)})
    EXPECT_TRUE(report.passed()) << report;
  EXPECT_FALSE(pe::check_encoding(SecondAxis{.faulty = true}, small).passed());
  EXPECT_REFUSED("at most two axes", pe::check_encoding(SecondAxis{}, {.axes = 3}));
}

// Notes the heads of each token that is appended alone.
struct NotesHeads {
  static constexpr pe::Stage stages = pe::Stage::keys;
  std::vector<Index>* calls;

  std::optional<pe::Fingerprint> key_fingerprint() const { return pe::Fingerprint("by head"); }
  void encode_keys(pe::TokenTile<double>& tile) const {
    if (tile.tokens() == 1) calls->push_back(tile.heads());
  }
};

TEST(CheckEncoding, TriesABatchAndGroupedHeads) {
  std::vector<Index> appended;
  EXPECT_TRUE(
      pe::check_encoding(NotesHeads{&appended}, {.heads = 6, .dim = 2, .tokens = 4}).passed());
  EXPECT_EQ(std::ranges::count(appended, 6), 4);
  EXPECT_EQ(std::ranges::count(appended, 3), 2 * 4);
}

struct Particular {
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::axes | pe::Stage::check;

  static void check(const pe::Call& call) {
    if (call.axes() > 2 || call.positions().value().min < 0) throw std::domain_error("not for me");
    call.require_kv_heads("Particular", 2);
  }
  void add_scores(pe::ScoreTile&) const {}
};

TEST(CheckEncoding, AsksTheCheckHookHoweverItRefuses) {
  EXPECT_TRUE(pe::check_encoding(Particular{}, {.heads = 6, .dim = 2, .tokens = 20}).passed());
}

// Learned biases by distance. The second table's pass through a ReLU, and some start at its kink.
template <class S>
struct Rectified {
  using Scalar = S;
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::tables | pe::Stage::backward;

  S slope_above = 1, slope_below = 0;
  pe::Table<S> plain{Eigen::MatrixXd{{0.5, -1}}};
  pe::Table<S> rectified{Eigen::MatrixXd{{0, 0.7, 1e-6, -0.4, 0, -2e-3, 0.3}}};

  pe::TableList<S> tables() { return {&plain, &rectified}; }
  void add_scores(pe::ScoreTile& tile) const {
    tile.add_by_distance([&](Position distance) {
      return plain.values()(0, distance > 0) +
             std::max<S>(rectified.values()(0, std::abs(distance) % 7), 0);
    });
  }
  void add_scores_backward(pe::ScoreGradientTile<S>& tile) const {
    tile.for_each_distance([&](Position distance, S value) {
      const Index column = std::abs(distance) % 7;
      tile.gradient(plain)(0, distance > 0) += value;
      tile.gradient(rectified, 0, column, 1, 1)(0, 0) +=
          value * (rectified.values()(0, column) > 0 ? slope_above : slope_below);
    });
  }
};

template <class S>
void expect_kinks_to_pass_and_faults_beside_them_to_fail() {
  const pe::CheckReport sound = pe::check_encoding(Rectified<S>{}, small);
  EXPECT_TRUE(sound.passed()) << sound;
  for (const Rectified<S>& faulty :
       {Rectified<S>{.slope_above = 1.25}, Rectified<S>{.slope_below = 1}}) {
    const pe::CheckResult result = pe::check_encoding(faulty, small).results.back();
    EXPECT_FALSE(result.passed());
    EXPECT_EQ(result.where, "table 1");
  }
}

TEST(CheckEncoding, AKinkIsNoFault) {
  expect_kinks_to_pass_and_faults_beside_them_to_fail<float>();
  expect_kinks_to_pass_and_faults_beside_them_to_fail<double>();
}

TEST(CheckEncoding, RefusesSizesThatDoNotFit) {
  EXPECT_REFUSED("tokens", pe::check_encoding(pe::NoEncoding{}, {.tokens = 0}));
  EXPECT_REFUSED("heads", pe::check_encoding(pe::Alibi<float>(3)));
}

}  // namespace test::check_encoding_test
