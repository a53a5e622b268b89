#include <iostream>
#include <posenc/posenc.hpp>

namespace pe = posenc;

int main() {
  const int tokens = 1000, heads = 8, dim = 64;
  const Eigen::MatrixXf q = Eigen::MatrixXf::Random(tokens, heads * dim);
  const Eigen::MatrixXf k = Eigen::MatrixXf::Random(tokens, heads * dim);
  const Eigen::MatrixXf v = Eigen::MatrixXf::Random(tokens, heads * dim);

  const pe::Rope<float> rope(dim, pe::Pairing::halves);  // Or pe::Alibi<float>(heads), and so on.
  const Eigen::MatrixXf y = pe::attention(q, k, v, heads, rope, {.mask = pe::Mask::causal()});
  std::cout << y.rows() << " x " << y.cols() << ", on " << pe::active_instruction_set() << '\n';
}
