// Prints what each layer of a model uses:  describe_config path/to/model
#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "posenc/hf_config.hpp"

namespace pe = posenc;

/// Layers that are alike share a line: "layers 0-4, 6-10: ...".
void print_stack(const std::string& name, const pe::hf::Config& stack) {
  std::cout << name << ": " << stack.heads() << " heads, " << stack.kv_heads()
            << " KV heads, key width " << stack.head_dim() << ", value width " << stack.value_dim()
            << '\n';
  std::vector<std::string> kinds;
  std::map<std::string, std::string> layers_of;
  for (pe::Index layer = 0; layer < stack.layers(); ++layer) {
    const std::string kind = stack.describe(layer);
    std::string& layers = layers_of[kind];
    if (layers.empty()) kinds.push_back(kind);
    layers += (layers.empty() ? "" : ", ") + std::to_string(layer);
    const pe::Index first = layer;
    while (layer + 1 < stack.layers() && stack.describe(layer + 1) == kind) ++layer;
    if (layer > first) layers.append("-").append(std::to_string(layer));
  }
  for (const std::string& kind : kinds) {
    std::cout << "  layers " << layers_of[kind] << ": " << kind << '\n';
  }
}

int main(int argc, char** argv) {
  CLI::App app("Prints the positional encoding, mask and scale of each layer of a model.");
  std::string path;
  app.add_option("config", path, "A config.json, or a folder that holds one")->required();
  CLI11_PARSE(app, argc, argv);

  try {
    const pe::hf::Config config = pe::hf::read_config(path);
    if (config.is_encoder_decoder()) {
      print_stack(config.model_type() + " encoder", config.encoder());
      print_stack(config.model_type() + " decoder", config.decoder());
      print_stack(config.model_type() + " cross-attention", config.cross_attention());
    } else {
      print_stack(config.model_type(), config);
    }
  } catch (const pe::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
