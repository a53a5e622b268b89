// libFuzzer target: any bytes are either refused with an Error that names the file, or give a
// config all of whose layers can be built.
//
//   clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
//       -Iinclude -isystem /usr/include/eigen3 tests/fuzz/config_fuzzer.cpp -o config_fuzzer
//   ./config_fuzzer -max_total_time=600 COPY_OF_A_FOLDER_OF_CONFIGS
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "posenc/hf_config.hpp"

namespace {

namespace pe = posenc;
using Json = nlohmann::json;

void build_layers(const pe::hf::Config& config) {
  for (const pe::Index index : {pe::Index{0}, config.layers() - 1}) {
    if (config.describe(index).empty()) std::abort();
    if (!config.has_attention(index)) continue;
    const pe::Position tokens = index == 0 ? 1 : pe::max_position;
    const std::vector<pe::hf::TableInfo> wanted = config.tables(index, tokens);
    std::vector<pe::RowMatrix<float>> tables;
    for (const pe::hf::TableInfo& table : wanted) {
      if (table.shape.rows < 1 << 16 && table.shape.rows * table.shape.cols < 1 << 16)
        tables.emplace_back(pe::RowMatrix<float>::Zero(table.shape.rows, table.shape.cols));
    }
    if (tables.size() == wanted.size()) config.layer<float>(index, tokens, tables);
  }
}

void build_stacks(const pe::hf::Config& config) {
  if (!config.is_encoder_decoder()) return build_layers(config);
  for (const auto& stack : {config.encoder(), config.decoder(), config.cross_attention()})
    build_layers(stack);
}

/// One leaf of a config, to be given to another or set to an extreme.
Json::json_pointer pick_leaf(const Json& json, std::minstd_rand& random) {
  Json::json_pointer place;
  for (const Json* at = &json; at->is_object() && !at->empty();) {
    const auto member = std::next(at->begin(), static_cast<int>(random() % at->size()));
    place /= member.key();
    at = &*member;
    if (random() % 4 == 0) break;
  }
  return place;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector<pe::hf::Config> configs;
  try {
    configs.push_back(pe::hf::parse_config({reinterpret_cast<const char*>(data), size}, "input"));
    for (const std::string& key : configs[0].parts()) configs.push_back(configs[0].part(key));
  } catch (const pe::Error& error) {
    const std::string message = error.what();
    if (!message.starts_with("input: ") || message.size() > 1000) std::abort();
  }
  for (const pe::hf::Config& config : configs) build_stacks(config);
  return 0;
}

/// Most changes of bytes only break the JSON, so this one works on whole values.
extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second,
                                                 std::size_t second_size, std::uint8_t* out,
                                                 std::size_t capacity, unsigned seed) {
  static const Json extremes = Json::parse(R"([null, true, false, "", [], {}, -1, 0, 1e-320, 1e-4,
      0.5, 1, 1.0000000001, 2, 3, 4, 1024, 4096, 16384, 1048576, 1e9, 4294967296, 1e18, 1e308])");
  std::minstd_rand random(seed);
  try {
    Json config = Json::parse(first, first + first_size);
    const Json donor = Json::parse(second, second + second_size);
    const Json::json_pointer leaf = pick_leaf(random() % 2 ? config : donor, random);
    config[leaf] =
        donor.contains(leaf) && random() % 2 ? donor[leaf] : extremes[random() % extremes.size()];
    const std::string text = config.dump();
    if (text.size() > capacity) return 0;
    std::copy(text.begin(), text.end(), out);
    return text.size();
  } catch (const Json::exception&) {
    return 0;
  }
}
