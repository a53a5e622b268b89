// Every family gives the attention that transformers gives. tools/check_configs/run --write records
// the cases, each as a small config and a checksum of what transformers did under it.
#include <gtest/gtest.h>

#include <fstream>
#include <iterator>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "posenc/hf_config.hpp"
#include "posenc/impl/hf/read_model.hpp"
#include "tools/check_configs/config_facts.hpp"

namespace hf_families_test {

namespace pe = posenc;
using Json = nlohmann::json;

/// transformers keeps some tables of sinusoids in float.
constexpr double tolerance = 1e-7;

std::vector<std::string> split(std::string_view names) {
  std::istringstream text{std::string(names)};
  return {std::istream_iterator<std::string>(text), {}};
}

const std::map<std::string, Json>& recorded() {
  static const std::map<std::string, Json> by_type = [] {
    std::map<std::string, Json> all;
    for (const Json& line : Json::parse(std::ifstream(POSENC_FIXTURES "/families.json"))) {
      for (const std::string& type : split(line.at("types").get<std::string>())) all[type] = line;
    }
    return all;
  }();
  return by_type;
}

Json merged(Json config, const Json& changes) {
  config.update(changes);
  return config;
}

Json switched_on(const std::string& type) {
  const Json& family = recorded().at(type);
  return merged(merged(family.at("small"), family.at("on")), {{"model_type", type}});
}

pe::hf::Config read(const std::string& type, const Json& config) {
  return pe::hf::parse_config(merged(config, {{"model_type", type}}).dump(), type);
}

/// Hundreds of cases read exactly alike, and one run serves them all.
double checksum(const pe::hf::Config& config, const Json& plan, const Json& changes) {
  static std::map<std::string, double> known;
  const std::string key = support::summary(config) + plan.dump() + changes.dump();
  if (!known.contains(key)) known[key] = support::ConfigFacts(config, plan).checksum();
  return known[key];
}

TEST(HfFamilies, EachMatchesTransformers) {
  std::size_t families = 0;
  for (const auto& [type, family] : recorded()) {
    if (!family.contains("cases")) continue;
    ++families;
    Json plan;
    for (const Json& one : family["cases"]) {
      const Json& changes = one[0];
      if (one[1].is_object()) plan = one[1];
      const Json config = changes.is_null() ? family["small"] : merged(switched_on(type), changes);
      EXPECT_NEAR(checksum(read(type, config), plan, changes), one[2].get<double>(), tolerance)
          << type << " with " << changes;
    }
  }
  EXPECT_GE(families, 300U);
}

TEST(HfFamilies, EachHasTransformersDefaults) {
  for (const auto& [type, family] : recorded()) {
    if (!family.contains("defaults")) continue;
    const Json& sizes = family["defaults"][0];
    EXPECT_EQ(support::summary(read(type, sizes)),
              support::summary(read(type, merged(sizes, family["defaults"][1]))))
        << type;
  }
}

TEST(HfFamilies, EachTakesTransformersOtherNamesForItsKeys) {
  std::size_t count = 0;
  for (const auto& [type, family] : recorded()) {
    for (const Json& names : family.value("spellings", Json::array())) {
      const std::string key = names[0], name = names[1];
      Json config = switched_on(type);
      config[name] = config.at(key);
      config.erase(key);
      EXPECT_EQ(support::summary(read(type, config)),
                support::summary(read(type, switched_on(type))))
          << type << " with " << name;
      ++count;
    }
  }
  EXPECT_GE(count, 100U);
}

TEST(HfFamilies, ConfigsAsTheirMakersPublishThemMatch) {
  const Json cases = Json::parse(std::ifstream(POSENC_FIXTURES "/published.json"));
  for (const Json& one : cases) {
    const pe::hf::Config whole = pe::hf::parse_config(one[0].dump());
    const pe::hf::Config config = one[1].is_null() ? whole : whole.part(one[1].get<std::string>());
    EXPECT_NEAR(support::ConfigFacts(config, one[2]).checksum(), one[3].get<double>(), tolerance)
        << one[0];
  }
  EXPECT_GE(cases.size(), 35U);
}

Json small_wrapper(const std::string& type) {
  if (!recorded().at(type).contains("sections")) return switched_on(type);
  Json config = {{"model_type", type}};
  for (const auto& [key, section] : recorded().at(type)["sections"].items())
    config[key] = small_wrapper(section[0]);
  return config;
}

TEST(HfFamilies, EachWrapperMatchesTransformers) {
  for (const auto& [type, wrapper] : recorded()) {
    if (!wrapper.contains("sections")) continue;
    const pe::hf::Config whole = read(type, small_wrapper(type));
    for (const auto& [key, section] : wrapper["sections"].items()) {
      const bool is_part = std::ranges::count(whole.parts(), key) > 0;
      EXPECT_NEAR(checksum(is_part ? whole.part(key) : whole, section[1], Json::object()),
                  section[2].get<double>(), tolerance)
          << type << "." << key;
    }
  }
}

TEST(HfFamilies, TheTablesTheRecordAndTheManualListTheSameTypes) {
  std::multiset<std::string> in_tables, in_record, in_manual;
  const auto add = [&](const auto& table) {
    for (const auto& row : table) {
      for (const std::string& type : split(row.names)) in_tables.insert(type);
    }
  };
  for (const auto table : pe::hf::detail::family_tables) add(table);
  add(pe::hf::detail::rows::main_sections);
  for (const auto& family : recorded()) in_record.insert(family.first);
  std::ifstream manual(POSENC_FIXTURES "/../../docs/model-families.md");
  std::string word;
  while (manual >> word && word != "##") continue;
  while (manual >> word) {
    if (word[0] == '`') in_manual.insert(word.substr(1, word.rfind('`') - 1));
  }
  EXPECT_EQ(in_tables, in_record);
  EXPECT_EQ(in_tables, in_manual);
}

TEST(HfFamilies, AChecksumNoticesASmallMisreading) {
  const std::map<std::string, Json> edits = {{"llama", {{"rope_theta", 10001}}},
                                             {"mistral", {{"sliding_window", 6}}},
                                             {"gemma2", {{"attn_logit_softcapping", 51}}},
                                             {"roberta", {{"pad_token_id", 0}}},
                                             {"mt5", {{"relative_attention_max_distance", 30}}},
                                             {"sam_vision_model", {{"global_attn_indexes", {2}}}}};
  for (const auto& [type, edit] : edits) {
    const Json& cases = recorded().at(type).at("cases");
    const Json& on = cases.size() > 1 && cases[1][0].empty() ? cases[1] : cases[0];
    const Json& plan = on[1].is_object() ? on[1] : cases[0][1];
    const auto error = [&](const Json& config) {
      const support::ConfigFacts facts(pe::hf::parse_config(config.dump()), plan);
      return std::abs(facts.checksum() - on[2].get<double>());
    };
    EXPECT_LT(error(switched_on(type)), tolerance) << type;
    EXPECT_GT(error(merged(switched_on(type), edit)), 10 * tolerance) << type;
  }
}

}  // namespace hf_families_test
