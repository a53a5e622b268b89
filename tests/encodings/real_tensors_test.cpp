// Every encoding against outputs recorded from transformers; see fixtures/README.md.
#include <gtest/gtest.h>

#include <map>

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
      pe::AttentionOptions options = trial.options(t, 1);
      cache.append(trial.k().tokens(t, 1), trial.v().tokens(t, 1), entry.encoding,
                   {.key_data = std::exchange(options.key_data, {})});
      pe::attention(trial.q().tokens(t, 1), cache, trial.out().tokens(t, 1), entry.encoding,
                    options);
    }
    EXPECT_LE(trial.error(), entry.tolerance) << entry.name;
  }
}

TEST(RealTensors, GradientsMatchAutograd) {
  using Matrix = pe::RowMatrix<float>;
  const std::map<std::string, std::vector<std::string>> tables_of{
      {"deberta.", {"position_keys", "position_queries"}},
      {"deberta_v1.", {"position_keys", "position_queries"}},
      {"conformer.", {"position_keys", "bias_u", "bias_v"}},
      {"sam.", {"row_table", "column_table"}}};
  for (const auto& entry : demo::seeded_cases<float>()) {
    const support::Safetensors file = entry.recording.open();
    const std::string own = entry.prefix() + "d_";
    demo::Trial<float> trial(entry);
    std::vector<float> log_sum_exp(trial.q().shape().heads * trial.q().shape().tokens);
    pe::AttentionOptions options = trial.options();
    options.log_sum_exp = log_sum_exp;
    pe::attention(trial.q(), trial.k(), trial.v(), trial.out(), entry.encoding, options);

    std::map<std::string, Matrix> found;
    const auto room_for = [&](const char* name, pe::Index heads = 2) -> pe::View<float> {
      if (!file.contains(own + name)) return {};
      return pe::view(found[name] = 0 * file.matrix<float>(own + name), heads);
    };
    const Matrix d_out = file.matrix<float>("d_output");
    pe::TableGradients<float> tables(entry.encoding);
    pe::attention_backward(trial.q(), trial.k(), trial.v(), trial.out(), pe::view(d_out, 2),
                           {.q = room_for("q"),
                            .k = room_for("k"),
                            .v = room_for("v"),
                            .tables = &tables,
                            .bias = room_for("bias", 1),
                            .query_data = room_for("query_data"),
                            .key_data = room_for("key_data")},
                           entry.encoding, options);
    for (pe::Index i = 0; i < tables.size(); ++i)
      found[tables.size() == 1 ? "table" : tables_of.at(entry.prefix())[i]] = tables[i];
    for (const auto& [name, gradient] : found) {
      const Matrix expected = file.matrix<float>(own + name);
      EXPECT_LE((gradient - expected).cwiseAbs().maxCoeff<Eigen::PropagateNaN>(),
                1e-5 * expected.cwiseAbs().maxCoeff())
          << own << name;
    }
  }
}

// A recording that the wrong encoding also matched would prove nothing.
TEST(RealTensors, DependOnTheEncoding) {
  for (auto entry : demo::model_cases<float>()) {
    if (entry.name.ends_with(": attention")) continue;  // these act in embed alone
    entry.encoding = pe::NoEncoding{};
    EXPECT_GT(error_of(entry), 100 * entry.tolerance) << entry.name;
  }
  for (auto entry : demo::encoder_cases<float>()) {
    entry.encoding = pe::NoEncoding{};
    entry.embed_otherwise = {};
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
