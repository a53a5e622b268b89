// Encodings from a model's config.json.
#include "c/src/tensors.hpp"
#include "posenc/hf_config.hpp"

struct posenc_config {
  posenc::hf::Config held;
};

namespace posenc::c {
namespace {

hf::Config part_of(const hf::Config& whole, const char* part) {
  if (!part) return whole;
  const std::string_view name = part;
  if (name == "encoder") return whole.encoder();
  if (name == "decoder") return whole.decoder();
  if (name == "cross_attention") return whole.cross_attention();
  return whole.part(name);
}

posenc_layer layer_of(const hf::Config& config, Index index) {
  posenc_layer layer{};
  layer.layers = config.layers();
  if (!config.has_attention(index)) return layer;
  const hf::LayerInfo info = config.layer_info(index);
  layer.has_attention = 1;
  layer.heads = info.heads;
  layer.kv_heads = info.kv_heads;
  layer.head_dim = info.head_dim;
  layer.value_dim = info.value_dim;
  layer.causal = info.causal;
  layer.window = info.window.value_or(0);
  layer.kv_from = info.kv_from.value_or(index);
  layer.raw_keys = info.raw_keys;
  layer.has_sinks = info.has_sinks;
  layer.data_width = info.query_data_width;
  layer.position_axes = info.position_axes;
  return layer;
}

/// C has no call that lists the tables, so the refusal does.
void require_table_count(const std::vector<hf::TableInfo>& wanted, std::size_t count) {
  const bool has_embedding = !wanted.empty() && wanted.back().is_embedding;
  if (count == wanted.size() || (has_embedding && count + 1 == wanted.size())) return;
  std::ostringstream list;
  for (const hf::TableInfo& table : wanted) {
    list << "; " << table.name << ", " << table.shape.rows << " x " << table.shape.cols
         << (table.is_embedding ? ", which only embeddings need" : "");
  }
  detail::fail("there are ", count, " tables, but the layer takes ", wanted.size(), list.str());
}

}  // namespace

extern "C" posenc_status posenc_config_read(const char* path, const char* part,
                                            posenc_config** config) {
  return guarded(__func__, [&] {
    posenc_config*& result = required(config, "the place for the config");
    const std::string_view bytes = &required(path, "the path");
    const std::u8string in_utf8(bytes.begin(), bytes.end());
    result = new posenc_config{part_of(hf::read_config(in_utf8), part)};
  });
}

extern "C" posenc_status posenc_config_parse(const char* text, std::size_t bytes, const char* part,
                                             posenc_config** config) {
  return guarded(__func__, [&] {
    posenc_config*& result = required(config, "the place for the config");
    const std::span<const char> all = required(text, bytes, "the text");
    result = new posenc_config{part_of(hf::parse_config({all.data(), all.size()}), part)};
  });
}

extern "C" posenc_status posenc_config_free(posenc_config* config) {
  return guarded(__func__, [&] { delete config; });
}

extern "C" posenc_status posenc_config_layer(const posenc_config* config, std::int64_t index,
                                             posenc_layer* layer) {
  return guarded(__func__, [&] {
    const std::size_t size = size_of(layer, "the layer");
    posenc_layer found = layer_of(required(config, "the config").held, index);
    found.size = size;
    std::memset(layer, 0, size);
    std::memcpy(layer, &found, std::min(size, sizeof found));
  });
}

extern "C" posenc_status posenc_config_encoding(const posenc_config* config, std::int64_t index,
                                                std::int64_t tokens,
                                                const posenc_tensor* const* tables,
                                                std::size_t table_count,
                                                posenc_encoding** encoding) {
  return guarded(__func__, [&] {
    posenc_encoding*& result = required(encoding, "the place for the encoding");
    const hf::Config& stack = required(config, "the config").held;
    require_table_count(stack.tables(index, tokens), table_count);
    result = new posenc_encoding{
        stack.layer<float>(index, tokens, tables_of(tables, table_count)).encoding};
  });
}

}  // namespace posenc::c
