// From a Hugging Face config.json to each layer's encoding and options. Needs nlohmann/json.
//
//   auto layer = hf::read_config("models/llama").layer<float>(index, tokens_in_use);
//   attention(q, k, v, out, layer.encoding, layer.options);
//
// Nothing is guessed: what is unknown, missing or ill-typed is an Error naming the file and key.
#pragma once

#include "posenc/platform/hide_macros.hpp"

#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "posenc/hf/config.hpp"
#include "posenc/posenc.hpp"

namespace posenc::hf {

/// From the text of a config. Errors call it by `name`.
inline Config parse_config(std::string_view text, const std::string& name = "config.json") {
  const auto file =
      std::make_shared<const detail::File>(detail::File{name, detail::parse_json(text, name)});
  return Config(detail::read_model(file, {nullptr, &file->json, ""}));
}

/// From a file, or from the config.json in a folder. The file may have up to 16 MB.
inline Config read_config(std::filesystem::path path) {
  std::error_code ignored;  // Opening the file fails next.
  if (std::filesystem::is_directory(path, ignored)) path /= "config.json";
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 4096> piece{};
  while (file && text.size() <= detail::max_file_bytes) {
    file.read(piece.data(), piece.size());
    text.append(piece.data(), static_cast<std::size_t>(file.gcount()));
  }
  require(file || file.eof(), path.string(), ": does not exist or cannot be read");
  return parse_config(text, path.string());
}

}  // namespace posenc::hf

#include "posenc/platform/restore_macros.hpp"
