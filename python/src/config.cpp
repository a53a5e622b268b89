// Hugging Face configs.
#include <nanobind/stl/filesystem.h>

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
  for (const Input& table : given) tables.push_back(matrix_of<S>(table));
  return config.layer<S>(index, tokens, tables);
}

void bind_descriptions(nb::module_& module) {
  immutable_class<LayerInfo>(module, "LayerInfo",
                             "A layer's sizes, the keys that it sees, and its inputs.")
      .def_ro("heads", &LayerInfo::heads)
      .def_ro("kv_heads", &LayerInfo::kv_heads)
      .def_ro("head_dim", &LayerInfo::head_dim)
      .def_ro("value_dim", &LayerInfo::value_dim)
      .def_ro("causal", &LayerInfo::causal)
      .def_ro("window", &LayerInfo::window)
      .def_ro("chunk", &LayerInfo::chunk)
      .def_ro("kv_from", &LayerInfo::kv_from)
      .def_ro("raw_keys", &LayerInfo::raw_keys)
      .def_ro("has_sinks", &LayerInfo::has_sinks)
      .def_ro("query_data_width", &LayerInfo::query_data_width)
      .def_ro("position_axes", &LayerInfo::position_axes)
      .def_ro("grid", &LayerInfo::grid)
      .def_ro("window_shift", &LayerInfo::window_shift);
  immutable_class<TableInfo>(module, "TableInfo", "A learned table that a layer takes.")
      .def_ro("name", &TableInfo::name)
      .def_prop_ro(
          "shape",
          [](const TableInfo& table) { return std::pair(table.shape.rows, table.shape.cols); })
      .def_prop_ro("per_layer", [](const TableInfo& table) { return table.shape.per_layer; })
      .def_ro("is_embedding", &TableInfo::is_embedding);
}

}  // namespace

void bind_config(nb::module_& module) {
  using Tables = const std::vector<Input>&;
  bind_descriptions(module);
  immutable_class<Config>(module, "Config", "See posenc.Config.")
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
      .def("layer_info", &Config::layer_info)
      .def("tables", &Config::tables)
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
        return nb::make_tuple(Mask{options.mask}, options.scale, options.softcap);
      });
  module.def("read_config", &pe::hf::read_config<std::filesystem::path>);
  module.def("parse_config", [](std::string_view text) { return pe::hf::parse_config(text); });
}

}  // namespace binding
