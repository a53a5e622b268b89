// Small model configs for tests, written as changes to one with the usual sizes.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "posenc/hf_config.hpp"

namespace support {

/// Two layers of four heads of width 16, unless `members` (JSON without its braces) says otherwise.
inline posenc::hf::Config small_config(const std::string& family, const std::string& members = "") {
  nlohmann::json json = {{"model_type", family},     {"hidden_size", 64},
                         {"num_hidden_layers", 2},   {"num_attention_heads", 4},
                         {"num_key_value_heads", 2}, {"max_position_embeddings", 256}};
  json.update(nlohmann::json::parse("{" + members + "}"));
  return posenc::hf::parse_config(json.dump(), "small.json");
}

}  // namespace support
