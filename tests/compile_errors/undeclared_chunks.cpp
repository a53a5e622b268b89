// Without its stage, the chunk size would be ignored, and the cuts would count positions.
// Error: has `Position chunk_size() const`, but does not declare Stage::chunks
#include <posenc/posenc.hpp>

struct Mine {
  static constexpr posenc::Stage stages = posenc::Stage::regions;
  std::span<const posenc::Position> cuts() const { return {}; }
  posenc::Position chunk_size() const { return 8; }
};

void use(posenc::View<float> x) { posenc::attention(x, x, x, x, Mine{}); }
