// Gradients against PyTorch's autograd (tools/fixtures/autograd.py).
#include "experiments/support/safetensors.hpp"
#include "support/training.hpp"

namespace test::autograd_test {

using pe::Pairing;

class Autograd : public testing::Test {
 protected:
  const support::Safetensors file{POSENC_FIXTURES "/autograd.safetensors"};
  const Call unmasked{.queries = 67, .keys = 70, .dim = 8, .value_dim = 8};
  const Call causal{.queries = 67, .keys = 70, .dim = 8, .value_dim = 8, .causal = true};
  const pe::Rope<float> rope{8, Pairing::halves};

  template <class Encoding>
  void expect_case(const std::string& name, const Call& call, const Encoding& encoding,
                   const std::vector<std::string>& tables = {}) {
    SCOPED_TRACE(name);
    const auto stored = [&](const std::string& tensor) { return file.values<double>(tensor); };
    Problem<float> problem(call);
    problem.q = {call.q_shape(), stored("q")};
    problem.k = {call.k_shape(), stored("k")};
    problem.v = {call.v_shape(), stored("v")};
    EXPECT_TRUE(close(problem.fused(encoding).out, stored(name + ".out")));

    const auto d = backward(problem, encoding, Tensor<float>(call.out_shape(), stored("d_out")));
    EXPECT_TRUE(close(d.q, stored(name + ".d_q")));
    EXPECT_TRUE(close(d.k, stored(name + ".d_k")));
    EXPECT_TRUE(close(d.v, stored(name + ".d_v")));
    if (!call.sinks.empty()) {
      const Vector sinks(d.sinks.begin(), d.sinks.end());
      EXPECT_TRUE(close(sinks, stored(name + ".d_sinks"), tolerance<float>));
    }
    ASSERT_EQ(d.tables.size(), tables.size());
    for (std::size_t i = 0; i < tables.size(); ++i)
      EXPECT_TRUE(close(d.tables[i], stored(name + ".d_" + tables[i]), tolerance<float>));
  }
};

TEST_F(Autograd, FixedEncodings) {
  expect_case("none", causal, pe::NoEncoding{});
  expect_case("alibi", causal, pe::Alibi<float>(4));
  expect_case("rope", causal, rope);
  expect_case("partial_rope", unmasked, pe::Rope<float>(4, Pairing::adjacent));
  expect_case("rerope", causal, pe::ReRope<float>(rope, 12));
  expect_case("leaky_rerope", causal, pe::ReRope<float>(rope, 12, {.leak = 4}));
}

TEST_F(Autograd, LearnedEncodings) {
  const auto table = [&](const char* name) { return file.matrix<float>(name); };
  expect_case("t5", unmasked, pe::T5Bias<float>(table("t5_table"), pe::T5Direction::bidirectional),
              {"t5_table"});
  expect_case("shaw", unmasked, pe::Shaw<float>(5, 3, table("key_table"), table("value_table")),
              {"key_table", "value_table"});
}

TEST_F(Autograd, SoftcapAndSinks) {
  Call call = unmasked;
  call.sliding = 20;
  call.softcap = 1.5;
  call.sinks = file.values<double>("sinks");
  expect_case("softcap_and_sinks", call, pe::Compose(rope, pe::Alibi<float>(4)));
}

}  // namespace test::autograd_test
