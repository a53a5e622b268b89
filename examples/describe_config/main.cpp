// Prints what each layer of a model uses:  describe_config path/to/model
#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "posenc/hf_config.hpp"

namespace pe = posenc;

std::string sizes_of(const pe::hf::LayerInfo& info) {
  std::ostringstream text;
  text << info.heads << " heads, " << info.kv_heads << " KV heads, key width " << info.head_dim
       << ", value width " << info.value_dim;
  return text.str();
}

/// What `describe` leaves out, each on a line of its own.
std::string details_of(const pe::hf::Config& stack, pe::Index layer, const std::string& usual_sizes,
                       pe::Position tokens) {
  const pe::hf::LayerInfo info = stack.layer_info(layer);
  const char* line = "\n    ";
  std::ostringstream text;
  if (sizes_of(info) != usual_sizes) text << line << sizes_of(info);
  if (info.kv_from) text << line << "reads the cache of layer " << *info.kv_from;
  if (info.raw_keys) text << line << "a cache must keep its keys raw";
  if (info.position_axes > 1) text << line << "positions with " << info.position_axes << " axes";
  if (info.query_data_width > 0) text << line << "query data of width " << info.query_data_width;
  if (info.grid) {
    text << line << "a sequence is " << info.grid->rows << " x " << info.grid->columns
         << " patches";
    if (info.grid->prefix > 0) text << ", after a prefix of " << info.grid->prefix;
    if (info.window_shift > 0) text << ", shifted by " << info.window_shift;
  }
  const std::vector<pe::hf::TableInfo> for_one_token = stack.tables(layer, 1);
  auto shortest = for_one_token.begin();
  for (const pe::hf::TableInfo& table : stack.tables(layer, tokens)) {
    text << line << "table of " << table.name << ": " << table.shape.rows << " x "
         << table.shape.cols << (table.shape.per_layer ? ", its own" : ", shared");
    if ((shortest++)->shape.rows != table.shape.rows) text << ", at " << tokens << " tokens";
  }
  return text.str();
}

/// Layers that are alike share a line: "layers 0-4, 6-10: ...".
void print_stack(const std::string& name, const pe::hf::Config& stack, pe::Position tokens) {
  std::string usual_sizes;
  std::vector<std::string> kind_of;
  for (pe::Index layer = 0; layer < stack.layers(); ++layer) {
    kind_of.push_back(stack.describe(layer));
    if (!stack.has_attention(layer)) continue;
    if (usual_sizes.empty()) usual_sizes = sizes_of(stack.layer_info(layer));
    kind_of.back() += details_of(stack, layer, usual_sizes, tokens);
  }
  std::vector<std::string> kinds;
  std::map<std::string, std::string> layers_of;
  for (std::size_t layer = 0; layer < kind_of.size(); ++layer) {
    std::string& layers = layers_of[kind_of[layer]];
    if (layers.empty()) kinds.push_back(kind_of[layer]);
    layers += (layers.empty() ? "" : ", ") + std::to_string(layer);
    const std::size_t first = layer;
    while (layer + 1 < kind_of.size() && kind_of[layer + 1] == kind_of[first]) ++layer;
    if (layer > first) layers.append("-").append(std::to_string(layer));
  }
  std::cout << name << ": " << usual_sizes << '\n';
  for (const std::string& kind : kinds) {
    std::cout << "  layers " << layers_of[kind] << ": " << kind << '\n';
  }
}

void print_model(const std::string& name, const pe::hf::Config& config, pe::Position tokens) {
  if (config.is_encoder_decoder()) {
    print_stack(name + " encoder", config.encoder(), tokens);
    print_stack(name + " decoder", config.decoder(), tokens);
    print_stack(name + " cross-attention", config.cross_attention(), tokens);
  } else {
    print_stack(name, config, tokens);
  }
  for (const std::string& key : config.parts()) {
    try {
      const pe::hf::Config part = config.part(key);
      print_model(key + " (" + part.model_type() + ")", part, tokens);
    } catch (const pe::Error& error) {
      std::cout << key << " is not read: " << error.what() << '\n';
    }
  }
}

int main(int argc, char** argv) {
  CLI::App app("Prints the positional encoding, mask, scale and tables of each layer of a model.");
  std::string path;
  pe::Position tokens = 512;
  app.add_option("config", path, "A config.json, or a folder that holds one")->required();
  app.add_option("--tokens", tokens, "The length, for tables that depend on it")
      ->check(CLI::Range(pe::Position{1}, pe::max_position))
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  try {
    const pe::hf::Config config = pe::hf::read_config(path);
    print_model(config.model_type(), config, tokens);
  } catch (const pe::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
