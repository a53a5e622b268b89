// Hugging Face configs.
#include "options.hpp"
#include "posenc/hf_config.hpp"

namespace binding {
namespace {

using pe::hf::Config;
using pe::hf::Layer;
using pe::hf::LayerInfo;
using pe::hf::TableInfo;

template <class S>
Layer<S> layer_of(const Config& config, const std::vector<Input>& given, Index index,
                  Position tokens) {
  std::vector<pe::RowMatrix<S>> tables;
  tables.reserve(given.size());
  for (const Input& table : given)
    tables.push_back(table.ndim() == 1 ? row_of<S>(table, "a table") : matrix_of<S>(table));
  return config.layer<S>(index, tokens, tables);
}

// These two give the fields of Python's tuples, in their order.

nb::tuple layer_info(const Config& config, Index index) {
  const LayerInfo info = config.layer_info(index);
  nb::object grid = nb::none();
  if (info.grid) grid = nb::make_tuple(info.grid->rows, info.grid->columns, info.grid->prefix);
  return nb::make_tuple(info.heads, info.kv_heads, info.head_dim, info.value_dim, info.causal,
                        info.window, info.chunk, info.kv_from, info.raw_keys, info.has_sinks,
                        info.query_data_width, info.position_axes, info.window_shift, grid);
}

nb::list tables_of(const Config& config, Index index, Position tokens) {
  nb::list tables;
  for (const TableInfo& table : config.tables(index, tokens)) {
    tables.append(nb::make_tuple(table.name, std::pair(table.shape.rows, table.shape.cols),
                                 table.shape.per_layer, table.is_embedding));
  }
  return tables;
}

}  // namespace

void bind_config(nb::module_& module) {
  using Tables = const std::vector<Input>&;
  nb::class_<Config>(module, "Config", "See posenc.Config.")
      .def("model_type", &Config::model_type)
      .def("is_encoder_decoder", &Config::is_encoder_decoder)
      .def("encoder", &Config::encoder)
      .def("decoder", &Config::decoder)
      .def("cross_attention", &Config::cross_attention)
      .def("parts", &Config::parts)
      .def("part", &Config::part)
      .def("layers", &Config::layers)
      .def("hidden_size", &Config::hidden_size)
      .def("max_positions", &Config::max_positions)
      .def("has_attention", &Config::has_attention)
      .def("layer_info", &layer_info)
      .def("tables", &tables_of)
      .def("rope", &Config::rope)
      .def("describe", &Config::describe)
      .def("float_encoding",
           [](const Config& self, Tables tables, Index index, Position tokens) {
             return layer_of<float>(self, tables, index, tokens).encoding;
           })
      .def("double_encoding",
           [](const Config& self, Tables tables, Index index, Position tokens) {
             return layer_of<double>(self, tables, index, tokens).encoding;
           })
      .def("options", [](const Config& self, Tables tables, Index index, Position tokens) {
        const pe::AttentionOptions options = layer_of<float>(self, tables, index, tokens).options;
        return nb::make_tuple(options.scale, options.softcap);
      });
  module.def("parse_config", [](const nb::bytes& text, const std::string& name) {
    return pe::hf::parse_config({text.c_str(), text.size()}, name);
  });
}

}  // namespace binding
