// A text file as bytes, split into a part to train on and a held-out end.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <posenc/posenc.hpp>
#include <string>
#include <vector>

#include "recall.hpp"
#include "settings.hpp"

namespace train_short {

// The same text gives the same bytes wherever it was saved: no byte-order mark, "\n" for every line
// end, and no white space at the end.
inline std::string read_text(const std::string& path) {
  using posenc::require;
  require(std::filesystem::exists(path), "the text ", path, " does not exist");
  require(std::filesystem::is_regular_file(path), "the text ", path, " is not a regular file");
  const auto size = std::filesystem::file_size(path);
  require(size <= 1U << 30U, "the text ", path, " has ", size, " bytes; the limit is 1 GiB");

  std::string text(size, '\0');
  std::ifstream file(path, std::ios::binary);
  require(file.read(text.data(), std::ssize(text)).good(), "the text ", path, " cannot be read");
  require(text.find('\0') == std::string::npos, "the text ", path,
          " has zero bytes in it, so it is binary or UTF-16; save it as UTF-8");

  std::size_t kept = 0;
  for (std::size_t i = text.starts_with("\xEF\xBB\xBF") ? 3 : 0; i < size; ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  text.erase(text.find_last_not_of(" \t\n") + 1);
  return text;
}

class Corpus {
 public:
  // Holds out a tenth of the text, or --eval-bytes if that is less, in whole pieces of the longest
  // length: every evaluation length then scores the same bytes.
  Corpus(const std::string& path, const Recipe& recipe) : text_(read_text(path)) {
    const Index piece = longest_factor * recipe.length;
    const Index size = std::ssize(text_);
    posenc::require(size >= 2 * (piece + 1), "the text ", path, " is too short: it has ", size,
                    " bytes, and --length ", recipe.length, " needs ", 2 * (piece + 1));
    posenc::require(!recipe.plants_keys() || std::ranges::none_of(bytes(), is_reserved),
                    "the text ", path,
                    " has control bytes that keys are made of (1, 2, or 14 to 29); remove them");
    const Index scored = std::clamp(size / 10, piece, recipe.eval_bytes) / piece * piece;
    split_ = size - scored - 1;
  }

  Bytes training() const { return bytes().first(split_); }

  // One byte more than is scored, as the first has nothing to be predicted from.
  Bytes held_out() const { return bytes().subspan(split_); }

  Index scored() const { return std::ssize(held_out()) - 1; }

  Bytes bytes() const {
    return {reinterpret_cast<const std::uint8_t*>(text_.data()), text_.size()};
  }

  std::size_t hash() const { return std::hash<std::string>()(text_); }

 private:
  std::string text_;
  Index split_ = 0;
};

}  // namespace train_short
