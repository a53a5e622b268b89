// Masks, attention and its gradients, and the encodings' stages alone.
#include <nanobind/stl/tuple.h>

#include "gil.hpp"
#include "options.hpp"

namespace binding {
namespace {

void bind_mask(nb::module_& module) {
  using Blocks = std::vector<std::tuple<Index, Index, Index>>;
  nb::class_<Mask>(module, "Mask", "The part of a mask that needs no array.")
      .def(nb::init<>())
      .def_prop_ro("sets_ahead", [](const Mask& self) { return parts_of(self.mask).sets_ahead; })
      .def_static("none", [] { return Mask{pe::Mask::none()}; })
      .def_static("causal", [] { return Mask{pe::Mask::causal()}; })
      .def_static("sliding", [](Index keys) { return Mask{pe::Mask::sliding(keys)}; })
      .def_static("band", [](Index left, Index right) { return Mask{pe::Mask::band(left, right)}; })
      .def_static("chunks", [](Index tokens) { return Mask{pe::Mask::chunks(tokens)}; })
      .def("with_first",
           [](const Mask& self, Index keys) {
             return Mask{self.mask.with_first(keys), self.blocks};
           })
      .def("with_blocks",
           [](const Mask& self, const Blocks& given) {
             auto blocks = std::make_shared<std::vector<pe::MaskBlock>>();
             for (const auto& [sequence, first, tokens] : given)
               blocks->push_back({sequence, first, tokens});
             return Mask{self.mask.with_blocks(*blocks), blocks};
           })
      .def("__and__", [](const Mask& a, const Mask& b) {
        return Mask{a.mask & b.mask, a.blocks ? a.blocks : b.blocks};
      });
}

template <class S>
void attention(const pe::AnyEncoding<S>& encoding, const Input& q, const Input& k, const Input& v,
               const Output& out, const nb::dict& given, Index threads) {
  const Options options(given, threads);
  const WithoutGil released;
  with_type<S>(q, [&]<class T>(T) {
    pe::attention(view_of<const T>(q, "q"), view_of<const T>(k, "k"), view_of<const T>(v, "v"),
                  view_of<T>(out, "out"), encoding, *options);
  });
}

template <class S>
void attention_weights(const pe::AnyEncoding<S>& encoding, const Input& q, const Input& k,
                       const Output& weights, const nb::dict& given, Index threads) {
  const Options options(given, threads);
  const WithoutGil released;
  with_type<S>(q, [&]<class T>(T) {
    pe::attention_weights(view_of<const T>(q, "q"), view_of<const T>(k, "k"),
                          view_of<T>(weights, "weights"), encoding, *options);
  });
}

/// A table that an encoding does without has no place in `to`.
template <class S>
void copy_gradients(const pe::TableGradients<S>& from, const std::vector<Output>& to) {
  std::size_t next = 0;
  for (Index i = 0; i < from.size() && next < to.size(); ++i) {
    if (from[i].size() == 0) continue;
    const std::span values = span_of<S>(to[next++], "a table's gradient");
    pe::require(std::ssize(values) == from[i].size(), "a table has changed its shape");
    std::copy_n(from[i].data(), values.size(), values.data());
  }
  pe::require(next == to.size(), "the encoding has no gradient for one of its tables");
}

/// `wanted` holds where the gradients go: q, k and v, and any of bias, the data, and sinks.
template <class S>
void attention_backward(const pe::AnyEncoding<S>& encoding, const Input& q, const Input& k,
                        const Input& v, const Input& out, const Input& d_out, const nb::dict& given,
                        const nb::dict& wanted, const std::vector<Output>& d_tables,
                        Index threads) {
  const Options options(given, threads);
  std::vector<Output> held;
  const auto place = [&](const char* name) {
    return wanted.contains(name)
               ? view_of<S>(held.emplace_back(nb::cast<Output>(wanted[name])), name)
               : pe::View<S>();
  };
  pe::Gradients<S> gradients{.q = place("q"),
                             .k = place("k"),
                             .v = place("v"),
                             .bias = place("bias"),
                             .query_data = place("query_data"),
                             .key_data = place("key_data")};
  if (wanted.contains("sinks"))
    gradients.sinks = span_of<S>(held.emplace_back(nb::cast<Output>(wanted["sinks"])), "sinks");
  const WithoutGil released;
  std::optional<pe::TableGradients<S>> tables;
  if (!d_tables.empty()) gradients.tables = &tables.emplace(encoding);
  with_type<S>(q, [&]<class T>(T) {
    pe::attention_backward(view_of<const T>(q, "q"), view_of<const T>(k, "k"),
                           view_of<const T>(v, "v"), view_of<const T>(out, "out"),
                           view_of<const T>(d_out, "d_out"), gradients, encoding, *options);
  });
  if (tables) copy_gradients(*tables, d_tables);
}

/// Runs "embed", "encode_queries", "encode_keys" or "shift_keys" in place. The last takes its shift
/// in the place of the positions.
template <class S>
void transform(const pe::AnyEncoding<S>& encoding, std::string_view stage, const Output& x,
               nb::handle given, Index threads) {
  Options options;
  const pe::Positions positions = options.positions(given);
  const Position by = stage == "shift_keys" ? nb::cast<Position>(given) : 0;
  const pe::EncodeOptions on_threads{.executor = executor_of(threads)};
  const WithoutGil released;
  with_type<S>(x, [&]<class T>(T) {
    const pe::View<T> tokens = view_of<T>(x, "x");
    if (stage == "embed") pe::embed(tokens, encoding, positions, on_threads);
    if (stage == "encode_queries") pe::encode_queries(tokens, encoding, positions, on_threads);
    if (stage == "encode_keys") pe::encode_keys(tokens, encoding, positions, on_threads);
    if (stage == "shift_keys") pe::shift_keys(tokens, encoding, by, on_threads);
  });
}

template <class S>
void embed_backward(const pe::AnyEncoding<S>& encoding, const Input& d_x, nb::handle given,
                    const std::vector<Output>& d_tables) {
  Options options;
  const pe::Positions positions = options.positions(given);
  const WithoutGil released;
  pe::TableGradients<S> tables(encoding);
  with_type<S>(d_x, [&]<class T>(T) {
    pe::embed_backward(view_of<const T>(d_x, "d_x"), tables, encoding, positions);
  });
  copy_gradients(tables, d_tables);
}

/// Changes the first two.
void merge(const Output& out, const Output& sums, const Input& other, const Input& other_sums) {
  const auto join = [&]<class T>(T) {
    pe::merge(view_of<T>(out, "out"), span_of<double>(sums, "log_sum_exp"),
              view_of<const T>(other, "other_out"),
              span_of<const double>(other_sums, "other_log_sum_exp"));
  };
  const WithoutGil released;
  if (holds<double>(out)) return join(double{});
  with_type<float>(out, join);
}

template <class S>
void bind_convolution(nb::module_& module, const char* name) {
  using Convolution = pe::PositionalConvolution<S>;
  nb::class_<Convolution>(module, name, "See posenc.PositionalConvolution.")
      .def(nb::new_([](const Input& direction, const Input& magnitude, const Input& bias) {
        return new Convolution(matrix_of<S>(direction), matrix_of<S>(magnitude),
                               matrix_of<S>(bias));
      }))
      .def("add_to",
           [](const Convolution& self, const Output& x, const nb::dict& given, Index threads) {
             const Options options(given, threads);
             const WithoutGil released;
             with_type<S>(x, [&]<class T>(T) {
               self.add_to(view_of<T>(x, "x"), {(*options).key_sequences, (*options).executor});
             });
           });
}

template <class S>
void bind_calls(nb::module_& module) {
  module.def("attention", &attention<S>)
      .def("attention_weights", &attention_weights<S>)
      .def("attention_backward", &attention_backward<S>)
      .def("transform", &transform<S>, "encoding"_a, "stage"_a, "x"_a, "positions"_a.none(),
           "threads"_a)
      .def("embed_backward", &embed_backward<S>, "encoding"_a, "d_x"_a, "positions"_a.none(),
           "d_tables"_a);
}

}  // namespace

void bind_attention(nb::module_& module) {
  bind_mask(module);
  module.def("merge", &merge);
  bind_convolution<float>(module, "FloatConvolution");
  bind_convolution<double>(module, "DoubleConvolution");
  bind_calls<float>(module);
  bind_calls<double>(module);
}

}  // namespace binding
