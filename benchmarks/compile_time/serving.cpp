// What a server's file does with posenc: it reads a config, and takes a step on a pool.
#include <iostream>
#include <posenc/hf_config.hpp>
#include <vector>

namespace pe = posenc;

int main(int argc, char** argv) {
  const pe::hf::Config config = pe::hf::read_config(argc > 1 ? argv[1] : "config.json");
  const pe::hf::Layer<float> layer = config.layer<float>(0, 1);
  const pe::Shape shape{1, config.heads(), 1, config.head_dim()};
  std::vector<float> in(static_cast<std::size_t>(shape.heads * shape.dim), 1), out(in.size());
  const pe::View<float> x = pe::head_major(in.data(), shape);

  pe::PagedKvCache<Eigen::half> pool({1, shape.heads, 1024, shape.dim});
  const std::vector<pe::Chunk> step{{.sequence = 7, .tokens = 1}};
  pool.append(step, x, x, layer.encoding);
  pe::attention(x, pool, step, pe::head_major(out.data(), shape), layer.encoding);
  std::cout << out[0] << '\n';
}
