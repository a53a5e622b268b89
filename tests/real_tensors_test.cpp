// Every encoding against outputs recorded from transformers; see fixtures/README.md.
#include <gtest/gtest.h>

#include "examples/demo/cases.hpp"

namespace real_tensors_test {

namespace pe = posenc;

template <class S>
double error_of(const demo::Case<S>& entry) {
  demo::Trial<S> trial(entry);
  trial.run();
  return trial.error();
}

TEST(RealTensors, MatchInFloat) {
  for (const auto& entry : demo::all_cases<float>()) {
    EXPECT_LE(error_of(entry), entry.tolerance) << entry.name;
  }
}

TEST(RealTensors, MatchInDouble) {
  for (const auto& entry : demo::all_cases<double>()) {
    // A formula's result has been rounded only once, to be stored.
    const double tolerance = entry.source == demo::Source::formula ? 1e-7 : entry.tolerance;
    EXPECT_LE(error_of(entry), tolerance) << entry.name;
  }
}

TEST(RealTensors, MatchThePlainReference) {
  for (const auto& entry : demo::model_cases<float>()) {
    if (entry.embeds()) continue;
    demo::Trial<float> trial(entry);
    pe::reference_attention(trial.q(), trial.k(), trial.v(), trial.out(), entry.encoding,
                            trial.options());
    EXPECT_LE(trial.error(), entry.tolerance) << entry.name;
  }
}

TEST(RealTensors, MatchTokenByTokenThroughACache) {
  for (const auto& entry : demo::all_cases<float>()) {
    if (entry.embeds() || !entry.recording.causal || entry.axes > 0) continue;
    demo::Trial<float> trial(entry);
    pe::KvCache<float> cache(trial.k().shape());
    for (pe::Index t = 0; t < trial.k().shape().tokens; ++t) {
      cache.append(trial.k().tokens(t, 1), trial.v().tokens(t, 1), entry.encoding);
      pe::attention(trial.q().tokens(t, 1), cache, trial.out().tokens(t, 1), entry.encoding,
                    trial.options());
    }
    EXPECT_LE(trial.error(), entry.tolerance) << entry.name;
  }
}

// A recording that the wrong encoding also matched would prove nothing.
TEST(RealTensors, DependOnTheEncoding) {
  for (auto entry : demo::model_cases<float>()) {
    if (entry.name.ends_with(": attention")) continue;  // these act in embed alone
    entry.encoding = pe::NoEncoding{};
    EXPECT_GT(error_of(entry), 100 * entry.tolerance) << entry.name;
  }
  for (auto entry : demo::rope_cases<float>()) {
    if (entry.name == "RoPE") continue;
    entry.encoding = demo::smollm2_rope<float>();
    entry.axes = 0;
    EXPECT_GT(error_of(entry), 100 * entry.tolerance) << entry.name;
  }
}

}  // namespace real_tensors_test
