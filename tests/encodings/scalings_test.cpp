// RoPE's scalings against values from transformers and from the authors' code.
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <limits>
#include <map>
#include <string>
#include <vector>

#include <posenc/encodings/scalings.hpp>

namespace scalings_test {

namespace pe = posenc;
namespace scaling = posenc::scaling;

constexpr double six_digits = 1e-5;

void expect_values(const pe::Frequencies& got, const std::map<std::size_t, double>& expected) {
  for (const auto& [pair, value] : expected) {
    EXPECT_NEAR(got.values.at(pair), value, six_digits * value) << "pair " << pair;
  }
}

void expect_refused(const pe::Scaling& scale, const std::string& cause, pe::Index rotary_dim = 8,
                    double base = 1e4) {
  try {
    scale(rotary_dim, base);
    ADD_FAILURE() << "accepted: " << cause;
  } catch (const pe::Error& error) {
    EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
  }
}

scaling::LongRope long_rope(pe::Position tokens) {
  return {.factor = 32,
          .trained_length = 4096,
          .tokens = tokens,
          .short_factor = {1, 1.1, 1.2, 1.3},
          .long_factor = {1, 2, 4, 8}};
}

TEST(Scalings, Plain) {
  const pe::Frequencies plain = pe::plain_frequencies(128, 1e4);
  EXPECT_EQ(plain.values.size(), 64U);
  EXPECT_EQ(plain.amplitude, 1);
  EXPECT_FALSE(plain.depends_on_length);
  expect_values(plain, {{1, 0.865964}, {16, 0.1}, {32, 0.01}, {48, 0.001}, {63, 1.15478e-4}});
  expect_values(pe::plain_frequencies(128, 1e6),
                {{1, 0.805842}, {16, 0.0316228}, {32, 0.001}, {48, 3.16228e-5}, {63, 1.24094e-6}});
}

TEST(Scalings, PowersAreRoundedOnce) {
  // The exponents, -1/5 to -4/5, are not binary fractions; the powers are exact decimals.
  EXPECT_EQ(pe::plain_frequencies(10, 1e5).values, (std::vector{1.0, 0.1, 0.01, 0.001, 0.0001}));
}

TEST(Scalings, Linear) {
  expect_values(scaling::Linear{.factor = 4}(128, 1e4),
                {{1, 0.216491}, {16, 0.025}, {32, 0.0025}, {48, 2.5e-4}, {63, 2.88695e-5}});
}

TEST(Scalings, Ntk) {
  expect_values(
      scaling::Ntk{.factor = 4}(128, 1e4),
      {{1, 0.847117}, {16, 0.0703228}, {32, 0.00494529}, {48, 3.47766e-4}, {63, 2.88696e-5}});
}

TEST(Scalings, AUsersOwnIsALambda) {
  const pe::Scaling ntk_mixed = [](pe::Index rotary_dim, double base) {
    pe::Frequencies frequencies = pe::plain_frequencies(rotary_dim, base);
    double channels = 0;
    for (double& value : frequencies.values) {
      channels += 2;
      value *= std::pow(12, -std::pow(channels / static_cast<double>(rotary_dim), 0.75));
    }
    return frequencies;
  };
  expect_values(
      ntk_mixed(128, 1e4),
      {{1, 0.719929}, {16, 0.0398752}, {32, 0.00220462}, {48, 1.30829e-4}, {63, 9.62318e-6}});
}

TEST(Scalings, DynamicNtk) {
  expect_values(
      scaling::DynamicNtk{.factor = 2, .trained_length = 4096, .tokens = 8192}(128, 1e4),
      {{1, 0.850994}, {16, 0.075653}, {32, 0.00572338}, {48, 4.32991e-4}, {63, 3.84927e-5}});
}

TEST(Scalings, DynamicNtkIsPlainUpToTheTrainedLengthAndKeepsNoState) {
  scaling::DynamicNtk dynamic{.factor = 2, .trained_length = 4, .tokens = 8};
  expect_values(dynamic(4, 1e4), {{0, 1}, {1, 1.0 / 300}});
  for (const pe::Position tokens : {0, 3, 4}) {
    dynamic.tokens = tokens;
    EXPECT_EQ(dynamic(4, 1e4).values, (std::vector{1.0, 0.01}));
    EXPECT_TRUE(dynamic(4, 1e4).depends_on_length);
  }
}

TEST(Scalings, Yarn) {
  const pe::Frequencies yarn = scaling::Yarn{.factor = 16, .trained_length = 4096}(128, 1e4);
  expect_values(yarn,
                {{1, 0.865964}, {16, 0.1}, {32, 0.00567308}, {48, 6.25e-5}, {63, 7.21739e-6}});
  EXPECT_NEAR(yarn.amplitude, 1.277259, 1e-6);
  EXPECT_FALSE(yarn.depends_on_length);

  const pe::Frequencies qwen = scaling::Yarn{.factor = 4, .trained_length = 32768}(128, 1e6);
  expect_values(qwen, {{30, 1.064361e-3}});
  EXPECT_NEAR(qwen.amplitude, 1.138629, 1e-6);
}

TEST(Scalings, YarnRampEnds) {
  const pe::Frequencies unrounded =
      scaling::Yarn{.factor = 32, .trained_length = 4096, .truncate = false}(64, 150000);
  expect_values(unrounded, {{9, 0.0317057}, {12, 0.00679496}, {17, 1.293187e-4}});
  EXPECT_NEAR(unrounded.amplitude, 1.346574, 1e-6);

  scaling::Yarn deepseek{.factor = 40, .trained_length = 4096};
  expect_values(deepseek(64, 1e4), {{11, 0.0390069}, {16, 0.0055}});
  deepseek.beta_fast = 16;
  deepseek.beta_slow = 2;
  expect_values(deepseek(64, 1e4), {{16, 0.00566667}});

  const scaling::Yarn unfinished{.factor = 4, .trained_length = 131072};
  expect_values(unfinished(64, 1e4), {{31, 6.41116e-5}});
  const scaling::Yarn ends_meet{.factor = 4, .trained_length = 4};
  expect_values(ends_meet(4, 1e4), {{0, 1}, {1, 0.0025}});
}

TEST(Scalings, YarnAmplitude) {
  const auto with = [](double mscale, double all_dim) {
    return scaling::Yarn{
        .factor = 40, .trained_length = 4096, .mscale = mscale, .mscale_all_dim = all_dim};
  };
  EXPECT_EQ(with(1, 1)(64, 1e4).amplitude, 1);
  EXPECT_EQ(with(0.707, 0.707)(64, 1e4).amplitude, 1);
  EXPECT_NEAR(with(1, 0.707)(64, 1e4).amplitude, 1.08573, six_digits);
  EXPECT_NEAR(with(0.707, 0)(64, 1e4).amplitude, 1.36889, six_digits);
  EXPECT_NEAR(with(1, 1).scale_correction() / std::sqrt(192), 0.135234, 1e-6);
  EXPECT_NEAR(with(0.707, 0.707).scale_correction() / std::sqrt(192), 0.114721, 1e-6);
  EXPECT_EQ(with(1, 0).scale_correction(), 1);

  scaling::Yarn stated = with(1, 0.707);
  for (const double amplitude : {1.0, 1.207944}) {
    stated.attention_factor = amplitude;
    EXPECT_EQ(stated(64, 1e4).amplitude, amplitude);
  }
  EXPECT_EQ((scaling::Yarn{.factor = 0.5, .trained_length = 4096}(64, 1e4).amplitude), 1);
}

TEST(Scalings, Llama3) {
  const pe::Frequencies llama = scaling::Llama3{.factor = 8, .trained_length = 8192}(128, 5e5);
  expect_values(llama, {{28, 0.00321145},
                        {29, 0.00216657},
                        {32, 5.248460e-4},
                        {34, 1.78508e-4},
                        {35, 9.55621e-5},
                        {63, 3.068926e-7}});
  const pe::Frequencies plain = pe::plain_frequencies(128, 5e5);
  for (std::size_t m = 0; m <= 28; ++m) EXPECT_EQ(llama.values[m], plain.values[m]);
  for (std::size_t m = 35; m < 64; ++m) EXPECT_EQ(llama.values[m], plain.values[m] / 8);
  EXPECT_EQ(llama.amplitude, 1);
}

TEST(Scalings, LongRopeSwitchesJustPastTheTrainedLength) {
  const pe::Frequencies within = long_rope(4096)(8, 1e4);
  const pe::Frequencies past = long_rope(4097)(8, 1e4);
  expect_values(within, {{0, 1}, {1, 0.0909091}, {2, 0.00833333}, {3, 7.69231e-4}});
  expect_values(past, {{0, 1}, {1, 0.05}, {2, 0.0025}, {3, 1.25e-4}});
  for (const pe::Frequencies& frequencies : {within, past}) {
    EXPECT_NEAR(frequencies.amplitude, 1.190238, 1e-6);
    EXPECT_TRUE(frequencies.depends_on_length);
  }
  scaling::LongRope stated = long_rope(10);
  stated.attention_factor = 1.25;
  EXPECT_EQ(stated(8, 1e4).amplitude, 1.25);
}

TEST(Scalings, Proportional) {
  expect_values(scaling::Proportional{.fraction = 0.5}(16, 1e4),
                {{0, 1}, {1, 0.316228}, {2, 0.1}, {3, 0.0316228}, {4, 0}, {5, 0}, {6, 0}, {7, 0}});
  expect_values(scaling::Proportional{.fraction = 0.3, .factor = 2}(16, 1e4),
                {{0, 0.5}, {1, 0.158114}, {2, 0}});
}

TEST(Scalings, Truncated) {
  expect_values(scaling::Truncated{.trained_length = 2048}(128, 1e4),
                {{0, 1}, {40, 0.00316228}, {41, 1.91748e-4}, {54, 1.91748e-4}, {55, 0}, {63, 0}});
}

TEST(Scalings, Power) {
  expect_values(scaling::Power{.exponent = 0.5}(128, 1e4),
                {{0, 1}, {1, 0.859172}, {16, 0.0866025}, {32, 0.00707107}, {63, 1.44348e-5}});
  EXPECT_EQ(scaling::Power{.exponent = 0}(128, 1e4).values, pe::plain_frequencies(128, 1e4).values);
}

TEST(Scalings, ARequiredFieldLeftOutIsRefused) {
  expect_refused(scaling::Linear{}, "Linear: factor");
  expect_refused(scaling::Ntk{}, "Ntk: factor");
  expect_refused(scaling::Truncated{}, "trained_length");
  expect_refused(scaling::Proportional{}, "fraction");
  expect_refused(scaling::DynamicNtk{.factor = 2, .tokens = 8}, "trained_length");
  expect_refused(scaling::DynamicNtk{.factor = 2, .trained_length = 8}, "tokens");
  expect_refused(scaling::Yarn{.factor = 2}, "trained_length");
  expect_refused(scaling::Yarn{.trained_length = 8}, "factor");
  expect_refused(scaling::Llama3{.factor = 2}, "trained_length");
  expect_refused(scaling::LongRope{.factor = 2, .trained_length = 8}, "tokens");
  expect_refused(scaling::LongRope{.factor = 2, .trained_length = 8, .tokens = 1}, "short_factor");
}

TEST(Scalings, BadValuesAreRefused) {
  using Limits = std::numeric_limits<double>;
  for (const double bad : {0.0, -1.0, Limits::infinity(), Limits::quiet_NaN()}) {
    expect_refused(pe::plain_frequencies, "base", 8, bad);
    expect_refused(scaling::Linear{.factor = bad}, "factor");
    expect_refused(scaling::Yarn{.factor = 2, .trained_length = 8, .beta_fast = bad}, "beta_fast");
    expect_refused(scaling::Yarn{.factor = 2, .trained_length = 8, .attention_factor = bad},
                   "attention_factor");
    expect_refused(scaling::Llama3{.factor = 2, .trained_length = 8, .high_freq_factor = bad},
                   "high_freq_factor");
    scaling::LongRope unused_list_is_bad = long_rope(1);
    unused_list_is_bad.long_factor[2] = bad;
    expect_refused(unused_list_is_bad, "long_factor");
  }
  for (const pe::Index width : {-2, 0, 7}) expect_refused(pe::plain_frequencies, "width", width);
  expect_refused(scaling::Ntk{.factor = 2}, "above 2", 2);
  expect_refused(scaling::Linear{.factor = Limits::denorm_min()}, "overflows");
  expect_refused(scaling::Power{.exponent = -1}, "exponent");
  expect_refused(scaling::Proportional{.fraction = 1.5}, "fraction");
  expect_refused(scaling::Yarn{.factor = 2, .trained_length = 8}, "base", 8, 1);
  expect_refused(long_rope(1), "6 pairs", 12);
}

}  // namespace scalings_test
