// The encodings' settings, and a constructor of each encoding in float and in double. Each takes
// its arguments in the order of the Python class's description.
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
  nb::enum_<pe::Resampling>(module, "Resampling", "How a table is stretched to another grid.")
      .value("cubic", pe::Resampling::cubic)
      .value("cubic_antialiased", pe::Resampling::cubic_antialiased)
      .value("linear", pe::Resampling::linear)
      .value("linear_antialiased", pe::Resampling::linear_antialiased)
      .value("linear_corners", pe::Resampling::linear_corners);
}

/// The constructor takes the aggregate's members in their order.
template <class Kind, class... Members>
void bind_scaling(nb::module_& module, const char* name) {
  module.def(name, [](Members... members) { return Scaling{Kind{std::move(members)...}}; });
}

void bind_scalings(nb::module_& module) {
  namespace scaling = pe::scaling;
  using List = std::vector<double>;
  using Amplitude = std::optional<double>;
  const nb::class_<Scaling> erased(module, "Scaling");
  bind_scaling<scaling::Linear, double>(module, "Linear");
  bind_scaling<scaling::Ntk, double>(module, "Ntk");
  bind_scaling<scaling::DynamicNtk, double, Position, Position>(module, "DynamicNtk");
  bind_scaling<scaling::Yarn, double, Position, double, double, bool, double, double, Amplitude>(
      module, "Yarn");
  bind_scaling<scaling::Llama3, double, Position, double, double>(module, "Llama3");
  bind_scaling<scaling::LongRope, double, Position, Position, List, List, Amplitude>(module,
                                                                                     "LongRope");
  bind_scaling<scaling::Proportional, double, double>(module, "Proportional");
  bind_scaling<scaling::Power, double>(module, "Power");
  bind_scaling<scaling::Truncated, Position>(module, "Truncated");
  module.def("Frequencies", [](const List& values, double amplitude, bool depends_on_length,
                               std::optional<Position> max_tokens, Position min_tokens) {
    const pe::Frequencies fixed{values, amplitude, depends_on_length, max_tokens, min_tokens};
    return Scaling{[fixed](Index, double) { return pe::Frequencies(fixed); }};
  });
}

template <class S>
pe::Rope<S> rope_of(const RopeSettings& rope) {
  return {rope.rotary_dim, rope.pairing, rope.options};
}

void bind_settings(nb::module_& module) {
  nb::class_<pe::RopeAxes>(module, "RopeAxes")
      .def(nb::init<std::vector<Index>, Index, bool>())
      .def_ro("of_pair", &pe::RopeAxes::of_pair)
      .def_ro("count", &pe::RopeAxes::count)
      .def_ro("allows_single", &pe::RopeAxes::allows_single)
      .def_static("sectioned", &pe::RopeAxes::sectioned)
      .def_static("interleaved", &pe::RopeAxes::interleaved);
  nb::class_<pe::PatchGrid>(module, "PatchGrid").def(nb::init<Index, Index, Index>());
  module.def("grid_ids", &pe::grid_ids);
  nb::class_<RopeSettings>(module, "RopeSettings")
      .def("__init__",
           [](RopeSettings* self, Index rotary_dim, pe::Pairing pairing, double base,
              const std::optional<Scaling>& scaling, pe::RopePlacement placement,
              const std::optional<pe::RopeAxes>& axes) {
             new (self) RopeSettings{rotary_dim,
                                     pairing,
                                     {base, scaling.value_or(Scaling{}).function, placement,
                                      axes.value_or(pe::RopeAxes{})}};
           })
      .def("fields",
           [](const RopeSettings& rope) {
             return nb::make_tuple(rope.rotary_dim, rope.pairing, rope.options.base,
                                   rope.options.placement, rope.options.axes);
           })
      .def("frequencies", [](const RopeSettings& rope) {
        const pe::Frequencies own = rope_of<double>(rope).frequencies();
        return nb::make_tuple(own.values, own.amplitude, own.depends_on_length, own.max_tokens,
                              own.min_tokens);
      });
}

template <class S>
void resample(const Input& table, const Output& out, const pe::PatchGrid& from,
              const pe::PatchGrid& to, pe::Resampling method, double offset, bool backward) {
  const pe::RowMatrix<S> result =
      backward ? pe::resample_table_backward(map_of<S>(table), from, to, method, {offset})
               : pe::resample_table(map_of<S>(table), from, to, method, {offset});
  const std::span values = span_of<S>(out, "out");
  pe::require(std::ssize(values) == result.size(), "resample_table: out has the wrong size");
  std::copy_n(result.data(), values.size(), values.data());
}

template <class S>
pe::AnyEncoding<S> learned_rope(const Input& frequencies, pe::Pairing pairing) {
  pe::require(frequencies.ndim() == 3, "LearnedRope: the frequencies have ", frequencies.ndim(),
              " axes, but must be [kv_heads or 1, axes, pairs]");
  const auto size = [&](std::size_t axis) { return static_cast<Index>(frequencies.shape(axis)); };
  const pe::RowMatrix<S> rows = Eigen::Map<const pe::RowMatrix<S>>(
      span_of<const S>(frequencies, "a table").data(), size(0) * size(1), size(2));
  return pe::LearnedRope<S>(rows, pairing, {size(1)});
}

template <class S>
pe::AnyEncoding<S> fire(const Input& hidden_weight, const Input& hidden_bias,
                        const Input& output_weight, const Input& output_bias, const Input& c,
                        const Input& threshold, double epsilon) {
  pe::require(c.size() == 1 && threshold.size() == 1, "Fire: c has ", c.size(),
              " numbers and the threshold ", threshold.size(), ", but each must be one");
  return pe::Fire<S>(row_of<S>(hidden_weight, "Fire: hidden_weight"),
                     row_of<S>(hidden_bias, "Fire: hidden_bias"), matrix_of<S>(output_weight),
                     row_of<S>(output_bias, "Fire: output_bias"), span_of<const S>(c, "c")[0],
                     span_of<const S>(threshold, "the threshold")[0], {epsilon});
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
  using MaybeTable = const std::optional<Input>&;
  using Grid = const pe::PatchGrid&;
  using Rope = const RopeSettings&;
  constexpr auto matrix = &matrix_of<S>;
  // clang-format off
  nb::class_<Any>(module, name, "An encoding with a copy of its tables.")
      .def_static("resample", &resample<S>)
      .def_prop_ro("is_causal", [](const Any& self) {
        return parts_of(self.needs(1).mask).right == 0; })
      .def_static("NoEncoding", [] { return Any(); })
      .def_static("Compose", &composed<S>, nb::keep_alive<0, 1>())
      .def_static("Needs", [](const Mask& mask, std::optional<double> scale,
                              std::optional<double> softcap, bool sinks) -> Any {
        pe::require(!mask.blocks, "Needs: the mask has blocks, which belong to a call");
        return pe::Needs{mask.mask, scale, softcap, sinks}; })
      .def_static("Absolute", [](Table table, Index offset) -> Any {
        return pe::Absolute<S>(matrix(table), {offset}); })
      .def_static("Sinusoidal", [](Index dim, pe::SinusoidalLayout layout, double base,
                                   Position offset) -> Any {
        return pe::Sinusoidal<S>(dim, {layout, base, offset}); })
      .def_static("Rope", [](Rope rope) -> Any { return rope_of<S>(rope); })
      .def_static("axial_rope", [](Index dim, pe::Pairing pairing, double base) -> Any {
        return pe::axial_rope<S>(dim, pairing, {base}); })
      .def_static("axial_rope", [](const std::vector<Index>& widths, pe::Pairing pairing,
                                   double base) -> Any {
        return pe::axial_rope<S>(widths, pairing, {base}); })
      .def_static("LearnedRope", &learned_rope<S>)
      .def_static("SelectiveRope", [](Index dim, pe::Pairing pairing, bool summed) -> Any {
        return pe::SelectiveRope(dim, pairing, {summed}); })
      .def_static("ScalableSoftmax", [](Table s) -> Any {
        return pe::ScalableSoftmax<S>(row_of<S>(s, "ScalableSoftmax: s")); })
      .def_static("QkNorm", [](double epsilon) -> Any { return pe::QkNorm({epsilon}); })
      .def_static("QkGain", [](Table queries, Table keys) -> Any {
        return pe::QkGain<S>(row_of<S>(queries, "QkGain: query_gain"),
                             row_of<S>(keys, "QkGain: key_gain")); })
      .def_static("Fire", &fire<S>)
      .def_static("Cope", [](Table table) -> Any { return pe::Cope<S>(matrix(table)); })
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
        return pe::ReRope<S>(rope_of<S>(rope), window, {leak, log_n_length}); })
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
        return pe::T5Bias<S>(matrix(table), direction, {max_distance, axis}); })
      .def_static("GatedT5Bias", [](Table table, Position max_distance) -> Any {
        return pe::GatedT5Bias<S>(matrix(table), {max_distance}); })
      .def_static("Inkling", [](Table table, std::optional<Position> floor, double alpha) -> Any {
        return pe::Inkling<S>(matrix(table), {floor, alpha}); })
      .def_static("Shaw", [](Table keys, MaybeTable values, Index left, Index right,
                             OptionalIndex heads) -> Any {
        if (!values) return pe::Shaw<S>(left, right, matrix(keys), {heads});
        return pe::Shaw<S>(left, right, matrix(keys), matrix(*values), {heads}); })
      .def_static("Deberta", [](MaybeTable keys, MaybeTable queries, Index heads,
                                Position max_distance, bool bucketed) -> Any {
        const auto rows = [](MaybeTable table) {
          return table ? matrix_of<S>(*table) : pe::RowMatrix<S>(); };
        return pe::Deberta<S>(heads, rows(keys), rows(queries), {max_distance, bucketed}); })
      .def_static("TransformerXl", [](Table keys, Table u, Table v, OptionalIndex left) -> Any {
        return pe::TransformerXl<S>(matrix(keys), matrix(u), matrix(v), {left}); })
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
  module.def("alibi_slopes",
             [](Index heads, double max_bias) { return pe::alibi_slopes(heads, {max_bias}); });
  bind_constructors<float>(module, "Float");
  bind_constructors<double>(module, "Double");
}

}  // namespace binding
