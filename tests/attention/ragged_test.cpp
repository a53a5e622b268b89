// Ragged batches, padded and packed: each sequence gives what it gives alone.
#include "support/catalogue.hpp"
#include "support/probes.hpp"
#include "support/training.hpp"

namespace test::ragged_test {

// A mix of prefill, decoding, and sequences without queries or without keys.
const std::vector<Index> query_counts{70, 1, 0, 13, 3, 2}, key_counts{70, 130, 9, 20, 0, 5};
constexpr Index sequences = 6;

// Where each sequence lies in a tensor.
struct Layout {
  bool packed;
  std::vector<std::int64_t> lengths, offsets{0};

  Layout(bool is_packed, const std::vector<Index>& counts)
      : packed(is_packed), lengths(counts.begin(), counts.end()) {
    for (const Index count : counts) offsets.push_back(offsets.back() + count);
  }

  Index batch() const { return packed ? 1 : sequences; }
  Index tokens() const { return packed ? offsets.back() : std::ranges::max(lengths) + 1; }
  Index row(Index s) const { return packed ? 0 : s; }
  Index first(Index s) const { return packed ? offsets[s] : 0; }
  pe::Sequences option() const {
    return packed ? pe::Sequences::packed(offsets) : pe::Sequences::padded(lengths);
  }
  Tensor<float> part(const Tensor<float>& x, Index s) const {
    return x.part({1, x.shape.heads, lengths[s], x.shape.dim}, row(s), 0, first(s));
  }
  void fill_padding(Tensor<float>& x, double value) const {
    for_each_row(x.shape, [&](Index b, Index h, Index t) {
      if (!packed && t >= lengths[b]) x.set(b, h, t, {value});
    });
  }
  bool has_padding_of(const Tensor<float>& x, double value) const {
    Tensor<float> filled = x;
    fill_padding(filled, value);
    return close(x, filled, 0);
  }
};

// Whether queries are packed, and whether keys are.
class Ragged : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  const Layout queries{std::get<0>(GetParam()), query_counts};
  const Layout keys{std::get<1>(GetParam()), key_counts};
  Problem<float> all{{.batch = queries.batch(), .queries = queries.tokens(), .keys = 40}};
  std::vector<Position> ids = wandering_ids(keys.batch(), keys.tokens(), all.random);
  std::vector<std::uint8_t> visible;
  pe::AttentionOptions options{.mask = pe::Mask::causal(),
                               .query_sequences = queries.option(),
                               .key_sequences = keys.option()};

  Ragged() {
    all.k = random_tensor<float>({keys.batch(), 2, keys.tokens(), 16}, all.random);
    all.v = random_tensor<float>(all.k.shape, all.random);
    queries.fill_padding(all.q, not_a_number);
    keys.fill_padding(all.k, not_a_number);
    keys.fill_padding(all.v, not_a_number);
  }

  Problem<float> alone(Index s) const {
    Problem<float> one({.queries = query_counts[s], .keys = key_counts[s], .causal = true});
    one.q = queries.part(all.q, s);
    one.k = keys.part(all.k, s);
    one.v = keys.part(all.v, s);
    const Index first = keys.row(s) * keys.tokens() + keys.first(s);
    for (Index key = first; !visible.empty() && key < first + key_counts[s]; ++key) {
      one.call.padding.push_back(visible[key]);
      one.call.key_ids.push_back(ids[key]);
    }
    return one;
  }

  void expect_each_sequence_as_alone() {
    for (const Entry<float>& entry : catalogue<float>(all.call)) {
      SCOPED_TRACE(entry.name);
      const Result<float> result = all.fused(entry.encoding, options);
      const Tensor<float> sums({queries.batch(), 4, queries.tokens(), 1}, result.sums());
      const auto d = backward(all, entry.encoding, all.q, options);
      EXPECT_TRUE(queries.has_padding_of(result.out, 0) && queries.has_padding_of(sums, -infinity));
      EXPECT_TRUE(queries.has_padding_of(d.q, 0) && keys.has_padding_of(d.k, 0) &&
                  keys.has_padding_of(d.v, 0));
      for (Index s = 0; s < sequences; ++s) {
        SCOPED_TRACE(s);
        const Problem<float> one = alone(s);
        const Result<float> expected = one.fused(entry.encoding);
        EXPECT_TRUE(close(queries.part(result.out, s), expected.out));
        EXPECT_TRUE(close(queries.part(sums, s), expected.sums()));
        const auto expected_d = backward(one, entry.encoding, one.q);
        EXPECT_TRUE(close(queries.part(d.q, s), expected_d.q));
        EXPECT_TRUE(close(keys.part(d.k, s), expected_d.k));
        EXPECT_TRUE(close(keys.part(d.v, s), expected_d.v));
      }
    }
  }
};

TEST_P(Ragged, PositionsRestartInEachSequence) { expect_each_sequence_as_alone(); }

TEST_P(Ragged, IdsAndMasksKeepTheTensorsLayout) {
  while (visible.size() < ids.size()) visible.push_back(!all.random.one_in(5));
  options.key_positions = pe::Positions::ids(ids, {.batch = keys.batch()});
  options.mask = options.mask & pe::Mask::padding(visible);
  expect_each_sequence_as_alone();
}

INSTANTIATE_TEST_SUITE_P(Layouts, Ragged, testing::Combine(testing::Bool(), testing::Bool()));

TEST(PackedInput, QueryIdsAndABooleanMaskCoverTheWholeRow) {
  const std::vector<std::int32_t> offsets{0, 20, 23};
  Problem<float> problem({.queries = 23, .keys = 23});
  add_ids(problem.call, problem.random);
  add_boolean_mask(problem.call, problem.random);
  pe::AttentionOptions options = problem.call.options();
  options.query_sequences = options.key_sequences = pe::Sequences::packed(offsets);
  const Result<float> packed = problem.fused(pe::Alibi<float>(4), options);
  for (std::size_t i = 0; i < problem.call.allowed.size(); ++i)
    if ((i % 23 < 20) != (i / 23 % 23 < 20)) problem.call.allowed[i] = false;
  EXPECT_TRUE(close(packed, problem.expected(formula::alibi(4))));
}

TEST(PackedInput, ASpareTailIsPadding) {
  Problem<float> problem(
      {.heads = 1, .key_heads = 1, .queries = 4, .keys = 4, .dim = 1, .value_dim = 1});
  problem.q.data = problem.k.data = {0, 0, 0, float(not_a_number)};
  problem.v.data = {1, 2, 3, 9};
  std::vector<std::int32_t> offsets{0, 2, 3};
  const auto options = [&] {
    const pe::Sequences packed = pe::Sequences::packed(offsets);
    return pe::AttentionOptions{
        .mask = pe::Mask::causal(), .query_sequences = packed, .key_sequences = packed};
  };
  const Tensor<float> ones(problem.q.shape, 1);
  const Result<float> result = problem.fused(pe::NoEncoding{}, options());
  EXPECT_TRUE(close(result.out, {1, 1.5, 3, 0}));
  EXPECT_TRUE(close(result.sums(), {0, std::log(2), 0, -infinity}, 1e-6));
  EXPECT_TRUE(close(backward(problem, pe::NoEncoding{}, ones, options()).all(),
                    {0, 0, 0, 0, 0, 0, 0, 0, 1.5, 0.5, 1, 0}, 1e-6));

  offsets = {0};
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}, options()).out, Vector(4)));
  EXPECT_TRUE(close(backward(problem, pe::NoEncoding{}, ones, options()).all(), Vector(12), 0));
}

TEST(RaggedInput, RefusesSequencesThatDoNotFit) {
  const Problem<float> problem({.queries = 5, .keys = 5});
  const auto with_keys = [&](const pe::Sequences& keys) {
    return problem.fused(pe::NoEncoding{}, {.key_sequences = keys});
  };
  using List = std::vector<std::int32_t>;
  using Case = std::pair<List, const char*>;
  for (const Case& bad : {Case{{6}, "a length of 6"}, Case{{-1}, "a length of -1"},
                          Case{{2, 3}, "2 lengths for a batch of 1"}, Case{{}, "0 lengths"}})
    EXPECT_REFUSED(bad.second, with_keys(pe::Sequences::padded(bad.first)));
  const char* must_rise = "must rise from 0 to at most the token count";
  for (const Case& bad :
       {Case{{0, 6}, must_rise}, Case{{1, 5}, must_rise}, Case{{0, 6, 5}, must_rise},
        Case{{}, must_rise}, Case{{0, 2, 5}, "but the keys have 2"}})
    EXPECT_REFUSED(bad.second, with_keys(pe::Sequences::packed(bad.first)));
}

}  // namespace test::ragged_test
