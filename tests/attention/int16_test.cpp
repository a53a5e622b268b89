// Prefill's products in 16-bit integers.
#include "support/catalogue.hpp"
#include "support/instruction_sets.hpp"
#include "support/problem.hpp"
#include "support/threads.hpp"

namespace test::int16_test {

// What rounding the inputs to half would cost: 2^-11 / sqrt(3) of each number, in three tensors.
constexpr double as_half = 3e-4;

template <class T, class Encoding = pe::NoEncoding>
Result<T> in_int16(const Problem<T>& problem, const Encoding& encoding = {}, Index threads = 1) {
  pe::AttentionOptions options = problem.call.options();
  options.products = pe::Products::int16();
  options.executor = on_threads(threads);
  return problem.fused(encoding, options);
}

double error_of(const Problem<float>& problem) {
  return relative_error(in_int16(problem).out, problem.expected(formula::none).out);
}

const Call plain{
    .heads = 2, .key_heads = 1, .queries = 70, .keys = 231, .dim = 33, .value_dim = 19};

TEST(Int16, EveryEncodingAndMaskIsAsAccurateAsHalf) {
  const std::vector<Variant> calls = variants(plain);
  const auto entries = catalogue<float>(plain);
  for (std::size_t i = 0; i < entries.size() + calls.size(); ++i) {
    const Entry<float>& entry = entries[i % entries.size()];
    const Problem<float> problem(calls[i % calls.size()].call);
    const Result<float> result = in_int16(problem, entry.encoding);
    const Result<double> expected = problem.expected(entry.formula);
    SCOPED_TRACE(entry.name + ", " + calls[i % calls.size()].name);
    EXPECT_LT(relative_error(result.out, expected.out), as_half);
    EXPECT_TRUE(close(result, expected, tolerance<Eigen::half>));
    EXPECT_TRUE(same_bits(in_int16(problem, entry.encoding, 3).out, result.out));
  }
}

TEST(Int16, ItIsTheDefaultOnlyWhereAllIsBfloat16) {
  pe::AttentionOptions in_floats = plain.options();
  in_floats.products = pe::Products::floats();
  const Problem<Eigen::bfloat16> narrow(plain);
  EXPECT_EQ(narrow.fused(pe::NoEncoding{}).sums(), in_int16(narrow).sums());
  const Problem<Eigen::half> half(plain);
  EXPECT_EQ(half.fused(pe::NoEncoding{}).sums(), half.fused(pe::NoEncoding{}, in_floats).sums());
  // AVX-512 has the products only with VNNI.
  if (pe::active_instruction_set() == "AVX-512") return;
  const bool has_products = pe::active_instruction_set() == "AVX2" || may_use_dot_products();
  EXPECT_EQ(narrow.fused(pe::NoEncoding{}, in_floats).sums() != in_int16(narrow).sums(),
            has_products);
}

// Parallel queries and keys, and equal weights on equal values, make the largest sums.
TEST(Int16, NoSumOverflows) {
  for (const Index dim : {1, 2, 3, 128, 1031}) {
    Problem<float> problem({.heads = 1, .key_heads = 1, .queries = 64, .keys = 200, .dim = dim});
    problem.q = Tensor<float>(problem.q.shape, 0.3);
    problem.k = Tensor<float>(problem.k.shape, -0.7);
    problem.v = Tensor<float>(problem.v.shape, Vector{3, -3});
    // Equal channels all round the same way, by up to half of a unit of their norm / 45000.
    const double root = std::sqrt(double(dim)), score = 0.21 * root;
    const double allowed = 1e-4 + score * std::max(root / 45000, 1 / 32000.0);
    EXPECT_TRUE(close(in_int16(problem), problem.expected(formula::none), allowed)) << dim;
  }
}

TEST(Int16, WhatItWouldSpoilStaysInFloat) {
  const auto changed = [](auto change) {
    Problem<float> problem(plain);
    for (Tensor<float>* x : {&problem.q, &problem.k, &problem.v})
      for_each_row(x->shape, [&](Index b, Index h, Index t) {
        change(x == &problem.q ? 'q' : x == &problem.k ? 'k' : 'v', t, x->row(b, h, t));
      });
    return problem;
  };
  EXPECT_LT(error_of(changed([](char of, Index, float* row) { row[5] += of == 'k' ? 512 : 0; })),
            as_half);
  EXPECT_LT(error_of(changed([](char of, Index t, float* row) {
              row[5] *= of == 'q' ? 0x1p-14F : of == 'k' && t % 3 == 0 ? 0x1p14F : 1;
            })),
            as_half);
  for (const float size : {0x1p-100F, 0x1p100F}) {
    EXPECT_LT(error_of(changed([&](char of, Index, float* row) {
                for (Index c = 0; c < (of == 'v' ? 19 : 33); ++c)
                  row[c] *= of == 'k' ? 1 / size : size;
              })),
              as_half);
  }

  // The other channels are compared without the large one.
  const Problem<float> uneven = changed(
      [](char of, Index t, float* row) { row[0] += of == 'v' && t % 2 == 0 ? 0x1p14F : 0; });
  EXPECT_TRUE(close(in_int16(uneven), uneven.expected(formula::none), 1e-3));
}

TEST(Int16, AHiddenKeyChangesNoBit) {
  for (const Variant& variant : variants(plain)) {
    Problem<float> problem(variant.call);
    const Tensor<float> clean = in_int16(problem).out.tokens(34, 1);
    for (const double junk : {0.0, 1e4, 1e30, infinity, not_a_number}) {
      for_each_row(plain.k_shape(), [&](Index b, Index h, Index key) {
        if (variant.call.sees(b, 0, 34, key) || variant.call.sees(b, 1, 34, key)) return;
        problem.k.set(b, h, key, {junk});
        problem.v.set(b, h, key, {junk, 1});
      });
      EXPECT_EQ(in_int16(problem).out.tokens(34, 1).data, clean.data)
          << variant.name << ", " << junk;
    }
  }
}

TEST(Int16, JunkThatIsSeenShows) {
  for (Tensor<float> Problem<float>::*tensor :
       {&Problem<float>::q, &Problem<float>::k, &Problem<float>::v}) {
    Problem<float> problem(plain);
    (problem.*tensor).row(0, 0, 7)[0] = float(not_a_number);
    EXPECT_TRUE(std::isnan(in_int16(problem).out.row(0, 0, 7)[0]));
  }
}

}  // namespace test::int16_test
