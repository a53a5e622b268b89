// What the hidden blocks of the manual use to check its examples. See check_docs.py.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <posenc/posenc.hpp>

namespace pe = posenc;

inline void expect(bool holds, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: the example does not give what the page says\n", file, line);
  std::exit(1);
}

/// A dense tensor of random values.
struct Sample {
  explicit Sample(pe::Shape extents)
      : shape(extents),
        values(Eigen::VectorXf::Random(shape.batch * shape.heads * shape.tokens * shape.dim)) {}

  pe::View<float> view() { return pe::head_major(values.data(), shape); }

  pe::Shape shape;
  Eigen::VectorXf values;
};

/// Whether `out` is what the reference implementation makes of raw queries and keys.
template <class Encoding>
bool is_attention(pe::View<float> out, pe::View<float> q, pe::View<float> k, pe::View<float> v,
                  const Encoding& encoding, const pe::AttentionOptions& options = {},
                  float tolerance = 1e-5F) {
  Sample expected(out.shape());
  pe::reference_attention(q, k, v, expected.view(), encoding, options);
  const pe::Shape& shape = out.shape();
  for (pe::Index row = 0; row < shape.batch * shape.heads * shape.tokens; ++row) {
    const pe::Index head = row / shape.tokens;
    const float* given = out.row(head / shape.heads, head % shape.heads, row % shape.tokens);
    for (pe::Index c = 0; c < shape.dim; ++c) {
      if (!(std::abs(given[c] - expected.values[row * shape.dim + c]) <= tolerance)) return false;
    }
  }
  return true;
}
