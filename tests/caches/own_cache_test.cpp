// For an engine with its own cache: encoded keys, shifting, pages and merging.
#include "support/catalogue.hpp"
#include "support/probes.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"

namespace test::own_cache_test {

using Rope = pe::Rope<float>;
constexpr pe::Pairing halves = pe::Pairing::halves;

TEST(EncodedKeys, AreNotEncodedAgain) {
  const Rope rope(16, halves);
  for (const Index queries : {1, 70}) {
    const Problem<float> raw({.queries = queries, .keys = 100, .key_start = 40});
    Problem<float> encoded = raw;
    pe::AttentionOptions options = raw.call.options();
    pe::encode_keys(encoded.k.view(), rope, options.key_positions);
    options.keys_encoded = true;
    EXPECT_TRUE(close(encoded.fused(rope, options),
                      raw.expected(formula::rope({formula::frequencies(16)}))));

    Tensor<float> dk = backward(encoded, rope, raw.q, options).k;
    Tensor<float> raw_dk = backward(raw, rope, raw.q).k;
    pe::encode_keys(raw_dk.view(), rope, options.key_positions);
    EXPECT_TRUE(close(dk, raw_dk)) << "the gradient is by the keys as they were given";
  }
}

TEST(ShiftKeys, TurnsTheRotaryWidthAlone) {
  const Rope rope(4, halves);
  Tensor<float> key = encoded_key(rope, {1, 2, 3, 4, 5, 6, 7, 8}, 5);
  pe::shift_keys(key.view(), rope, -3);
  EXPECT_TRUE(close(key, {-3.144039, 1.919605, -0.339143, 4.039197, 5, 6, 7, 8}, six_decimals));
}

TEST(ShiftKeys, DoesNotApplyTheAmplitudeAgain) {
  const Rope yarn(16, halves, {.scaling = pe::scaling::Yarn{.factor = 4, .trained_length = 64}});
  const Problem<float> problem({.batch = 2, .keys = 70});
  Tensor<float> shifted = problem.k, fresh = problem.k;
  pe::encode_keys(shifted.view(), yarn, pe::Positions::starting_at(500));
  pe::shift_keys(shifted.view(), pe::Compose(yarn, pe::Alibi<float>(4)), -450);
  pe::encode_keys(fresh.view(), yarn, pe::Positions::starting_at(50));
  EXPECT_TRUE(close(shifted, fresh, 1e-6));
  const Vector raw = problem.k.values();
  EXPECT_NEAR(std::sqrt(dot(shifted.values(), shifted.values()) / dot(raw, raw)), 1.138629, 1e-6);
}

TEST(ShiftKeys, MovesEveryAxis) {
  const Rope rope = pe::axial_rope<float>(8, halves);
  const std::vector<Position> from{1, 7}, to{4, 10};
  Tensor<float> shifted = token({1, 2, 3, 4, 5, 6, 7, 8}), fresh = shifted;
  pe::encode_keys(shifted.view(), rope, pe::Positions::ids(from, {.axes = 2}));
  pe::shift_keys(shifted.view(), rope, 3);
  pe::encode_keys(fresh.view(), rope, pe::Positions::ids(to, {.axes = 2}));
  EXPECT_TRUE(close(shifted, fresh));
}

TEST(ShiftKeys, RefusesWhatItCannotMove) {
  const Rope rope(4, halves);
  Tensor<float> key = token({1, 2, 3, 4});
  EXPECT_REFUSED("regions", pe::shift_keys(key.view(), pe::ReRope<float>(rope, 4), 1));
  EXPECT_REFUSED("move", pe::shift_keys(key.view(), pe::XPos<float>(4), 1));
  EXPECT_REFUSED("move", pe::shift_keys(key.view(), pe::Compose(rope, pe::XPos<float>(4)), 1));
  EXPECT_REFUSED("position", pe::shift_keys(key.view(), rope, pe::max_position + 1));
  pe::shift_keys(key.view(), pe::Alibi<float>(4), 1);
  EXPECT_TRUE(close(key, {1, 2, 3, 4}, 0));
}

// A problem's keys and values in pages, last page first. All else in the pools is NaN.
struct Paged {
  Tensor<float> k, v;
  std::vector<std::int32_t> table, lengths;
  Index width = k.shape.batch / 2;

  Paged(const Problem<float>& problem, Index page_size)
      : k({2 * (problem.call.keys / page_size + 2), 2, page_size, 16}, not_a_number), v(k) {
    const Index pages = k.shape.batch;
    table.assign(pages, -1);
    lengths.assign(2, std::int32_t(problem.call.keys));
    for_each_row(problem.k.shape, [&](Index b, Index h, Index t) {
      const Index page = pages - 1 - (2 * (t / page_size) + b);
      table[b * pages / 2 + t / page_size] = std::int32_t(page);
      k.set(page, h, t % page_size, problem.k.values(b, h, t));
      v.set(page, h, t % page_size, problem.v.values(b, h, t));
    });
  }

  Tensor<float> attend(const Tensor<float>& q, const pe::AnyEncoding<float>& encoding) const {
    Tensor<float> out(q.shape);
    pe::attention(q.view(), k.view(), v.view(), out.view(), encoding,
                  {.mask = pe::Mask::causal(),
                   .key_sequences = pe::Sequences::padded(lengths),
                   .pages = table,
                   .pages_per_sequence = width});
    return out;
  }
};

TEST(Pages, EqualContiguousKeys) {
  for (const auto& [queries, keys] : {std::pair{2, 1100}, {66, 150}}) {
    const Problem<float> problem({.batch = 2, .queries = queries, .keys = keys, .causal = true});
    for (const Entry<float>& entry : catalogue<float>(problem.call)) {
      const Tensor<float> expected = problem.fused(entry.encoding).out;
      for (const Index page_size : {1, 7, 16, 256})
        EXPECT_TRUE(close(Paged(problem, page_size).attend(problem.q, entry.encoding), expected))
            << entry.name << ", " << queries << " queries, pages of " << page_size;
    }
  }
}

TEST(Pages, RefuseATableThatLeavesThePool) {
  const Problem<float> problem({.batch = 2, .queries = 1, .keys = 10});
  Paged paged(problem, 4);
  paged.lengths[1] = 13;
  EXPECT_REFUSED("page -1", paged.attend(problem.q, {}));
  paged.table[7] = 8;
  EXPECT_REFUSED("page 8", paged.attend(problem.q, {}));
  paged.lengths[1] = 17;
  EXPECT_REFUSED("has a length of 17", paged.attend(problem.q, {}));
  paged.table.pop_back();
  EXPECT_REFUSED("pages has 7 entries", paged.attend(problem.q, {}));
}

Result<float> attend_shard(const Problem<float>& whole, const pe::AnyEncoding<float>& encoding,
                           Index first, Index count) {
  Problem<float> shard = whole;
  shard.k = whole.k.tokens(first, count);
  shard.v = whole.v.tokens(first, count);
  shard.call.key_start = first;
  shard.call.diagonal = whole.call.own_key(0) - first;
  if (first != 0) shard.call.sinks.clear();
  return shard.fused(encoding);
}

TEST(Merge, ShardsOfKeysEqualTheWhole) {
  for (const auto& [queries, sinks] : {std::pair{2, false}, {2, true}, {90, false}, {90, true}}) {
    Problem<float> whole({.batch = 2, .queries = queries, .keys = 100, .sliding = 60});
    if (sinks) add_sinks(whole.call, whole.random);
    for (const Entry<float>& entry : catalogue<float>(whole.call)) {
      Result<float> all = attend_shard(whole, entry.encoding, 99, 1);
      for (const auto& [first, count] : {std::pair{70, 29}, {0, 30}, {30, 0}, {30, 40}}) {
        const Result<float> part = attend_shard(whole, entry.encoding, first, count);
        pe::merge(all.out.view(), all.log_sum_exp, part.out.view(), part.log_sum_exp);
      }
      EXPECT_TRUE(close(all, whole.fused(entry.encoding))) << entry.name << ", " << whole.call;
    }
  }
}

TEST(Merge, WeighsByTheLogSumExpHoweverLarge) {
  const pe::Shape shape{.tokens = 4, .dim = 1};
  Tensor<double> out(shape, {1, 1, 0, 0});
  const Tensor<double> other(shape, {5, 5, 5, 0});
  Vector sums{1e4, 1e4, -infinity, -infinity};
  const Vector other_sums{1e4 + std::log(3), -1e4, -1e4, -infinity};
  pe::merge(out.view(), sums, other.view(), other_sums);
  EXPECT_TRUE(close(out, {4, 1, 5, 0}));
  EXPECT_TRUE(close(sums, {1e4 + std::log(4), 1e4, -1e4, -infinity}, 1e-14));

  EXPECT_REFUSED("shape", pe::merge(out.view(), sums, other.view().tokens(0, 3), other_sums));
  EXPECT_REFUSED("log-sum-exp",
                 pe::merge(out.view(), std::span(sums).first(3), other.view(), sums));
  EXPECT_REFUSED("overlap", pe::merge(out.view(), sums, out.view(), other_sums));
}

// Pages of two tokens, which hold 3 and 4, 5 and 6, and 7 and 8.
Tensor<float> paged_means(Index sequences, const std::vector<std::int32_t>& table,
                          pe::AttentionOptions options) {
  const Tensor<float> zeros({3, 1, 2, 1}), values({3, 1, 2, 1}, {3, 4, 5, 6, 7, 8});
  Tensor<float> out({sequences, 1, 1, 1});
  options.pages = table;
  if (!options.pages_per_sequence) options.pages_per_sequence = std::ssize(table);
  pe::attention(Tensor<float>(out.shape).view(), zeros.view(), values.view(), out.view(),
                pe::NoEncoding{}, options);
  return out;
}

TEST(BlockTable, AStatedWidthLeavesSpareEntriesAlone) {
  EXPECT_TRUE(close(paged_means(2, {0, 1, 2, 1, 0, 0}, {.pages_per_sequence = 2}), {4.5, 6.5}));
  EXPECT_TRUE(close(paged_means(2, {0, 2, -1}, {.pages_per_sequence = 1}), {3.5, 7.5}));
  EXPECT_REFUSED("pages_per_sequence = 2", paged_means(2, {0, 1, 2}, {.pages_per_sequence = 2}));
  EXPECT_REFUSED("pages_per_sequence = -1", paged_means(2, {0, 1}, {.pages_per_sequence = -1}));
}

TEST(BlockTable, APageThatNoQuerySeesMayHaveBeenFreed) {
  EXPECT_TRUE(close(paged_means(1, {-1, 0, 1}, {.mask = pe::Mask::sliding(3)}), {5}));
  EXPECT_REFUSED("uses page -1", paged_means(1, {-1, 0, 1}, {.mask = pe::Mask::sliding(5)}));
  std::array<bool, 6> visible{true, false, false, false, true, true};
  EXPECT_TRUE(close(paged_means(1, {0, 99, 2}, {.mask = pe::Mask::padding(visible)}), {6}));
  visible[3] = true;
  EXPECT_REFUSED("uses page 99", paged_means(1, {0, 99, 2}, {.mask = pe::Mask::padding(visible)}));
}

}  // namespace test::own_cache_test
