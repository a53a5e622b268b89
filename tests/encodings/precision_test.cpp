// Angles at far positions, against mpmath (tools/fixtures/angles.py).
#include "experiments/support/safetensors.hpp"
#include "support/probes.hpp"

namespace test::precision_test {

using pe::Pairing;

// Calls check(position, cosines, sines) for the 64 pairs of a series.
template <class Check>
void for_each_position(const std::string& series, Check check) {
  const std::vector<Position> positions{1,          4095,       131071,     1048575,    16777217,
                                        1234567891, 2147483647, 2147483648, -2147483648};
  const support::Safetensors file(POSENC_FIXTURES "/angles.safetensors");
  const Tensor<double> cos({.tokens = 9, .dim = 64}, file.values<double>(series + ".cos", {9, 64}));
  const Tensor<double> sin(cos.shape, file.values<double>(series + ".sin", {9, 64}));
  for (Index i = 0; i < 9; ++i) {
    SCOPED_TRACE(testing::Message() << series << " at " << positions[i]);
    check(positions[i], cos.values(0, 0, i), sin.values(0, 0, i));
  }
}

Vector joined(Vector first, const Vector& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Vector alternating(const Vector& even, const Vector& odd) {
  Vector result;
  for (std::size_t i = 0; i < even.size(); ++i) result.insert(result.end(), {even[i], odd[i]});
  return result;
}

template <class S>
void expect_true_rotations(const std::string& series, double base) {
  const Vector ones(64, 1), zeros(64);
  const pe::Rope<S> halves(128, Pairing::halves, {.base = base});
  const pe::Rope<S> adjacent(128, Pairing::adjacent, {.base = base});
  for_each_position(series, [&](Position at, const Vector& cos, const Vector& sin) {
    EXPECT_TRUE(close(encoded_key<S>(halves, joined(ones, zeros), at), joined(cos, sin), 1e-6));
    EXPECT_TRUE(close(encoded_query<S>(adjacent, alternating(ones, zeros), at),
                      alternating(cos, sin), 1e-6));

    // The last of a run, since a run's angles may be built up step by step.
    Tensor<S> run({.tokens = 1000, .dim = 128}, joined(ones, zeros));
    pe::encode_keys(run.view(), halves, pe::Positions::starting_at(at - 999));
    EXPECT_TRUE(close(run.tokens(999, 1), joined(cos, sin), 1e-6));
  });
}

TEST(Precision, RopeIsWithinAMillionthUpToTwoToThe31) {
  expect_true_rotations<float>("base_1e4", 1e4);
  expect_true_rotations<float>("base_5e5", 5e5);
  expect_true_rotations<double>("base_1e4", 1e4);
}

TEST(Precision, SinusoidalIsWithinAMillionthUpToTwoToThe31) {
  const pe::Sinusoidal<float> paper(128), whisper(128, {.layout = pe::SinusoidalLayout::endpoint});
  for_each_position("base_1e4", [&](Position at, const Vector& cos, const Vector& sin) {
    EXPECT_TRUE(close(embedding(paper, 128, at), alternating(sin, cos), 1e-6));
  });
  for_each_position("endpoint", [&](Position at, const Vector& cos, const Vector& sin) {
    EXPECT_TRUE(close(embedding(whisper, 128, at), joined(sin, cos), 1e-6));
  });
}

template <class T>
void expect_angles_finer_than_storage(double allowed) {
  const pe::Rope<float> narrow(2, Pairing::halves), wide(32, Pairing::halves);
  Vector second_pair(32);
  second_pair[1] = 1;
  EXPECT_NEAR(encoded_key<T>(wide, second_pair, 1857).values()[1], 0.306693, allowed);
  EXPECT_TRUE(close(encoded_key<T>(narrow, {1, 0}, 256), {-0.039791, -0.999208}, allowed));
  EXPECT_TRUE(close(encoded_key<T>(narrow, {1, 0}, 257), {0.819306, -0.573357}, allowed));
  EXPECT_TRUE(close(encoded_key<T>(narrow, {1, 0}, 16777217), {0.994384, 0.105833}, allowed));
}

TEST(Precision, AnglesDoNotDependOnTheStorageType) {
  expect_angles_finer_than_storage<float>(six_decimals);
  expect_angles_finer_than_storage<Eigen::half>(tolerance<Eigen::half>);
  expect_angles_finer_than_storage<Eigen::bfloat16>(tolerance<Eigen::bfloat16>);
}

}  // namespace test::precision_test
