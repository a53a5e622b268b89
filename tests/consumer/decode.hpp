// The consumer's second translation unit: a definition that is not inline would fail to link.
#pragma once

#include <posenc/posenc.hpp>

using Matrix = posenc::RowMatrix<float>;

/// Causal self-attention over `x`, one token at a time through a cache.
Matrix decode(const Matrix& x, posenc::Index heads, const posenc::Rope<float>& rope);
