// The far ends of what is allowed: positions, offsets in memory, and the length of a cache.
#ifndef _WIN32
#include <sys/mman.h>
#endif

#include "support/catalogue.hpp"
#include "support/problem.hpp"

namespace test::range_limits_test {

TEST(RangeLimits, QueriesAndKeysAtOppositeEndsOfTheRange) {
  const Position low = -pe::max_position, high = pe::max_position - 69;
  for (const auto& [query_start, key_start] : {std::pair{high, low}, {low, high}, {high, high}}) {
    for (const Index queries : {1, 70}) {
      const Call call{
          .queries = queries, .keys = 70, .key_start = key_start, .query_start = query_start};
      const Problem<double> problem(call);
      // The formulas' own angles and biases of 2^33 are rounded to 1e-6.
      for (const Entry<double>& entry : catalogue<double>(call))
        EXPECT_TRUE(close(problem.fused(entry.encoding), problem.expected(entry.formula), 2e-5))
            << entry.name << ", queries from " << query_start << ", keys from " << key_start;
      for (const Entry<float>& entry : catalogue<float>(call))
        for (const float x : Problem<float>(call).fused(entry.encoding).out.data)
          ASSERT_TRUE(std::isfinite(x)) << entry.name;
    }
  }
}

#ifndef _WIN32

// Address space for 2^33 floats, of which only the pages that are touched take memory.
class SparseFloats {
 public:
  SparseFloats() = default;
  SparseFloats(const SparseFloats&) = delete;
  SparseFloats& operator=(const SparseFloats&) = delete;
  ~SparseFloats() {
    if (mapped()) munmap(memory_, bytes);
  }

  bool mapped() const { return memory_ != MAP_FAILED; }

  pe::View<float> place(const Tensor<float>& source, const pe::Strides& strides) const {
    const pe::View<float> view(static_cast<float*>(memory_), source.shape, strides);
    for_each_row(source.shape, [&](Index b, Index h, Index t) {
      std::copy_n(source.row(b, h, t), source.shape.dim, view.row(b, h, t));
    });
    return view;
  }

 private:
  static constexpr std::size_t bytes = sizeof(float) << 33;
  void* memory_ = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
};

TEST(RangeLimits, OffsetsPastTwoToThe31Elements) {
  const Index far = (Index{1} << 32) + 64;
  const std::array<SparseFloats, 4> memory;
  if (!std::ranges::all_of(memory, &SparseFloats::mapped)) GTEST_SKIP() << "no address space";
  for (const pe::Strides strides :
       {pe::Strides{far, 1024, 16}, {1024, far, 16}, {16, 32, far / 16}}) {
    for (const Index queries : {1, 20}) {
      const Problem<float> problem(
          {.batch = 2, .heads = 2, .queries = queries, .keys = 20, .causal = true});
      const auto q = memory[0].place(problem.q, strides), k = memory[1].place(problem.k, strides);
      const auto v = memory[2].place(problem.v, strides), out = memory[3].place(problem.q, strides);
      for (const Entry<float>& entry : catalogue<float>(problem.call)) {
        pe::attention(q, k, v, out, entry.encoding, problem.call.options());
        const Tensor<double> expected = problem.expected(entry.formula).out;
        for_each_row(out.shape(), [&](Index b, Index h, Index t) {
          ASSERT_TRUE(close(Vector(out.row(b, h, t), out.row(b, h, t) + 16),
                            expected.values(b, h, t), tolerance<float>))
              << entry.name;
        });
      }
    }
  }
}

#endif

TEST(RangeLimits, AMillionCachedTokens) {
  const Index tokens = 1 << 20;
  Problem<float> problem(
      {.heads = 1, .key_heads = 1, .queries = 1, .keys = tokens, .dim = 4, .value_dim = 2});
  for (float& value : problem.v.data) value += 2;  // With a mean of zero, lost terms would cancel.
  const pe::Rope<float> rope(4, pe::Pairing::halves);
  pe::KvCache<float> cache(problem.k.shape, {.value_dim = 2});
  cache.append(problem.k.view(), problem.v.view(), rope);
  Result<float> result(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, result.out.view(), rope,
                {.log_sum_exp = result.log_sum_exp});
  EXPECT_TRUE(close(result, problem.expected(formula::rope({{1, 0.01}}))));
  EXPECT_TRUE(close(problem.fused(pe::Alibi<float>(1)), problem.expected(formula::alibi(1))));
}

}  // namespace test::range_limits_test
