// Causal attention over a context whose keys and values are split among MPI ranks. Each rank
// attends to its own shard, and rank 0 merges the parts by their log-sum-exp.
//
//   mpirun -n 2 build/release/examples/sharded_attention
#include <mpi.h>

#include <cstdio>
#include <posenc/posenc.hpp>
#include <random>
#include <vector>

namespace pe = posenc;

namespace {

using Matrix = pe::RowMatrix<float>;  // tokens x (heads * dim)

constexpr pe::Index heads = 4;
constexpr pe::Index dim = 32;
constexpr pe::Index tokens = 1001;
constexpr pe::Index queries = 700;  // The last tokens. The earliest see nothing of the last shard.

struct World {
  int rank = 0;
  int size = 1;
};

/// `k` and `v` hold this rank's tokens, from `first` on. Rank 0 returns the whole result.
template <class Encoding>
Matrix sharded_attention(World world, const Matrix& q, const Matrix& k, const Matrix& v,
                         pe::Index first, const Encoding& encoding) {
  Matrix out(queries, heads * dim);
  std::vector<float> log_sum_exp(heads * queries);

  // Encodings go by position and masks by index, so both must learn where the shard lies.
  const pe::Index first_query = tokens - queries;
  pe::AttentionOptions options;
  options.query_positions = pe::Positions::starting_at(first_query);
  options.key_positions = pe::Positions::starting_at(first);
  options.mask = pe::Mask::causal();
  options.diagonal = first_query - first;
  options.log_sum_exp = log_sum_exp;
  pe::attention(pe::view(q, heads), pe::view(k, heads), pe::view(v, heads), pe::view(out, heads),
                encoding, options);

  const auto values = static_cast<int>(out.size());
  const auto rows = static_cast<int>(log_sum_exp.size());
  if (world.rank != 0) {
    MPI_Send(out.data(), values, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
    MPI_Send(log_sum_exp.data(), rows, MPI_FLOAT, 0, 0, MPI_COMM_WORLD);
    return {};
  }
  Matrix part(out.rows(), out.cols());
  std::vector<float> part_log_sum_exp(log_sum_exp.size());
  for (int rank = 1; rank < world.size; ++rank) {
    MPI_Recv(part.data(), values, MPI_FLOAT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(part_log_sum_exp.data(), rows, MPI_FLOAT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    pe::merge(pe::view(out, heads), log_sum_exp, pe::view(part, heads), part_log_sum_exp);
  }
  return out;
}

/// Stands in for a model's tensors. Every rank draws the same ones.
Matrix random_matrix(pe::Index rows, pe::Index cols, unsigned seed) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  return Matrix::NullaryExpr(rows, cols, [&] { return normal(engine); });
}

template <class Encoding>
bool matches_one_process(World world, const char* name, const Encoding& encoding) {
  const Matrix q = random_matrix(queries, heads * dim, 1);
  const Matrix k = random_matrix(tokens, heads * dim, 2);
  const Matrix v = random_matrix(tokens, heads * dim, 3);

  const pe::Index first = tokens * world.rank / world.size;
  const pe::Index count = tokens * (world.rank + 1) / world.size - first;
  const Matrix merged = sharded_attention(world, q, k.middleRows(first, count),
                                          v.middleRows(first, count), first, encoding);
  if (world.rank != 0) return true;

  const Matrix whole = pe::attention(q, k, v, heads, encoding, {.mask = pe::Mask::causal()});
  const float difference = (merged - whole).cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
  std::printf("%-7s on %d ranks differs from one process by %.1e\n", name, world.size, difference);
  return difference < 1e-5f;
}

}  // namespace

int main(int argc, char** argv) {
  int threading = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threading);
  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);

  const pe::Rope<float> rope(dim, pe::Pairing::halves);
  const pe::T5Bias<float> t5(random_matrix(32, heads, 4), pe::T5Direction::causal);
  const pe::Shaw<float> shaw(16, 4, random_matrix(21, dim, 5), random_matrix(21, dim, 6));
  bool ok = matches_one_process(world, "RoPE", rope);
  ok &= matches_one_process(world, "ALiBi", pe::Alibi<float>(heads));
  ok &= matches_one_process(world, "T5", t5);
  ok &= matches_one_process(world, "Shaw", shaw);
  ok &= matches_one_process(world, "ReRoPE", pe::ReRope<float>(rope, 256));

  MPI_Finalize();
  return ok ? 0 : 1;
}
