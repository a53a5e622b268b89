// KvCache: decoding, storage types, truncation and errors.
#include "support/catalogue.hpp"
#include "support/probes.hpp"

namespace test::cache_test {

using Rope = pe::Rope<float>;
constexpr pe::Pairing halves = pe::Pairing::halves;

// Feeds a causal problem through the cache in chunks of these sizes.
template <class T, class S>
Tensor<S> decode(pe::KvCache<T>& cache, const Problem<S>& problem,
                 const pe::AnyEncoding<S>& encoding, const std::vector<Index>& chunks) {
  Tensor<S> out(problem.call.out_shape(), not_a_number);
  for (const Index count : chunks) {
    const Index first = cache.size();
    cache.append(problem.k.view().tokens(first, count), problem.v.view().tokens(first, count),
                 encoding);
    pe::attention(problem.q.view().tokens(first, count), cache, out.view().tokens(first, count),
                  encoding, {.mask = pe::Mask::causal()});
  }
  return out;
}

template <class T>
void expect_decoding_equals_one_pass(pe::KeyStorage keys, double allowed) {
  using S = ComputeOf<T>;
  const Problem<S> problem({.batch = 2, .queries = 90, .keys = 90, .value_dim = 7, .causal = true});
  for (const Entry<S>& entry : catalogue<S>(problem.call)) {
    pe::KvCache<T> cache({2, 2, 100, 16}, {.value_dim = 7, .keys = keys});
    EXPECT_TRUE(close(decode(cache, problem, entry.encoding, {1, 65, 1, 0, 1, 3, 18, 1}),
                      problem.fused(entry.encoding).out, allowed))
        << entry.name;
  }
}

TEST(KvCache, DecodingEqualsOnePass) {
  expect_decoding_equals_one_pass<float>({}, tolerance<float>);
  expect_decoding_equals_one_pass<double>({}, tolerance<double>);
}

// The inputs are exact in 16 bits, so only an encoded key is rounded.
TEST(KvCache, NarrowTypesCostOnlyTheRoundingOfKeys) {
  expect_decoding_equals_one_pass<Eigen::half>(pe::KeyStorage::raw, tolerance<float>);
  expect_decoding_equals_one_pass<Eigen::bfloat16>(pe::KeyStorage::raw, tolerance<float>);
  expect_decoding_equals_one_pass<Eigen::half>({}, 4 * tolerance<Eigen::half>);
  expect_decoding_equals_one_pass<Eigen::bfloat16>({}, 4 * tolerance<Eigen::bfloat16>);
}

class Cache : public testing::Test {
 protected:
  Problem<float> problem{{.queries = 1, .keys = 10}};
  const Rope rope{16, halves};
  const Formula rope_formula = formula::rope({formula::frequencies(16)});
  pe::KvCache<float> cache{{.heads = 2, .tokens = 12, .dim = 16}};

  template <class Encoding>
  void append(const Encoding& encoding, Index first, Index count, const pe::Positions& at = {}) {
    cache.append(problem.k.view().tokens(first, count), problem.v.view().tokens(first, count),
                 encoding, at);
  }
  template <class Encoding>
  Tensor<float> attend(const Encoding& encoding, const pe::AttentionOptions& options = {}) {
    Tensor<float> out(problem.call.out_shape(), not_a_number);
    pe::attention(problem.q.view(), cache, out.view(), encoding, options);
    return out;
  }
};

TEST_F(Cache, WhenEmptyGivesZeros) { EXPECT_TRUE(close(attend(rope), Vector(64), 0)); }

TEST_F(Cache, PositionsCountOnFromTheLastOnesGiven) {
  const std::vector<Position> ids{50, 7, 8};
  append(rope, 0, 2, pe::Positions::starting_at(100));
  append(rope, 2, 2);
  append(rope, 4, 3, pe::Positions::ids(ids));
  append(rope, 7, 3);
  problem.call.key_ids = {100, 101, 102, 103, 50, 7, 8, 9, 10, 11};
  EXPECT_TRUE(close(attend(rope), problem.expected(rope_formula).out));
}

TEST_F(Cache, TruncationForgetsTokensAndTheirPositions) {
  append(rope, 0, 6);
  append(rope, 0, 5, pe::Positions::starting_at(900));
  cache.truncate(6);
  EXPECT_EQ(cache.size(), 6);
  append(rope, 6, 4);
  EXPECT_TRUE(close(attend(rope), problem.expected(rope_formula).out));
  EXPECT_REFUSED("the length is 11", cache.truncate(11));
  EXPECT_REFUSED("the length is -1", cache.truncate(-1));

  cache.truncate(0);
  append(pe::NoEncoding{}, 0, 10);
  EXPECT_TRUE(close(attend(pe::NoEncoding{}), problem.expected(formula::none).out));
}

TEST_F(Cache, AnErrorLeavesItAsItWas) {
  append(rope, 0, 8);
  const Tensor<float> before = attend(rope), narrow({1, 2, 1, 8}), one({1, 2, 1, 16});
  const std::vector<Position> ids{3, pe::max_position + 1};
  EXPECT_REFUSED("it holds 8 of 12", append(rope, 0, 5));
  EXPECT_REFUSED("position", append(rope, 0, 2, pe::Positions::ids(ids)));
  EXPECT_REFUSED("ids", append(rope, 0, 1, pe::Positions::ids(ids)));
  EXPECT_REFUSED("encoding", append(Rope(16, halves, {.base = 500}), 0, 1));
  EXPECT_REFUSED("dim", cache.append(one.view(), narrow.view(), rope));
  EXPECT_REFUSED("dim", cache.append(narrow.view(), one.view(), rope));
  EXPECT_REFUSED("key_positions", attend(rope, {.key_positions = pe::Positions::starting_at(0)}));
  EXPECT_EQ(cache.size(), 8);
  EXPECT_TRUE(same_bits(attend(rope), before));
  append(rope, 8, 2);
  EXPECT_TRUE(close(attend(rope), problem.expected(rope_formula).out));
}

TEST_F(Cache, RefusesAnyOtherTransformOfKeys) {
  const auto louder = [](Index width, double base) {
    return pe::Frequencies{.values = pe::plain_frequencies(width, base).values, .amplitude = 2};
  };
  const std::vector<pe::AnyEncoding<float>> different{
      pe::NoEncoding{},
      Rope(8, halves),
      Rope(8, pe::Pairing::adjacent),
      Rope(8, halves, {.base = 10001}),
      Rope(8, halves, {.scaling = louder}),
      Rope(8, halves, {.placement = pe::RopePlacement::end}),
      pe::Compose(Rope(8, halves), Rope(8, halves))};
  for (const auto& stored : different) {
    cache.truncate(0);
    append(stored, 0, 10);
    for (const auto& other : different) {
      if (&other == &stored || &stored == &different.front()) continue;
      EXPECT_REFUSED("encoding", attend(other))
          << &stored - different.data() << " read as " << &other - different.data();
    }
  }
}

TEST_F(Cache, AcceptsTheSameTransformInAnotherEncoding) {
  append(rope, 0, 10);
  EXPECT_TRUE(close(attend(pe::Compose(pe::Alibi<float>(4), Rope(16, halves))),
                    problem.expected(formula::both(rope_formula, formula::alibi(4))).out));
  EXPECT_REFUSED("encoding", attend(pe::ReRope<float>(rope, 3)));
}

TEST_F(Cache, AScalingThatDependsOnLengthNeverMeetsAStaleKey) {
  const auto at_length = [](double length) {
    return Rope(16, halves, {.scaling = [=](Index width, double base) {
                  return pe::Frequencies{.values = formula::frequencies(width, base * length),
                                         .depends_on_length = true};
                }});
  };
  for (Index t = 0; t < 10; ++t) append(at_length(double(t + 1)), t, 1);
  EXPECT_TRUE(close(attend(at_length(10)),
                    problem.expected(formula::rope({formula::frequencies(16, 1e5)})).out));
}

TEST_F(Cache, CapacityDoesNotChangeTheResult) {
  append(rope, 0, 10);
  const Tensor<float> small = attend(rope);
  cache = pe::KvCache<float>({.heads = 2, .tokens = 131072, .dim = 16});
  append(rope, 0, 10);
  EXPECT_TRUE(same_bits(attend(rope), small));
}

TEST_F(Cache, KeepsEveryAxisOfEachSequence) {
  problem = Problem<float>({.batch = 2, .queries = 2, .keys = 10, .axes = 3});
  problem.call.key_ids = wandering_ids(6, 10, problem.random);
  const Rope mrope(16, halves, {.axes = pe::RopeAxes::sectioned({2, 3, 3})});
  const Formula expected =
      formula::rope({formula::frequencies(16), false, 0, 1, {0, 0, 1, 1, 1, 2, 2, 2}});
  for (const pe::KeyStorage keys : {pe::KeyStorage{}, pe::KeyStorage::raw}) {
    cache = pe::KvCache<float>({2, 2, 12, 16}, {.keys = keys});
    append(mrope, 0, 10, problem.call.options().key_positions);
    EXPECT_TRUE(close(attend(mrope), problem.expected(expected).out));
  }
}

TEST_F(Cache, TextAfterAnImageCountsOnFromItsLargestAxis) {
  const Rope mrope(16, halves, {.axes = pe::RopeAxes::sectioned({2, 3, 3})});
  const std::vector<Position> image{2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 2, 3, 4, 2, 3, 4};
  append(mrope, 0, 2);
  append(mrope, 2, 6, pe::Positions::ids(image, {.axes = 3}));
  append(mrope, 8, 2);
  problem.call.axes = 3;
  problem.call.key_ids = {0, 1, 2, 2, 2, 2, 2, 2, 5, 6,  // time
                          0, 1, 2, 2, 2, 3, 3, 3, 5, 6,  // height
                          0, 1, 2, 3, 4, 2, 3, 4, 5, 6};
  const formula::Rotation rotation{formula::frequencies(16), false, 0, 1, {0, 0, 1, 1, 1, 2, 2, 2}};
  EXPECT_TRUE(close(attend(mrope), problem.expected(formula::rope(rotation)).out));
}

TEST_F(Cache, RefusesOtherAxesAndAnotherFirstPart) {
  append(Rope(16, halves, {.axes = pe::RopeAxes::sectioned({4, 2, 2})}), 0, 1);
  EXPECT_REFUSED("encoding",
                 attend(Rope(16, halves, {.axes = pe::RopeAxes::interleaved({4, 2, 2})})));
  cache.clear();
  append(pe::Compose(Rope(4, halves), rope), 0, 1);
  EXPECT_REFUSED("encoding", attend(pe::Compose(Rope(8, halves), rope)));
}

struct KeysTimesHead {
  static constexpr pe::Stage stages = pe::Stage::keys;
  std::optional<pe::Fingerprint> key_fingerprint() const { return pe::Fingerprint("times head"); }
  void encode_keys(pe::TokenTile<float>& tile) const {
    for (Index head = 0; head < tile.heads(); ++head)
      for (Index token = 0; token < tile.tokens(); ++token)
        tile.row(head, token) *= float(tile.first_head() + head);
  }
};

TEST(KvCache, ASliceOfHeadsKeepsTheModelsNumbers) {
  const Problem<float> whole({.queries = 1, .keys = 10});
  pe::KvCache<float> cache({1, 1, 10, 16}, {.first_kv_head = 1});
  cache.append(whole.k.view().heads(1, 1), whole.v.view().heads(1, 1), KeysTimesHead{});
  Tensor<float> out({1, 2, 1, 16});
  pe::attention(whole.q.view().heads(2, 2), cache, out.view(), KeysTimesHead{}, {.first_head = 2});
  const auto expected = whole.expected([](Meeting& m) { m.scale = double(m.key_head) / 4; });
  EXPECT_TRUE(close(out, expected.out.part(out.shape, 0, 2, 0)));
}

TEST(KvCache, RefusesASizeThatOverflows) {
  EXPECT_REFUSED("overflow", pe::KvCache<float>({1, 1 << 30, Index{1} << 40, 16}));
  EXPECT_REFUSED("negative", pe::KvCache<float>({1, 2, -4, 16}));
}

TEST(KvCache, TheCacheKnowsItsNextPosition) {
  const Tensor<float> kv({1, 1, 5, 2});
  pe::KvCache<float> cache({1, 1, 3, 2}, {.rolling = pe::Rolling{}});
  EXPECT_EQ(cache.next_position(), 0);
  cache.append(kv.view(), kv.view(), pe::NoEncoding{}, pe::Positions::starting_at(100));
  EXPECT_EQ(cache.next_position(), 105);
  EXPECT_EQ(cache.shape(), (pe::Shape{1, 1, 3, 2}));
}

}  // namespace test::cache_test
