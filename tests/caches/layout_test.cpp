// A cache's blocks: any widths, rows and pages give the formula on what is stored, in the same
// bits.
#include "support/pools.hpp"
#include "support/problem.hpp"
#include "support/seeds.hpp"

namespace test::layout_test {

template <class T, class S>
void check(const Call& call, Random& random, double allowed) {
  SCOPED_TRACE(testing::Message() << sizeof(T) << " bytes stored, " << sizeof(S) << " computed");
  Problem<S> problem(call);
  const pe::AnyEncoding<S> none(pe::NoEncoding{});
  pe::KvCache<T> cache(call.k_shape(), {call.value_dim});
  cache.append(problem.k.view(), problem.v.view(), none);
  Tensor<S> out(call.out_shape(), not_a_number), paged = out;
  pe::attention(problem.q.view(), cache, out.view(), none, call.options());

  const Index page_size = random.pick({1, 3, 8, 16, 24, 64, 100});
  auto pool = used_pool<T>(call.k_shape(), {.value_dim = call.value_dim, .page_size = page_size});
  for (Index first = 0, count = 0; first < call.keys; first += count) {
    count = std::min(call.keys - first, random.pick({1, 5, 16, 70, 400}));
    pool.append(only(0, count), problem.k.view().tokens(first, count),
                problem.v.view().tokens(first, count), none);
  }
  pe::attention(problem.q.view(), pool, only(0, call.queries), paged.view(), none, call.options());
  if constexpr (std::is_same_v<T, pe::Int8>) {
    EXPECT_TRUE(close(paged, out, allowed)) << "pages of " << page_size;
  } else {
    EXPECT_TRUE(same_bits(paged, out)) << "pages of " << page_size;
  }

  // The test's numbers are exact in every type but Int8, whose step is below 0.05.
  Problem<S> stored = problem;
  pool.read(0, stored.k.view(), stored.v.view());
  const double step = std::is_same_v<T, pe::Int8> ? 0.05 : 0;
  EXPECT_TRUE(close(stored.k, problem.k, step));
  EXPECT_TRUE(close(stored.v, problem.v, step));
  EXPECT_TRUE(close(out, stored.expected(formula::none).out, allowed));
}

TEST(Layout, RandomShapesAndPages) {
  for_each_seed(70, [](std::uint64_t seed) {
    Random random(seed);
    const Index key_heads = random.pick({1, 2}), queries = random.pick({1, 1, 1, 2, 3, 11, 67});
    Call call{.heads = key_heads * (queries > 3 ? 1 : random.between(1, 9)),
              .key_heads = key_heads,
              .queries = queries,
              .keys = queries + random.pick({0, 15, 48, 63, 200, 600}),
              .dim = random.pick({1, 7, 16, 33, 64, 130, queries > 3 ? 8 : 530}),
              .value_dim = random.pick({1, 9, 16, 31, 48, 64, 80, queries > 3 ? 8 : 270}),
              .causal = true,
              .seed = seed};
    if (random.one_in(3)) call.sliding = random.between(1, call.keys);
    SCOPED_TRACE(testing::Message() << call);
    // Int8 rounds queries to 16 bits, where the processor multiplies integers.
    if (seed % 7 < 2) check<pe::Int8, float>(call, random, 1e-4);
    if (seed % 7 == 2) check<Eigen::half, float>(call, random, tolerance<float>);
    if (seed % 7 == 3) check<Eigen::bfloat16, float>(call, random, tolerance<float>);
    if (seed % 7 == 4) check<float, float>(call, random, tolerance<float>);
    if (seed % 7 == 5) check<double, double>(call, random, tolerance<double>);
    if (seed % 7 == 6) check<pe::Int8, double>(call, random, tolerance<double>);
  });
}

}  // namespace test::layout_test
