// The runner against transformers on a tiny seeded model, and on damaged copies of its folder.
#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "decode.hpp"
#include "divergence.hpp"
#include "experiments/support/safetensors.hpp"
#include "passkey.hpp"
#include "perplexity.hpp"
#include "serve.hpp"

namespace llama {
namespace {

namespace fs = std::filesystem;

const fs::path tiny = fs::path(POSENC_FIXTURES) / "tiny_llama";

template <class Found, class Expected>
double difference(const Found& found, const Expected& expected) {
  return (found - expected).array().abs().template maxCoeff<Eigen::PropagateNaN>();
}

TEST(Llama, LogitsMatchTransformersHoweverThePromptIsCut) {
  const Model model = load(tiny);
  const support::Safetensors reference(tiny / "reference.safetensors");
  const auto prompt = reference.values<Token>("tokens");
  const Matrix expected = reference.matrix<float>("logits");
  for (const Index piece : {100, 25, 1}) {
    Decoder decoder(model, 100);
    for (Index first = 0; first < 100; first += piece) {
      const Matrix found = logits(model, decoder.feed(Tokens(prompt).subspan(first, piece)));
      EXPECT_LT(difference(found, expected.middleRows(first, piece)), 1e-3) << first;
    }
  }
}

TEST(Llama, BatchedPromptsThatShareAPrefixGiveWhatEachGivesAlone) {
  const Model model = load(tiny);
  const support::Safetensors reference(tiny / "reference.safetensors");
  const auto prompt = reference.values<Token>("tokens");
  const auto expected = reference.values<Token>("greedy");
  std::vector<Request> requests{{prompt, std::ssize(expected)}};
  for (const Index shared : {90, 70, 0, 100}) {
    requests.push_back({{prompt.begin(), prompt.begin() + shared}, 5 + shared / 4});
    requests.back().prompt.insert(requests.back().prompt.end(), {shared % 96, 1, 2});
  }
  // The smaller pool makes requests give way to one another.
  for (const Index pool_tokens : {1024, 256}) {
    const Served served = serve(model, requests, {pool_tokens, 48});
    EXPECT_EQ(served.replies[0], expected);
    for (std::size_t i = 1; i < requests.size(); ++i)
      EXPECT_EQ(served.replies[i], greedy(model, requests[i].prompt, requests[i].count)) << i;
    EXPECT_GE(served.shared_tokens, 90 + 70);
  }
  EXPECT_THROW(serve(model, requests, {.pool_tokens = 64}), pe::Error);
}

TEST(Llama, FewerBitsInTheCacheMoveThePredictionsFurther) {
  const auto prompt = support::Safetensors(tiny / "reference.safetensors").values<Token>("tokens");
  const std::vector<Divergence> rows = cache_divergences(load(tiny), prompt);
  EXPECT_GT(rows[0].mean_kl, 0);
  EXPECT_GT(rows[2].mean_kl, 10 * rows[0].mean_kl);
  EXPECT_LT(rows[3].mean_kl, rows[0].mean_kl);
}

TEST(Llama, LossesMatchTransformers) {
  const Model model = load(tiny);
  const support::Safetensors reference(tiny / "losses.safetensors");
  const auto tokens = reference.values<Token>("tokens");
  for (const char* method : {"rope", "linear", "ntk", "dynamic", "yarn", "window"}) {
    const auto expected = reference.values<double>(method, {128});
    EXPECT_LT(
        difference(token_losses(model, tokens, method), Eigen::ArrayXd::Map(expected.data(), 128)),
        1e-3)
        << method;
  }
}

TEST(Llama, RemappedMethodsArePlainRopeUntilTheirWindowEnds) {
  const support::Safetensors reference(tiny / "losses.safetensors");
  const auto values = reference.values<double>("rope", {128});
  const auto plain = Eigen::ArrayXd::Map(values.data(), 128);
  // The model was trained on 32 tokens, and the windows are 1/2, 1/4 and 3/4 of that.
  for (const auto& [method, same] :
       {std::pair{"rerope", 17}, {"selfextend", 8}, {"dualchunk", 25}}) {
    const auto found = token_losses(load(tiny), reference.values<Token>("tokens"), method);
    EXPECT_LT(difference(found.head(same), plain.head(same)), 1e-3) << method;
    EXPECT_GT(difference(found.segment(same, 7), plain.segment(same, 7)), 0.1) << method;
  }
}

TEST(Llama, HeadroomMultipliesTheFactorPastTheTrainedLength) {
  const Model model = load(tiny);
  const auto tokens = support::Safetensors(tiny / "losses.safetensors").values<Token>("tokens");
  support::Progress progress("reading", 1 << 30);
  const auto read = [&](Index count, double headroom) {
    return read_stretched(model, Tokens(tokens).first(count), {"yarn", headroom}, progress);
  };
  EXPECT_LT(difference(read(64, 2), read(128, 1).topRows(64)), 1e-4);
  EXPECT_GT(difference(read(64, 2), read(64, 1)), 0.1);
  EXPECT_EQ(difference(read(32, 2), read(32, 1)), 0);
}

TEST(Llama, AnAnswerIsRecalledWhereTransformersDecodesIt) {
  const Model model = load(tiny);
  const support::Safetensors reference(tiny / "reference.safetensors");
  auto text = reference.values<Token>("tokens");
  const auto answer = reference.values<Token>("greedy");
  text.insert(text.end(), answer.begin(), answer.begin() + 5);
  // The first question's last token is wrong, and the second must not see it.
  const std::vector<Token> question(text.end() - 8, text.end());
  text.back() = (text.back() + 1) % 96;
  text.insert(text.end(), question.begin(), question.end());
  const std::vector<Token> eights{8, 8}, fives{5, 5};
  EXPECT_EQ(tokens_recalled(model, text, eights, fives, {"rope"}), (std::vector<Index>{4, 5}));
  EXPECT_THROW(tokens_recalled(model, text, eights, eights, {"rope"}), pe::Error);
  EXPECT_THROW(tokens_recalled(model, Tokens(text).first(16), eights, fives, {"rope"}), pe::Error);
}

TEST(Llama, EachEndingIsReadAsIfItAloneFollowedTheText) {
  const Model model = load(tiny);
  const auto tokens = support::Safetensors(tiny / "losses.safetensors").values<Token>("tokens");
  std::vector<Token> alone(tokens.begin(), tokens.begin() + 100);
  alone.insert(alone.end(), tokens.begin() + 107, tokens.begin() + 120);
  support::Progress progress("reading", 1 << 30);
  for (const std::string& method : stretching_methods()) {
    const Matrix found = read_stretched(model, Tokens(tokens).first(124), {method}, progress,
                                        std::vector<Token>{7, 13, 4});
    const Matrix expected = read_stretched(model, alone, {method}, progress);
    EXPECT_LT(difference(found.middleRows(107, 13), expected.bottomRows(13)), 1e-4) << method;
  }
}

TEST(Llama, RefusesTokensOutsideTheVocabulary) {
  const Model model = load(tiny);
  EXPECT_THROW(greedy(model, {}, 1), pe::Error);
  EXPECT_THROW(greedy(model, std::vector<Token>{-1}, 1), pe::Error);
  EXPECT_THROW(token_losses(model, std::vector<Token>{1, 96}, "rope"), pe::Error);
}

class DamagedFolder : public testing::Test {
 protected:
  void SetUp() override {
    fs::remove_all(folder_);
    fs::copy(tiny, folder_);
  }
  void TearDown() override { fs::remove_all(folder_); }

  std::string error() const try {
    token_losses(load(folder_), std::vector<Token>{1, 2}, "rope");
    return "accepted";
  } catch (const std::exception& error) {
    return error.what();
  }

  const fs::path folder_ = testing::UnitTest::GetInstance()->current_test_info()->name();
  const fs::path weights_ = folder_ / "model.safetensors";
};

#define EXPECT_MENTIONS(text, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, text)

TEST_F(DamagedFolder, TruncatedWeights) {
  fs::resize_file(weights_, fs::file_size(weights_) - 1);
  EXPECT_MENTIONS(error(), "model.safetensors: truncated");
}

TEST_F(DamagedFolder, WeightThatIsNotANumber) {
  std::fstream(weights_, std::ios::in | std::ios::out | std::ios::binary).seekp(-2, std::ios::end)
      << "\xff\x7f";
  EXPECT_MENTIONS(error(), "'model.norm.weight' holds NaN");
}

TEST_F(DamagedFolder, ConfigOfAnotherModel) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"num_hidden_layers": 3})", "has no tensor 'model.layers.2."},
      {R"({"num_hidden_layers": 1})", "'model.layers.1.input_layernorm.weight' has no place"},
      {R"({"num_key_value_heads": 4})", "k_proj.weight' has shape [32,32], expected [64,32]"},
      {R"({"vocab_size": 97})", "has shape [96,32], expected [97,32]"},
      {R"({"vocab_size": null})", "'vocab_size' is missing"},
      {R"({"intermediate_size": 48.5})", "'intermediate_size' is 48.5"},
      {R"({"rms_norm_eps": "1e-5"})", "'rms_norm_eps' cannot be"},
      {R"({"hidden_act": "gelu"})", "'hidden_act'"},
      {R"({"attention_bias": true})", "'attention_bias'"},
      {R"({"model_type": "qwen2"})", "'model_type' is 'qwen2'"},
      {R"({"rope_parameters": {"rope_type": "linear", "factor": 2}})", "scales RoPE already"},
  };
  for (const auto& [change, words] : cases) {
    auto config = nlohmann::json::parse(std::ifstream(tiny / "config.json"));
    config.merge_patch(nlohmann::json::parse(change));
    std::ofstream(folder_ / "config.json") << config;
    EXPECT_MENTIONS(error(), words);
  }
}

}  // namespace
}  // namespace llama
