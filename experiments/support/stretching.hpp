// How the experiments set Self-Extend and dual chunks, for a model trained on `trained` tokens.
#pragma once

#include <algorithm>
#include <cmath>
#include <posenc/posenc.hpp>

namespace support {

// A text of `factor` times the trained length then meets no distance above 3/4 of that length,
// as long as the factor is at most trained / 8. Past that, the window must grow to one group.
inline posenc::SelfExtend<float> self_extend(const posenc::Rope<float>& rope, posenc::Index trained,
                                             double factor) {
  const auto group = static_cast<posenc::Index>(factor > 1 ? std::ceil(2 * factor) : 1);
  return {rope, std::max<posenc::Index>(trained / 4 / group, 1) * group, group};
}

// No distance is above 3/4 of the trained length.
inline posenc::DualChunk<float> dual_chunk(const posenc::Rope<float>& rope, posenc::Index trained) {
  return {rope, trained * 3 / 4, trained / 16};
}

}  // namespace support
