// Without its stage, the chunk size would be ignored, and the cuts would count positions.
// Error: Stage::chunks goes with `Position chunk_size() const`
#include <posenc/posenc.hpp>

struct Mine {
  static constexpr posenc::Stage stages = posenc::Stage::regions;
  std::span<const posenc::Position> cuts() const { return {}; }
  posenc::Position chunk_size() const { return 8; }
};

void use(posenc::View<float> x) { posenc::attention(x, x, x, x, Mine{}); }
