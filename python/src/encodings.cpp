// The encodings' settings, and a constructor of each encoding in float and in double.
#include "distance_bias.hpp"
#include "options.hpp"
#include "posenc/hf/layer_info.hpp"

namespace binding {
namespace {

using pe::hf::RopeSettings;
using OptionalIndex = std::optional<Index>;

struct Scaling {
  pe::Scaling function;
};

void bind_enums(nb::module_& module) {
  nb::enum_<pe::Pairing>(module, "Pairing", "Which two channels RoPE rotates together.")
      .value("halves", pe::Pairing::halves)
      .value("adjacent", pe::Pairing::adjacent);
  nb::enum_<pe::RopePlacement>(module, "RopePlacement", "Which end of a wider head RoPE rotates.")
      .value("start", pe::RopePlacement::start)
      .value("end", pe::RopePlacement::end);
  nb::enum_<pe::SinusoidalLayout>(module, "SinusoidalLayout", "The paper's, Marian's or fairseq's.")
      .value("interleaved", pe::SinusoidalLayout::interleaved)
      .value("concatenated", pe::SinusoidalLayout::concatenated)
      .value("endpoint", pe::SinusoidalLayout::endpoint);
  nb::enum_<pe::T5Direction>(module, "T5Direction", "An encoder's buckets, or a decoder's.")
      .value("bidirectional", pe::T5Direction::bidirectional)
      .value("causal", pe::T5Direction::causal);
  nb::enum_<pe::KerpleForm>(module, "KerpleForm", "How KERPLE's bias falls with the distance.")
      .value("logarithmic", pe::KerpleForm::logarithmic)
      .value("power", pe::KerpleForm::power);
  nb::enum_<pe::GridLayout>(module, "GridLayout", "DETR's, RT-DETR's or MAE's.")
      .value("detr", pe::GridLayout::detr)
      .value("rows_first", pe::GridLayout::rows_first)
      .value("columns_first", pe::GridLayout::columns_first);
}

/// The constructor takes the aggregate's members in their order.
template <class Kind, class... Members, class... Extra>
void bind_scaling(nb::module_& module, const char* name, const Extra&... extra) {
  module.def(
      name, [](Members... members) { return Scaling{Kind{std::move(members)...}}; }, extra...);
}

void bind_scalings(nb::module_& module) {
  namespace scaling = pe::scaling;
  using List = std::vector<double>;
  using Amplitude = std::optional<double>;
  immutable_class<Scaling>(module, "Scaling",
                           "A change to RoPE's frequencies. See posenc.scaling.");
  bind_scaling<scaling::Linear, double>(module, "Linear", "factor"_a, "Divides every frequency.");
  bind_scaling<scaling::Ntk, double>(module, "Ntk", "factor"_a, "Raises the base.");
  bind_scaling<scaling::DynamicNtk, double, Position, Position>(
      module, "DynamicNtk", "factor"_a, "trained_length"_a, "tokens"_a,
      "Raises the base with the tokens in use: the largest position plus 1.");
  bind_scaling<scaling::Yarn, double, Position, double, double, bool, double, double, Amplitude>(
      module, "Yarn", "factor"_a, "trained_length"_a, "beta_fast"_a = 32.0, "beta_slow"_a = 1.0,
      "truncate"_a = true, "mscale"_a = 0.0, "mscale_all_dim"_a = 0.0,
      "attention_factor"_a = nb::none(),
      "Divides the slow frequencies, keeps the fast ones, and raises the amplitude.");
  bind_scaling<scaling::Llama3, double, Position, double, double>(
      module, "Llama3", "factor"_a, "trained_length"_a, "low_freq_factor"_a = 1.0,
      "high_freq_factor"_a = 4.0, "Divides the slow frequencies, and keeps the fast ones.");
  bind_scaling<scaling::LongRope, double, Position, Position, List, List, Amplitude>(
      module, "LongRope", "factor"_a, "trained_length"_a, "tokens"_a, "short_factor"_a,
      "long_factor"_a, "attention_factor"_a = nb::none(),
      "Divides each frequency by a factor of its own.");
  bind_scaling<scaling::Proportional, double, double>(
      module, "Proportional", "fraction"_a, "factor"_a = 1.0, "Rotates only the fastest pairs.");
  bind_scaling<scaling::Power, double>(module, "Power", "exponent"_a = 0.5,
                                       "Lowers the slow frequencies.");
  bind_scaling<scaling::Truncated, Position>(
      module, "Truncated", "trained_length"_a,
      "Stops the slowest pairs, and gives the next ones one frequency.");
}

template <class S>
pe::Rope<S> rope_of(const RopeSettings& rope) {
  return {rope.rotary_dim, rope.pairing, rope.options};
}

void bind_settings(nb::module_& module) {
  immutable_class<pe::RopeAxes>(module, "RopeAxes", "Which axis of a position turns each pair.")
      .def_static("sectioned", &pe::RopeAxes::sectioned, "sections"_a, "As in Qwen2-VL.")
      .def_static("interleaved", &pe::RopeAxes::interleaved, "sections"_a, "As in Qwen3-VL.");
  immutable_class<pe::PatchGrid>(module, "PatchGrid",
                                 "An image's patches, after `prefix` class tokens.")
      .def(nb::init<Index, Index, Index>(), "rows"_a, "columns"_a, "prefix"_a = 0)
      .def_ro("rows", &pe::PatchGrid::rows)
      .def_ro("columns", &pe::PatchGrid::columns)
      .def_ro("prefix", &pe::PatchGrid::prefix);
  module.def("grid_ids", &pe::grid_ids);
  immutable_class<RopeSettings>(module, "RopeSettings", "The arguments of a Rope.")
      .def(
          "__init__",
          [](RopeSettings* self, Index rotary_dim, pe::Pairing pairing, double base,
             pe::RopePlacement placement, const std::optional<pe::RopeAxes>& axes) {
            new (self) RopeSettings{
                rotary_dim, pairing, {base, {}, placement, axes.value_or(pe::RopeAxes{})}};
          },
          "rotary_dim"_a, "pairing"_a, "base"_a, "placement"_a, "axes"_a.none())
      .def_ro("rotary_dim", &RopeSettings::rotary_dim)
      .def("with_scaling",
           [](RopeSettings rope, const Scaling& scaling) {
             rope.options.scaling = scaling.function;
             return rope;
           })
      .def("frequencies", [](const RopeSettings& rope) {
        const pe::Frequencies frequencies = rope_of<double>(rope).frequencies();
        return std::pair(frequencies.values, frequencies.amplitude);
      });
}

/// Copies each part once.
template <class S>
pe::AnyEncoding<S> composed(std::vector<pe::AnyEncoding<S>> parts) {
  if (parts.empty()) return {};
  pe::AnyEncoding<S> whole = std::move(parts.front());
  for (auto& part : std::span(parts).subspan(1))
    whole = pe::Compose(std::move(whole), std::move(part));
  return whole;
}

/// Each takes its tables first.
template <class S>
void bind_constructors(nb::module_& module, const char* name) {
  using Any = pe::AnyEncoding<S>;
  using Table = const Input&;
  using Grid = const pe::PatchGrid&;
  using Rope = const RopeSettings&;
  constexpr auto matrix = &matrix_of<S>;
  // clang-format off
  immutable_class<Any>(module, name, "An encoding with a copy of its tables.")
      .def_prop_ro("is_causal", [](const Any& self) {
        return parts_of(self.needs(1).mask).right == 0; })
      .def_static("NoEncoding", [] { return Any(); })
      .def_static("Compose", &composed<S>, nb::keep_alive<0, 1>())
      .def_static("Needs", [](const Mask& mask, std::optional<double> scale,
                              std::optional<double> softcap, bool sinks) -> Any {
        pe::require(!mask.blocks, "Needs: the mask has blocks, which belong to a call");
        return pe::Needs{mask.mask, scale, softcap, sinks}; },
        "mask"_a, "scale"_a.none(), "softcap"_a.none(), "sinks"_a)
      .def_static("Absolute", [](Table table, Index offset) -> Any {
        return pe::Absolute<S>(matrix(table), {offset}); })
      .def_static("Sinusoidal", [](Index dim, pe::SinusoidalLayout layout, double base,
                                   Position offset) -> Any {
        return pe::Sinusoidal<S>(dim, {layout, base, offset}); })
      .def_static("Rope", [](Rope rope) -> Any { return rope_of<S>(rope); })
      .def_static("axial_rope", [](Index dim, pe::Pairing pairing, double base) -> Any {
        return pe::axial_rope<S>(dim, pairing, {base}); })
      .def_static("TableRope", [](Table cosines, Table sines, Index dim, pe::Pairing pairing,
                                  pe::RopePlacement placement) -> Any {
        return pe::TableRope<S>(dim, pairing, matrix(cosines), matrix(sines), {placement}); })
      .def_static("borrowing_table_rope", [](Table cosines, Table sines, Index dim,
                                             pe::Pairing pairing,
                                             pe::RopePlacement placement) -> Any {
        const auto cosine_rows = map_of<S>(cosines), sine_rows = map_of<S>(sines);
        return pe::TableRope<S>::borrowing(dim, pairing, cosine_rows, sine_rows, {placement}); },
        nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>())
      .def_static("ReRope", [](Rope rope, Position window, double leak,
                               std::optional<Position> log_n_length) -> Any {
        return pe::ReRope<S>(rope_of<S>(rope), window, {leak, log_n_length}); },
        "rope"_a, "window"_a, "leak"_a, "log_n_length"_a.none())
      .def_static("SelfExtend", [](Rope rope, Position window, Position group) -> Any {
        return pe::SelfExtend<S>(rope_of<S>(rope), window, group); })
      .def_static("DualChunk", [](Rope rope, Position chunk_size, Position local_size) -> Any {
        return pe::DualChunk<S>(rope_of<S>(rope), chunk_size, local_size); })
      .def_static("XPos", [](Index dim, Position centre, double base, double scale_base) -> Any {
        return pe::XPos<S>(dim, {centre, base, scale_base}); })
      .def_static("LogNQueryScale", [](Position length) -> Any {
        return pe::LogNQueryScale(length); })
      .def_static("SteppedQueryScale", [](Position length, double beta, Position offset) -> Any {
        return pe::SteppedQueryScale(length, beta, {offset}); })
      .def_static("Alibi", [](const std::vector<double>& slopes) -> Any {
        return pe::Alibi<S>(slopes); })
      .def_static("Kerple", [](Table table, pe::KerpleForm form) -> Any {
        return pe::Kerple<S>(matrix(table), form); })
      .def_static("Forgetting", []() -> Any { return pe::Forgetting(); })
      .def_static("DistanceBias", [](Table table, Index left) -> Any {
        return DistanceBias<S>(matrix(table), left); })
      .def_static("T5Bias", [](Table table, pe::T5Direction direction, Position max_distance,
                               OptionalIndex axis) -> Any {
        return pe::T5Bias<S>(matrix(table), direction, {max_distance, axis}); },
        "table"_a, "direction"_a, "max_distance"_a, "axis"_a.none())
      .def_static("GatedT5Bias", [](Table table, Position max_distance) -> Any {
        return pe::GatedT5Bias<S>(matrix(table), {max_distance}); })
      .def_static("Inkling", [](Table table, std::optional<Position> floor, double alpha) -> Any {
        return pe::Inkling<S>(matrix(table), {floor, alpha}); },
        "table"_a, "floor"_a.none(), "alpha"_a)
      .def_static("Shaw", [](Table keys, Index left, Index right, OptionalIndex heads) -> Any {
        return pe::Shaw<S>(left, right, matrix(keys), {heads}); },
        "keys"_a, "left"_a, "right"_a, "heads"_a.none())
      .def_static("Shaw", [](Table keys, Table values, Index left, Index right,
                             OptionalIndex heads) -> Any {
        return pe::Shaw<S>(left, right, matrix(keys), matrix(values), {heads}); },
        "keys"_a, "values"_a, "left"_a, "right"_a, "heads"_a.none())
      .def_static("Deberta", [](Table keys, Table queries, Index heads, Position max_distance,
                                bool bucketed) -> Any {
        return pe::Deberta<S>(heads, matrix(keys), matrix(queries), {max_distance, bucketed}); })
      .def_static("TransformerXl", [](Table keys, Table u, Table v, OptionalIndex left) -> Any {
        return pe::TransformerXl<S>(matrix(keys), matrix(u), matrix(v), {left}); },
        "keys"_a, "u"_a, "v"_a, "left"_a.none())
      .def_static("GridBias", [](Table table, Grid grid) -> Any {
        return pe::GridBias<S>(grid, matrix(table)); })
      .def_static("GridVectors", [](Table rows, Table columns, Grid grid) -> Any {
        return pe::GridVectors<S>(grid, matrix(rows), matrix(columns)); })
      .def_static("GridRope", [](Index dim, Grid grid, double base, pe::Pairing pairing) -> Any {
        return pe::GridRope<S>(dim, grid, {base, pairing}); })
      .def_static("GridSinusoidal", [](Index dim, Grid grid, pe::GridLayout layout,
                                       double base) -> Any {
        return pe::GridSinusoidal<S>(dim, grid, layout, {base}); });
  // clang-format on
}

}  // namespace

void bind_encodings(nb::module_& module) {
  bind_enums(module);
  bind_scalings(module);
  bind_settings(module);
  module.def(
      "alibi_slopes",
      [](Index heads, double max_bias) { return pe::alibi_slopes(heads, {max_bias}); }, "heads"_a,
      "max_bias"_a = 8.0, "ALiBi's slope for each head.");
  bind_constructors<float>(module, "Float");
  bind_constructors<double>(module, "Double");
}

}  // namespace binding
