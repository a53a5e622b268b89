// A quick pass through every kernel in every type, for builds too slow for the whole suite.
#include "support/catalogue.hpp"
#include "support/instruction_sets.hpp"
#include "support/routes.hpp"
#include "support/training.hpp"

namespace test::kernels_test {

template <class T>
void expect_formula(const Call& plain, const std::vector<Entry<ComputeOf<T>>>& entries) {
  // Each encoding meets another mask, so that all of both are met at a fraction of the cost.
  const std::vector<Variant> calls = variants(plain);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Variant& variant = calls[(i + sizeof(T)) % calls.size()];
    const Problem<T> problem(variant.call);
    EXPECT_TRUE(close(problem.fused(entries[i].encoding), problem.expected(entries[i].formula)))
        << entries[i].name << ", " << variant.name << ", " << sizeof(T) << "-byte values";
  }
}

void expect_formula_in_every_type(const Call& call) {
  const auto entries = catalogue<float>(call);
  expect_formula<float>(call, entries);
  expect_formula<Eigen::half>(call, {entries.begin(), entries.begin() + 8});
  expect_formula<Eigen::bfloat16>(call, {entries.begin(), entries.begin() + 8});
  expect_formula<double>(call, catalogue<double>(call));
}

TEST(Kernels, RunOnTheBestInstructionsAllowed) {
  EXPECT_EQ(pe::active_instruction_set(), best_instructions(instruction_cap()));
}

TEST(Kernels, Prefill) {
  expect_formula_in_every_type(
      {.heads = 1, .key_heads = 1, .queries = 67, .keys = 133, .dim = 18, .value_dim = 7});
}

TEST(Kernels, Decoding) {
  expect_formula_in_every_type({.heads = 6, .queries = 2, .keys = 37, .dim = 35, .value_dim = 83});
  expect_formula_in_every_type({.heads = 2, .key_heads = 1, .queries = 1, .keys = 2100, .dim = 32});
  expect_formula_in_every_type(
      {.heads = 3, .key_heads = 1, .queries = 3, .keys = 35, .dim = 134, .value_dim = 67});
}

// The encodings and masks take turns, so that each route meets several of both.
template <class T>
void expect_formula_by_every_route(const Call& plain, std::size_t step) {
  const std::vector<Variant> calls = variants(plain);
  const auto entries = catalogue<ComputeOf<T>>(plain);
  for (std::size_t i = sizeof(T) % step; i < entries.size(); i += step) {
    const Variant& variant = calls[i % calls.size()];
    const Problem<T> problem(variant.call);
    const Result<double> expected = problem.expected(entries[i].formula);
    for (const Route route : routes) {
      EXPECT_TRUE(close(Router(problem, entries[i].encoding).by(route), expected))
          << route << ", " << entries[i].name << ", " << variant.name << ", " << plain;
    }
  }
}

TEST(Kernels, CachesPagesRaggedBatchesAndMerge) {
  for (const Index queries : {2, 17}) {
    const Call call{.batch = 2, .heads = 2, .key_heads = 1, .queries = queries, .keys = 45};
    expect_formula_by_every_route<float>(call, 1);
    expect_formula_by_every_route<double>(call, 3);
    expect_formula_by_every_route<Eigen::half>(call, 4);
    expect_formula_by_every_route<Eigen::bfloat16>(call, 5);
  }
}

// Int8's steps are below 0.05 here, and their errors mostly cancel.
TEST(Kernels, DecodingFromInt8) {
  const Problem<float> problem(
      {.heads = 10, .queries = 1, .keys = 300, .dim = 35, .value_dim = 83});
  pe::KvCache<pe::Int8> cache(problem.k.shape, {.value_dim = 83});
  cache.append(problem.k.view(), problem.v.view(), pe::NoEncoding{});
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, out.view(), pe::NoEncoding{});
  EXPECT_LT(relative_error(out, problem.expected(formula::none).out), 0.015);
}

TEST(Kernels, HiddenNaN) {
  for (const Index queries : {1, 20}) {
    Problem<float> problem({.queries = queries, .keys = 4, .padding = {1, 0, 1, 1}});
    problem.k.set(0, 0, 1, {not_a_number});
    problem.v.set(0, 1, 1, {not_a_number});
    const Entry<float> plain = catalogue<float>(problem.call).front();
    EXPECT_TRUE(close(problem.fused(plain.encoding), problem.expected(plain.formula)));
  }
}

// With one key, the log-sum-exp is that key's score.
template <class S>
void expect_softcap_to_the_last_bits() {
  constexpr Index count = 801;
  for (const Index queries : {Index{1}, count}) {
    Problem<S> problem({.heads = count / queries,
                        .key_heads = 1,
                        .queries = queries,
                        .keys = 1,
                        .dim = 1,
                        .softcap = 64});
    problem.k.data = {1};
    for (Index i = 0; i < count; ++i) problem.q.data[i] = S(std::pow(-1.05, double(i - 600)));
    const Result<S> result = problem.fused(pe::NoEncoding{});
    for (Index i = 0; i < count; ++i) {
      const double expected = 64 * std::tanh(double(problem.q.data[i]) / 64);
      EXPECT_NEAR(result.log_sum_exp[i] / expected, 1, 4 * std::numeric_limits<S>::epsilon())
          << problem.q.data[i];
    }
  }
}

TEST(Kernels, SoftcapIsAccurateFromTinyScoresToSaturation) {
  expect_softcap_to_the_last_bits<float>();
  expect_softcap_to_the_last_bits<double>();
}

// Every 16-bit value is read, and halfway to the next one is added, or a little more or less.
template <class T>
void expect_rounding_as_eigen() {
  constexpr Index count = 1 << 16;
  const auto value = [](Index bits) { return Eigen::numext::bit_cast<T>(std::uint16_t(bits)); };
  for (const float share : {0.49F, 0.5F, 0.51F}) {
    Tensor<T> x({.tokens = 1, .dim = count + 5});
    Eigen::RowVectorXf added(x.shape.dim);
    std::vector<float> expected;
    for (Index i = 0; i < x.shape.dim; ++i) {
      const Index bits = (i + 0x3C00) % count;
      x.data[i] = value(bits);
      const float gap = float(value(bits + 1)) - float(value(bits));
      added[i] = std::isfinite(gap) ? share * gap : 0;
      expected.push_back(float(T(float(x.data[i]) + added[i])));
    }
    pe::embed(x.view(), pe::Absolute<float>(added));
    const auto same = [](T a, float b) {
      return float(a) == b || (std::isnan(float(a)) && std::isnan(b));
    };
    EXPECT_TRUE(std::ranges::equal(x.data, expected, same)) << share;
  }
}

TEST(Kernels, NarrowTypesRoundToNearestEven) {
  expect_rounding_as_eigen<Eigen::half>();
  expect_rounding_as_eigen<Eigen::bfloat16>();
}

// One key has all the weight, so the output is its value. The odd factor mixes the exponents, so
// that zeros, denormals, infinities and NaN share their vectors with normal numbers.
template <class T>
void expect_every_value_decoded() {
  const Tensor<float> q({.heads = 4, .tokens = 1, .dim = 1}, 1);
  const Tensor<T> k({.heads = 1, .tokens = 1, .dim = 1}, 1);
  Tensor<T> v({.heads = 1, .tokens = 1, .dim = 1 << 16});
  for (Index i = 0; i < v.shape.dim; ++i)
    v.data[i] = Eigen::numext::bit_cast<T>(std::uint16_t(i * 40503));
  pe::KvCache<T> cache(k.shape, {.value_dim = v.shape.dim});
  cache.append(k.view(), v.view(), pe::NoEncoding{});
  Tensor<float> cached({.heads = 4, .tokens = 1, .dim = v.shape.dim}), plain = cached;
  pe::attention(q.view(), cache, cached.view(), pe::NoEncoding{});
  pe::attention(q.view(), k.view(), v.view(), plain.view(), pe::NoEncoding{});
  const auto same = [](T a, float b) {
    return float(a) == b || (std::isnan(float(a)) && std::isnan(b));
  };
  EXPECT_TRUE(std::equal(v.data.begin(), v.data.end(), cached.row(0, 3, 0), same));
  EXPECT_TRUE(std::equal(v.data.begin(), v.data.end(), plain.row(0, 3, 0), same));
}

TEST(Kernels, EveryNarrowValueIsDecodedExactly) {
  expect_every_value_decoded<Eigen::half>();
  expect_every_value_decoded<Eigen::bfloat16>();
}

TEST(Kernels, GridsDataDenseBiasAndDropout) {
  for (const Index queries : {2, 67}) {
    Call plain{
        .heads = 1, .key_heads = 1, .queries = queries, .keys = 101, .dim = 36, .value_dim = 5};
    Random random(1);
    add_bias(plain, plain.weights_shape(), random);
    for (const Entry<float>& entry : catalogue<float>(plain, Kind::fitted)) {
      const Problem<float> problem(entry.call);
      EXPECT_TRUE(close(problem.fused(entry.encoding), problem.expected(entry.formula)))
          << entry.name << ", " << plain;
    }
    plain.dropout = {0.5, 1};
    const Problem<float> problem(plain);
    EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), problem.reference(pe::NoEncoding{})));
  }
}

TEST(Kernels, Backward) {
  const Call plain{.heads = 2, .key_heads = 1, .queries = 67, .keys = 70, .dim = 6, .value_dim = 5};
  const std::vector<Variant> calls = variants(plain);
  auto wide = catalogue<double>(plain);
  auto narrow = catalogue<float>(plain);
  for (std::size_t i = 0; i < wide.size(); ++i) {
    const Variant& variant = calls[i % calls.size()];
    SCOPED_TRACE(wide[i].name + ", " + variant.name);
    Problem<double> problem(variant.call);
    EXPECT_TRUE(matches_finite_differences(problem, wide[i].encoding));
    const auto d_out = random_tensor<double>(plain.out_shape(), problem.random);
    EXPECT_TRUE(
        close(backward(Problem<float>(variant.call), narrow[i].encoding, d_out.cast<float>()).all(),
              backward(problem, wide[i].encoding, d_out).all(), 1e-4));
  }
}

template <class T>
void expect_rotation() {
  Random random(1);
  const Position start = 1'000'000;
  for (const bool adjacent : {false, true}) {
    auto x = random_tensor<T>({.heads = 2, .tokens = 70, .dim = 75}, random);
    Tensor<double> expected(x.shape);
    const formula::Rotation rotation{formula::frequencies(70), adjacent};
    for_each_row(x.shape, [&](Index b, Index h, Index t) {
      Vector row = x.values(b, h, t);
      rotation.turn(row, double(start + t));
      expected.set(b, h, t, row);
    });
    const pe::Rope<ComputeOf<T>> rope(70, adjacent ? pe::Pairing::adjacent : pe::Pairing::halves);
    pe::encode_keys(x.view(), pe::AnyEncoding<ComputeOf<T>>(rope),
                    pe::Positions::starting_at(start));
    // An angle of a million is itself rounded to 1e-10.
    EXPECT_TRUE(close(x, expected, std::max(tolerance<T>, 1e-9))) << sizeof(T) << "-byte values";
  }
}

TEST(Kernels, Rotation) {
  expect_rotation<float>();
  expect_rotation<double>();
  expect_rotation<Eigen::half>();
  expect_rotation<Eigen::bfloat16>();
}

TEST(Kernels, Sinusoids) {
  Tensor<float> x({.tokens = 3, .dim = 70});
  pe::embed(x.view(), pe::Sinusoidal<float>(70), pe::Positions::starting_at(1 << 30));
  Vector expected;
  for (const double frequency : formula::frequencies(70)) {
    const double angle = ((1 << 30) + 2) * frequency;
    expected.insert(expected.end(), {std::sin(angle), std::cos(angle)});
  }
  EXPECT_TRUE(close(x.tokens(2, 1), expected, 1e-6));
}

}  // namespace test::kernels_test
