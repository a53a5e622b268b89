// Every kind of encoding through every call, with no test framework, for toolchains and flags that
// are not posenc's own.
#include <iostream>
#include <posenc/check_encoding.hpp>
#include <posenc/posenc.hpp>
#include <sstream>

namespace pe = posenc;

namespace {

template <class Encoding>
bool passes(const char* name, const Encoding& encoding) {
  const pe::CheckReport report =
      pe::check_encoding<float>(encoding, {.heads = 2, .dim = 16, .tokens = 70});
  if (!report.passed()) std::cout << name << '\n' << report;
  return report.passed();
}

/// With zero keys, the last query's output is the mean of the values 0 to 39.
template <class T>
bool averages(const pe::Rope<float>& rope) {
  const pe::Shape shape{.tokens = 40, .dim = 16};
  std::vector<T> zeros(640, T(0)), values, out(640);
  for (int token = 0; token < 40; ++token) values.insert(values.end(), 16, T(token));
  const pe::View<T> zero = pe::head_major(zeros.data(), shape);
  pe::KvCache<T> cache(shape);
  cache.append(zero, pe::head_major(values.data(), shape), rope);
  pe::attention(zero, cache, pe::head_major(out.data(), shape), rope, {.mask = pe::Mask::causal()});
  return std::abs(static_cast<float>(out.back()) - 19.5F) < 1e-4F;
}

// The same for a sequence that is saved, loaded, forked and cut: the mean of 0, 1, ..., 19.
bool serves(const pe::Rope<float>& rope) {
  const pe::Shape shape{.tokens = 40, .dim = 16};
  std::vector<float> zeros(640), values, out(16);
  for (int token = 0; token < 40; ++token) values.insert(values.end(), 16, float(token));
  const pe::View<float> zero = pe::head_major(zeros.data(), shape);
  pe::PagedKvCache<pe::Int8> cache({.tokens = 256, .dim = 16});
  const pe::Chunk prompt[] = {{0, 40}}, last[] = {{2, 1}};
  cache.append(prompt, zero, pe::head_major(values.data(), shape), rope);
  std::stringstream file;
  cache.save(0, file);
  cache.load(1, file);
  cache.fork(1, 2);
  cache.erase(2, 20, 20, rope);
  pe::attention(zero.tokens(0, 1), cache, last,
                pe::head_major(out.data(), {.tokens = 1, .dim = 16}), rope);
  return std::abs(out.back() - 9.5F) < 0.1F;
}

bool rotates_by_one_radian() {
  Eigen::MatrixXf x = Eigen::RowVector2f(1, 0);
  pe::encode_keys(x, 1, pe::Rope<float>(2, pe::Pairing::halves), pe::Positions::starting_at(1));
  return x.isApprox(Eigen::RowVector2f(0.540302F, 0.841471F), 1e-6F);
}

}  // namespace

int main() {
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  const pe::scaling::Yarn yarn{.factor = 4, .trained_length = 32};
  const Eigen::MatrixXf table = Eigen::MatrixXf::Random(80, 16);
  const bool results[] = {
      rotates_by_one_radian(),
      averages<float>(rope),
      averages<Eigen::half>(rope),
      averages<Eigen::bfloat16>(rope),
      serves(rope),
      passes("Absolute", pe::Absolute<float>(table)),
      passes("Sinusoidal", pe::Sinusoidal<float>(16)),
      passes("Rope", pe::Rope<float>(16, pe::Pairing::adjacent, {.scaling = yarn})),
      passes("ReRope", pe::ReRope<float>(rope, 20, {.log_n_length = 32})),
      passes("SelfExtend", pe::SelfExtend<float>(rope, 20, 4)),
      passes("XPos", pe::XPos<float>(16)),
      passes("Shaw", pe::Shaw<float>(5, 2, table.topRows(8), table.bottomRows(8))),
      passes("T5Bias", pe::T5Bias<float>(table.topLeftCorner(32, 2), pe::T5Direction::causal)),
      passes("Deberta", pe::Deberta<float>(2, table.reshaped(40, 32), table.reshaped(40, 32))),
      passes("LearnedRope", pe::LearnedRope<float>(table.topLeftCorner(1, 8), pe::Pairing::halves)),
      passes("SelectiveRope", pe::SelectiveRope(16, pe::Pairing::adjacent)),
      passes("Hunyuan",
             pe::Compose(rope, pe::QkNorm(), pe::QkGain<float>(table.row(0), table.row(1)))),
      passes("ScalableSoftmax", pe::ScalableSoftmax<float>(table.topLeftCorner(1, 2))),
      passes("Fire", pe::Fire<float>(table.row(0), table.row(1), table.middleRows(2, 2),
                                     table.topLeftCorner(2, 1), 0.1, 30.5)),
      passes("Cope", pe::Cope<float>(table.topRows(12) / 4)),
      passes("GridBias", pe::GridBias<float>({3, 4, 1}, table.topLeftCorner(38, 2))),
      passes("GridRope", pe::GridRope<float>(16, {3, 4, 1})),
      passes("Inkling", pe::Inkling<float>(table.topRows(20), {.log_scaling_floor = 8})),
      passes("Forgetting", pe::Forgetting()),
      passes("DualChunk", pe::DualChunk<float>(rope, 24, 4)),
      passes("Compose", pe::Compose(pe::Alibi<float>(2), pe::SteppedQueryScale(16, 0.1)))};
  const auto failed = std::count(std::begin(results), std::end(results), false);
  std::cout << failed << " of " << std::size(results) << " checks failed, on "
            << pe::active_instruction_set() << '\n';
  return failed == 0 ? 0 : 1;
}
