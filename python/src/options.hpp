// From Python's keyword arguments to AttentionOptions, and the arrays that those borrow.
#pragma once

#include <memory>
#include <vector>

#include "arrays.hpp"
#include "threads.hpp"

namespace binding {

/// A Mask that keeps its blocks alive. Python holds the arrays of padding and boolean masks.
struct Mask {
  pe::Mask mask;
  std::shared_ptr<const std::vector<pe::MaskBlock>> blocks = {};
};

class Options {
 public:
  Options() = default;

  explicit Options(const nb::dict& given, Index threads = 1) {
    options_.executor = executor_of(threads);
    for (const auto& [key, value] : given) {
      const auto name = nb::cast<std::string_view>(key);
      try {
        if (!set_number(name, value) && !set_array(name, value))
          throw nb::type_error(("there is no option " + std::string(name)).c_str());
      } catch (const nb::cast_error&) {
        throw nb::type_error(("the option " + std::string(name) + " has the wrong type").c_str());
      }
    }
  }

  const pe::AttentionOptions& operator*() const { return options_; }

  /// None, the first position, or ids of shape [batch, axes, tokens].
  pe::Positions positions(nb::handle given) {
    if (given.is_none()) return {};
    if (nb::isinstance<nb::int_>(given))
      return pe::Positions::starting_at(nb::cast<Position>(given));
    const Input ids = hold(given);
    pe::require(ids.ndim() == 3, "positions must have 1 to 3 axes");
    const pe::IdLayout layout{static_cast<Index>(ids.shape(0)), static_cast<Index>(ids.shape(1))};
    if (holds<double>(ids))
      return pe::Positions::ids(span_of<const double>(ids, "positions"), layout);
    return pe::Positions::ids(span_of<const Position>(ids, "positions"), layout);
  }

 private:
  Input hold(nb::handle array) { return held_.emplace_back(nb::cast<Input>(array)); }

  bool set_number(std::string_view name, nb::handle value) {
    const auto set = [&]<class T>(std::string_view own_name, T& field) {
      if (name == own_name) field = nb::cast<T>(value);
      return name == own_name;
    };
    return set("scale", options_.scale) || set("softcap", options_.softcap) ||
           set("diagonal", options_.diagonal) || set("first_head", options_.first_head) ||
           set("keys_encoded", options_.keys_encoded) || set("dropout", options_.dropout.rate) ||
           set("seed", options_.dropout.seed) || set("skip_negligible", options_.skip_negligible) ||
           set("keys_encoded_at", options_.keys_encoded_at);
  }

  bool set_array(std::string_view name, nb::handle value) {
    pe::AttentionOptions& to = options_;
    const auto integers = [&] { return span_of<const Position>(hold(value), name.data()); };
    if (name == "mask")
      to.mask = to.mask & nb::cast<const Mask&>(value).mask;
    else if (name == "padding")
      to.mask = to.mask & pe::Mask::padding(span_of<const bool>(hold(value), "padding"));
    else if (name == "boolean")
      to.mask = to.mask & pe::Mask::boolean(view_of<const bool>(hold(value), "the mask"));
    else if (name == "query_positions")
      to.query_positions = positions(value);
    else if (name == "key_positions")
      to.key_positions = positions(value);
    else if (name == "query_lengths")
      to.query_sequences = pe::Sequences::padded(integers());
    else if (name == "key_lengths")
      to.key_sequences = pe::Sequences::padded(integers());
    else if (name == "query_offsets")
      to.query_sequences = pe::Sequences::packed(integers());
    else if (name == "key_offsets")
      to.key_sequences = pe::Sequences::packed(integers());
    else if (name == "sinks")
      to.sinks = span_of<const double>(hold(value), "sinks");
    else if (name == "bias")
      to.bias = any_tensor(hold(value), "bias");
    else if (name == "query_data")
      to.query_data = any_tensor(hold(value), "query_data");
    else if (name == "key_data")
      to.key_data = any_tensor(hold(value), "key_data");
    else if (name == "products")
      to.products = products(nb::cast<std::string_view>(value));
    else if (name == "log_sum_exp")
      to.log_sum_exp = span_of<double>(sums_ = nb::cast<Output>(value), "log_sum_exp");
    else
      return false;
    return true;
  }

  static pe::Products products(std::string_view name) {
    pe::require(name == "int16" || name == "floats", "products is '", name,
                "', but must be 'int16' or 'floats'");
    return name == "int16" ? pe::Products::int16() : pe::Products::floats();
  }

  pe::AttentionOptions options_;
  std::vector<Input> held_;
  Output sums_;
};

}  // namespace binding
