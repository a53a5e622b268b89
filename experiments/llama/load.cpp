// Loads a Hugging Face folder. posenc reads what the config says of attention; the rest is here.
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>

#include "experiments/support/safetensors.hpp"
#include "model.hpp"

namespace llama {
namespace {

class Settings {
 public:
  explicit Settings(const std::filesystem::path& path)
      : path_(path.string()), json_(nlohmann::json::parse(std::ifstream(path))) {}

  template <class T>
  T get(const std::string& key, std::optional<T> fallback = std::nullopt) const {
    if (!json_.contains(key) || json_[key].is_null()) {
      pe::require(fallback.has_value(), path_, ": '", key, "' is missing");
      return *fallback;
    }
    try {
      return json_[key].get<T>();
    } catch (const nlohmann::json::type_error&) {
      throw pe::Error(path_ + ": '" + key + "' cannot be " + json_[key].dump());
    }
  }

  Index size(const std::string& key) const {
    const auto value = get<double>(key);
    pe::require(value >= 1 && value <= 1e9 && value == std::floor(value), path_, ": '", key,
                "' is ", value, ", not a whole number from 1 to 1e9");
    return static_cast<Index>(value);
  }

 private:
  std::string path_;
  nlohmann::json json_;
};

// Hands out the tensors and keeps count: one left over, such as a bias or a further layer, would
// otherwise be ignored in silence.
class Weights {
 public:
  explicit Weights(const std::filesystem::path& path) : path_(path.string()), file_(path) {}

  bool contains(const std::string& module) const { return file_.contains(module + ".weight"); }

  Matrix take(const std::string& module, const support::Safetensors::Shape& shape) {
    const std::string name = module + ".weight";
    const std::vector<float> values = file_.values<float>(name, shape);
    const Eigen::Map<const Matrix> matrix(values.data(), std::ssize(values) / shape.back(),
                                          shape.back());
    pe::require(matrix.allFinite(), path_, ": tensor '", name, "' holds NaN or infinity");
    taken_.insert(name);
    return matrix;
  }

  void require_all_taken() const {
    for (const std::string& name : file_.names()) {
      pe::require(taken_.contains(name) || name.ends_with("rotary_emb.inv_freq"), path_,
                  ": tensor '", name, "' has no place in the model that config.json describes");
    }
  }

 private:
  std::string path_;
  support::Safetensors file_;
  std::set<std::string> taken_;
};

Layer take_layer(Weights& weights, const pe::hf::Config& config, Index index, Index mlp_width) {
  const std::string prefix = "model.layers." + std::to_string(index) + ".";
  const Index width = config.hidden_size();
  const Index q_width = config.heads() * config.head_dim();
  const Index kv_width = config.kv_heads() * config.head_dim();
  return {.attention_norm = weights.take(prefix + "input_layernorm", {width}),
          .mlp_norm = weights.take(prefix + "post_attention_layernorm", {width}),
          .query = weights.take(prefix + "self_attn.q_proj", {q_width, width}),
          .key = weights.take(prefix + "self_attn.k_proj", {kv_width, width}),
          .value = weights.take(prefix + "self_attn.v_proj", {kv_width, width}),
          .output = weights.take(prefix + "self_attn.o_proj", {width, q_width}),
          .gate = weights.take(prefix + "mlp.gate_proj", {mlp_width, width}),
          .up = weights.take(prefix + "mlp.up_proj", {mlp_width, width}),
          .down = weights.take(prefix + "mlp.down_proj", {width, mlp_width})};
}

}  // namespace

Model load(const std::filesystem::path& folder) {
  const std::string path = (folder / "config.json").string();
  Model model{.config = pe::hf::read_config(path)};
  const Settings settings(path);
  pe::require(model.config.model_type() == "llama", path, ": this runner takes 'llama' models, ",
              "but 'model_type' is '", model.config.model_type(), "'");
  pe::require(settings.get<std::string>("hidden_act", "silu") == "silu", path,
              ": this runner needs 'hidden_act' to be 'silu'");
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    pe::require(!settings.get<bool>(key, false), path, ": this runner has no '", key, "'");
  }
  model.norm_epsilon = static_cast<float>(settings.get<double>("rms_norm_eps", 1e-6));
  pe::require(model.norm_epsilon > 0, path, ": 'rms_norm_eps' must be positive");

  Weights weights(folder / "model.safetensors");
  const Index width = model.config.hidden_size();
  const Index vocabulary = settings.size("vocab_size");
  const Index mlp_width = settings.size("intermediate_size");
  model.embedding = weights.take("model.embed_tokens", {vocabulary, width});
  model.final_norm = weights.take("model.norm", {width});
  if (weights.contains("lm_head") || !settings.get<bool>("tie_word_embeddings", false)) {
    model.untied_head = weights.take("lm_head", {vocabulary, width});
  }
  for (Index index = 0; index < model.config.layers(); ++index) {
    model.layers.push_back(take_layer(weights, model.config, index, mlp_width));
  }
  weights.require_all_taken();
  return model;
}

}  // namespace llama
