// For positions with several axes: which of them rotates each pair of RoPE, and how fast.
#pragma once

#include "posenc/encodings/axial_rope.hpp"
#include "posenc/impl/hf/rope_block.hpp"
#include "posenc/impl/hf/stack.hpp"

namespace posenc::hf::detail {

inline void read_sections(const Settings& settings, const RopeBlock& block, RopeRule& rule) {
  const Index pairs = rule.unscaled.rotary_dim / 2;
  const Value listed = block.inherited(key::mrope_section);
  std::vector<Index> sections;
  for (const Value& item : listed.list(3, "axis"))
    sections.push_back(item.integer(0, max_head_dim));
  const Index total = sections[0] + sections[1] + sections[2];
  listed.check(total == pairs, "adds up to ", total, ", but there are ", pairs, " rotated pairs");

  const bool interleaved = settings.family().axes == Axes::interleaved;
  for (const Value& stated :
       {block["mrope_interleaved"], settings.section()["mrope_interleaved"]}) {
    stated.expect(!stated || stated.flag() == interleaved, interleaved ? "true" : "false", " for ",
                  settings.family().name);
  }
  rule.unscaled.options.axes =
      interleaved ? RopeAxes::interleaved(sections) : RopeAxes::sectioned(sections);
  rule.notes += words(interleaved ? ", interleaved" : ", sectioned", " axes ", sections[0], "+",
                      sections[1], "+", sections[2]);
}

inline Frequencies alternating_frequencies(Index rotary_dim, double base) {
  const std::vector<double> plain = plain_frequencies(rotary_dim, base).values;
  Frequencies both;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    for (std::size_t pair = axis; pair < plain.size(); pair += 2)
      both.values.push_back(plain[pair]);
  }
  return both;
}

inline void read_rows_and_columns(const Settings& settings, const RopeBlock& block,
                                  RopeRule& rule) {
  block.type().expect(block.type_name() == "default", "axial for ", settings.family().name);
  const Index width = rule.unscaled.rotary_dim;
  settings[key::hidden_size].check(width % 4 == 0, "gives heads of width ", width,
                                   ", but that must be a multiple of 4");
  const Axes axes = settings.family().axes;
  const std::vector<Index> halves{width / 2, width / 2};
  rule.unscaled.options.axes = posenc::detail::axes_of_widths(halves);
  rule.unscaled.options.scaling =
      axes == Axes::alternating ? alternating_frequencies : posenc::detail::ladders(halves);
  rule.notes += axes == Axes::alternating   ? ", rows and columns at alternate frequencies"
                : axes == Axes::axial_apart ? ", columns in one half and rows in the other"
                                            : ", by rows and columns";
}

inline void read_axes(const Settings& settings, const RopeBlock& block, RopeRule& rule) {
  if (settings.family().has_sections()) return read_sections(settings, block, rule);
  if (settings.family().axes != Axes::single) read_rows_and_columns(settings, block, rule);
}

}  // namespace posenc::hf::detail
