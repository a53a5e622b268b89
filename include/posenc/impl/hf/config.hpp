// Defines the calls of a Config, and those that read one.
#pragma once

#include <array>
#include <filesystem>
#include <fstream>

#include "posenc/hf/config.hpp"
#include "posenc/impl/hf/make_layer.hpp"
#include "posenc/impl/hf/read_model.hpp"

// The compiled library holds the one copy of each.
#ifdef POSENC_BUILDS_KERNELS
#define POSENC_DEFINE
#else
#define POSENC_DEFINE inline
#endif

namespace posenc::hf {
// NOLINTBEGIN(misc-definitions-in-headers): where these are not inline, one file includes them.

POSENC_DEFINE Config::Config(detail::Model model)
    : model_(std::make_shared<const detail::Model>(std::move(model))),
      stack_(model_->stacks.size() == 1 ? model_->stacks.data() : nullptr) {}

POSENC_DEFINE const std::string& Config::model_type() const { return model_->type; }

POSENC_DEFINE bool Config::is_encoder_decoder() const { return model_->stacks.size() > 1; }

POSENC_DEFINE std::vector<std::string> Config::parts() const {
  std::vector<std::string> names;
  for (const detail::Part& part : model_->parts) names.emplace_back(part.section->key);
  return names;
}

POSENC_DEFINE Config Config::part(std::string_view name) const {
  for (const detail::Part& part : model_->parts) {
    if (part.section->key == name) return Config(detail::read_model(model_->file, part));
  }
  detail::fail(file(), ": ", model_type(), " has no part \"", detail::excerpt(name, 60),
               "\" that posenc reads; see parts()");
}

POSENC_DEFINE Index Config::layers() const { return std::ssize(stack().layers); }

POSENC_DEFINE Index Config::hidden_size() const { return stack().hidden_size; }

POSENC_DEFINE std::optional<Position> Config::max_positions() const {
  return stack().max_positions;
}

POSENC_DEFINE bool Config::has_attention(Index index) const {
  return rule(index).type != detail::LayerType::linear;
}

POSENC_DEFINE LayerInfo Config::layer_info(Index index) const { return attending(index).info; }

POSENC_DEFINE std::vector<TableInfo> Config::tables(Index index, Position tokens) const {
  require_tokens(tokens);
  return detail::tables_of(stack(), attending(index), tokens);
}

POSENC_DEFINE std::optional<RopeSettings> Config::rope(Index index, Position tokens) const {
  require_tokens(tokens);
  if (rule(index).scheme != detail::Scheme::rope || stack().axes == detail::Axes::axial_apart ||
      rule(index).norm_epsilon)
    return {};
  return rule(index).rope->at_length(tokens);
}

POSENC_DEFINE std::string Config::describe(Index index) const {
  return detail::describe(stack(), rule(index));
}

POSENC_DEFINE const std::string& Config::file() const { return model_->file->name; }

POSENC_DEFINE Config Config::select(std::size_t stack) const {
  require(is_encoder_decoder(), file(), ": ", model_type(), " is not an encoder-decoder");
  Config selected = *this;
  selected.stack_ = &model_->stacks[stack];
  return selected;
}

POSENC_DEFINE const detail::Stack& Config::stack() const {
  require(stack_ != nullptr, file(), ": ", model_type(),
          " is an encoder-decoder; choose encoder(), decoder() or cross_attention() first");
  return *stack_;
}

POSENC_DEFINE const detail::LayerRule& Config::rule(Index index) const {
  require(index >= 0 && index < layers(), file(), ": there is no layer ", index,
          "; they run from 0 to ", layers() - 1);
  return stack().layers[static_cast<std::size_t>(index)];
}

POSENC_DEFINE const detail::LayerRule& Config::attending(Index index) const {
  if (!has_attention(index))
    detail::fail(file(), ": layer ", index, " has ", describe(index), "; see has_attention()");
  return rule(index);
}

POSENC_DEFINE Index Config::of_every_layer(Index LayerInfo::*size, const char* name) const {
  const Index first = stack().layers[0].info.*size;
  for (const detail::LayerRule& layer : stack().layers) {
    require(layer.info.*size == first, file(), ": the layers differ in their ", name,
            "; see layer_info()");
  }
  return first;
}

POSENC_DEFINE void Config::require_tokens(Position tokens) const {
  require(tokens >= 0 && tokens <= max_position + 1, file(), ": the tokens in use are ", tokens,
          ", but must be 0 to ", max_position + 1);
}

POSENC_DEFINE detail::TableRule Config::check_tables(Index index, Position tokens,
                                                     std::span<const TableShape> given) const {
  const std::vector<TableInfo> wanted = tables(index, tokens);
  require(given.empty() || !wanted.empty(), file(),
          ": a table was given, but these layers have none");
  require(given.size() <= wanted.size(), file(), ": ", given.size(),
          " tables were given, but the layer takes ", wanted.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const TableInfo& table = wanted[i];
    if (i == given.size()) {
      require(table.is_embedding, file(), ": ", model_type(), " has learned ", table.name,
              "; pass its table to layer(), as tables() lists it");
      break;
    }
    require(given[i].rows == table.shape.rows && given[i].cols == table.shape.cols, file(),
            ": the table is ", given[i].rows, " x ", given[i].cols, ", but must be ",
            table.shape.rows, " x ", table.shape.cols, " (", table.name, ")");
  }
  const detail::LayerRule& layer = rule(index);
  const bool embeds = !given.empty() && wanted[given.size() - 1].is_embedding;
  return {layer.scheme,     layer.info,
          stack().relative, layer.query_growth,
          layer.has_gains,  embeds ? std::optional(stack().embedding.offset) : std::nullopt};
}

POSENC_DEFINE Needs Config::needs(Index index) const {
  const detail::LayerRule& layer = rule(index);
  return {detail::make_mask(layer.info), layer.scale, stack().softcap, layer.info.has_sinks};
}

POSENC_DEFINE Config parse_config(std::string_view text, const std::string& name) {
  const auto file =
      std::make_shared<const detail::File>(detail::File{name, detail::parse_json(text, name)});
  return Config(detail::read_model(file, {nullptr, &file->json, ""}));
}

namespace detail {

inline Config read_path(std::filesystem::path path) {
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

POSENC_DEFINE Config read_file(std::string_view path) { return read_path(path); }
POSENC_DEFINE Config read_file(std::u8string_view path) { return read_path(path); }

}  // namespace detail
// NOLINTEND(misc-definitions-in-headers)
}  // namespace posenc::hf

#undef POSENC_DEFINE
