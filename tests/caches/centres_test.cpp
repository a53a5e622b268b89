// Int8 keys that share a large constant, as Qwen's do. Keys without one lose about 1%.
#include <sstream>

#include "support/pools.hpp"
#include "support/problem.hpp"

namespace test::centres_test {

constexpr Index dim = 128;
constexpr double allowed = 0.015;

// A constant of norm 921 over 4 heads, in the pairs that rotate most slowly.
Problem<float> biased(Index keys, Index queries = 1) {
  Problem<float> problem({.heads = 4,
                          .key_heads = 4,
                          .queries = queries,
                          .keys = keys,
                          .dim = dim,
                          .value_dim = 32,
                          .causal = true});
  for (Tensor<float>* x : {&problem.q, &problem.k}) {
    for (float& value : x->data) value *= 0.86F;  // To a variance of 1.
  }
  for_each_row(problem.k.shape, [&](Index b, Index h, Index t) {
    for (const Index c : {60, 61, 62, 63, 124, 125, 126, 127})
      problem.k.row(b, h, t)[c] += (c + h) % 3 == 0 ? -163.0F : 163.0F;
  });
  return problem;
}

pe::Rope<float> rope(double base = 1e6) { return {dim, pe::Pairing::halves, {.base = base}}; }
Formula formula_of(double base = 1e6) { return formula::rope({formula::frequencies(dim, base)}); }

template <class Encoding, class Cache, class... Step>
Tensor<float> attend(const Problem<float>& problem, const Encoding& encoding, const Cache& cache,
                     const Step&... step) {
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, step..., out.view(), encoding,
                {.mask = problem.call.options().mask});
  return out;
}

template <class Encoding>
pe::KvCache<pe::Int8> cache_of(const Problem<float>& problem, const Encoding& encoding) {
  pe::KvCache<pe::Int8> cache(problem.k.shape, {.value_dim = 32});
  cache.append(problem.k.view(), problem.v.view(), encoding, problem.call.options().key_positions);
  return cache;
}

double error_of(const Tensor<float>& out, const Problem<float>& problem,
                const Formula& formula = formula_of()) {
  return relative_error(out, problem.expected(formula).out);
}

TEST(Centres, AConstantCostsNothingAtAnyLengthOrBase) {
  for (const double base : {1e4, 1e6}) {
    for (const auto& [keys, queries] : {std::pair{3, 3}, {20, 12}, {200, 200}, {3000, 4}}) {
      const Problem<float> problem = biased(keys, queries);
      const Tensor<float> out = attend(problem, rope(base), cache_of(problem, rope(base)));
      EXPECT_LT(error_of(out, problem, formula_of(base)), allowed) << keys << " keys, " << base;
    }
  }
}

TEST(Centres, TheyDoNotDependOnAppendsPagesOrFiles) {
  const Problem<float> problem = biased(300);
  std::stringstream whole, stepped, reloaded;
  cache_of(problem, rope()).save(whole);
  auto pool = used_pool<pe::Int8>(problem.k.shape, {.value_dim = 32, .page_size = 5});
  const auto feed = [&](Index id, Index end) {
    for (Index t = pool.contains(id) ? pool.size(id) : 0; t < end; ++t)
      pool.append(only(id, 1), problem.k.view().tokens(t, 1), problem.v.view().tokens(t, 1),
                  rope());
  };
  feed(0, 140);
  pool.fork(0, 1);
  pool.truncate(1, 62);
  pool.save(1, reloaded);
  pool.load(0, reloaded);
  feed(0, 300);
  pool.save(0, stepped);
  EXPECT_TRUE(stepped.str() == whole.str());
  EXPECT_LT(error_of(attend(problem, rope(), pool, only(0, 1)), problem), allowed);
}

TEST(Centres, TheyFollowAGapInPositionsAndPaddingOfZeros) {
  Problem<float> problem = biased(90, 12);
  for (Index t = 0; t < 90; ++t) {
    problem.call.key_ids.push_back(t < 70 ? t : t + 200000);
    problem.call.padding.push_back(t >= 66);
    for (Index h = 0; h < 4 && t < 66; ++h) problem.k.set(0, h, t, {0});
  }
  EXPECT_LT(error_of(attend(problem, rope(), cache_of(problem, rope())), problem), allowed);
}

TEST(Centres, TheyFollowRollingErasingAndAccepting) {
  const Problem<float> stream = biased(700, 8);
  const auto some = [&](const std::vector<Index>& tokens) {
    Problem<float> problem = biased(std::ssize(tokens), 8);
    for_each_row(problem.k.shape, [&](Index b, Index h, Index t) {
      problem.k.set(b, h, t, stream.k.values(b, h, tokens[t]));
      problem.v.set(b, h, t, stream.v.values(b, h, tokens[t]));
    });
    return problem;
  };
  std::vector<Index> held{0, 1};
  for (Index t = 602; t < 700; ++t) held.push_back(t);
  const Problem<float> problem = some(held);
  const auto k = stream.k.view(), v = stream.v.view();

  pe::KvCache<pe::Int8> rolling(problem.k.shape, {.value_dim = 32, .rolling = pe::Rolling{2}});
  for (Index t = 0; t < 700; t += 7) rolling.append(k.tokens(t, 7), v.tokens(t, 7), rope(1e4));
  EXPECT_LT(error_of(attend(problem, rope(1e4), rolling), problem, formula_of(1e4)), allowed);

  // An erased key is rounded twice.
  pe::KvCache<pe::Int8> erased = cache_of(stream, rope(1e4));
  erased.erase(2, 600, rope(1e4));
  EXPECT_LT(error_of(attend(problem, rope(1e4), erased), problem, formula_of(1e4)), 1.42 * allowed);

  auto pool = used_pool<pe::Int8>(stream.k.shape, {.value_dim = 32});
  pool.append(only(0, 7), k.tokens(0, 7), v.tokens(0, 7), rope());
  const std::vector<int> parents{-1, -1, 1};
  pool.append(only(0, 3), k.tokens(7, 3), v.tokens(7, 3), rope(), {.parents = parents});
  pool.accept(0, 2);
  const Problem<float> path = some({0, 1, 2, 3, 4, 5, 6, 8, 9});
  EXPECT_LT(error_of(attend(path, rope(), pool, only(0, 8)), path), allowed);
}

TEST(Centres, RawKeysHaveThemToo) {
  const Problem<float> problem = biased(300, 4);
  const pe::SelfExtend<float> extended(rope(), 64, 4);
  const Formula formula = formula::self_extend({formula::frequencies(dim, 1e6)}, 64, 4);
  EXPECT_LT(error_of(attend(problem, extended, cache_of(problem, extended)), problem, formula),
            allowed);
}

TEST(Centres, KeysThatOnlyVaryInSizeTakeFew) {
  Problem<float> problem({.queries = 1, .keys = 960, .dim = dim, .value_dim = 32});
  std::stringstream even, uneven;
  cache_of(problem, rope()).save(even);
  for_each_row(problem.k.shape, [&](Index b, Index h, Index t) {
    for (Index c = 0; c < dim && t % 3 == 0; ++c) problem.k.row(b, h, t)[c] *= 8;
  });
  cache_of(problem, rope()).save(uneven);
  EXPECT_LT(uneven.str().size(), even.str().size() * 9 / 8);
}

TEST(Centres, AHiddenKeyChangesNoBitOfOrdinaryOnes) {
  Problem<float> problem({.queries = 2, .keys = 200, .dim = dim, .value_dim = 32});
  for (Index t = 0; t < 200; ++t) problem.call.padding.push_back(t % 63 != 0);
  const Tensor<float> clean = attend(problem, rope(), cache_of(problem, rope()));
  for (const double junk : {0.0, 1e4, 1e30, infinity, not_a_number}) {
    for_each_row(problem.k.shape, [&](Index b, Index h, Index t) {
      if (t % 63 == 0) problem.k.set(b, h, t, {junk}), problem.v.set(b, h, t, {junk});
    });
    EXPECT_TRUE(same_bits(attend(problem, rope(), cache_of(problem, rope())), clean)) << junk;
  }
}

}  // namespace test::centres_test
