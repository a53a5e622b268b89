// Seeded random calls: any shape, layout, alignment, mask, positions and encoding, each also
// through a cache, pages, a ragged batch or a merge.
// POSENC_RANDOM_SECONDS=600 keeps drawing calls for that long, from POSENC_RANDOM_SEED onwards.
#include "support/catalogue.hpp"
#include "support/routes.hpp"
#include "support/seeds.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::random_calls_test {

Index near_a_tile_edge(Random& random, std::initializer_list<Index> edges) {
  if (random.one_in(3)) return random.between(0, 40);
  return random.pick(edges) + random.between(-1, 1);
}

void draw_masks(Call& call, Random& random) {
  call.causal = random.one_in(2);
  if (random.one_in(4)) call.sliding = random.between(1, call.keys + 1);
  if (random.one_in(5)) call.band = {random.between(0, call.keys), random.between(0, 70)};
  if (random.one_in(4)) add_padding(call, random);
  if (random.one_in(5)) add_boolean_mask(call, random);
  if (random.one_in(5)) call.diagonal = random.between(-call.queries - 2, call.keys + 2);
  if (random.one_in(4)) call.first = random.pick({1, 4, 100});
  if (random.one_in(6)) call.chunk = random.between(1, call.keys + 1);
  if (random.one_in(6)) add_blocks(call, random);
}

void draw_positions(Call& call, Random& random) {
  if (random.one_in(3)) {
    add_ids(call, random);
    if (random.one_in(3)) call.key_ids.clear();
  } else if (random.one_in(2)) {
    call.key_start = random.between(-500, 500);
    if (random.one_in(2)) call.query_start = *call.key_start + random.between(-50, call.keys);
  }
}

Call draw_call(std::uint64_t seed) {
  Random random(seed);
  Call call{.batch = random.pick({1, 1, 2, 3}), .key_heads = random.between(1, 2), .seed = seed};
  call.heads = call.key_heads * random.pick({1, 1, 2, 3, 5});
  const bool decoding = random.one_in(2);
  call.queries =
      decoding ? random.pick({1, 1, 2, 3, 4, 12}) : near_a_tile_edge(random, {8, 16, 32, 64, 128});
  call.keys = decoding ? near_a_tile_edge(random, {16, 64, 256, 512, 1024, 2048})
                       : near_a_tile_edge(random, {16, 32, 64, 96, 128, 256});
  call.dim = random.one_in(4) ? random.pick({32, 64, 133}) : random.between(4, 20);
  call.value_dim = random.one_in(4) ? call.dim : random.between(1, 36);
  draw_masks(call, random);
  draw_positions(call, random);
  if (random.one_in(4)) call.scale = random.value() / 8;
  if (random.one_in(4)) call.softcap = double(random.pick({1, 5, 50}));
  if (random.one_in(4)) add_sinks(call, random);
  return call;
}

// A tensor's values in an unaligned buffer with its axes in any order, and NaN in the gaps.
// The buffer ends with the last value, so that a sanitizer sees any access past it.
template <class T>
class Scattered {
 public:
  Scattered(const Tensor<T>& source, Random& random) {
    const pe::Shape& shape = source.shape;
    const std::array extents{shape.batch, shape.heads, shape.tokens};
    std::array<Index, 3> strides{};
    const Index lead = random.between(0, 3), innermost = random.between(0, 2);
    const Index direction = random.between(1, 2);
    Index span = shape.dim;
    for (Index i = 0; i < 3; ++i) {
      const Index axis = (innermost + i * direction) % 3;
      strides[axis] = span + random.pick({0, 0, 1, 5});
      span += strides[axis] * std::max<Index>(extents[axis] - 1, 0);
    }
    buffer_.assign(lead + span, T(not_a_number));
    view = {buffer_.data() + lead, shape, {strides[0], strides[1], strides[2]}};
    for_each_row(shape, [&](Index b, Index h, Index t) {
      std::copy_n(source.row(b, h, t), shape.dim, view.row(b, h, t));
    });
  }

  Tensor<T> gathered() const {
    Tensor<T> result(view.shape());
    for_each_row(result.shape, [&](Index b, Index h, Index t) {
      std::copy_n(view.row(b, h, t), result.shape.dim, result.row(b, h, t));
    });
    const auto written = std::ranges::count_if(buffer_, [](T x) { return !std::isnan(double(x)); });
    EXPECT_EQ(written, std::ssize(result.data)) << "a gap was written, or a value is NaN";
    return result;
  }

  pe::View<T> view;

 private:
  std::vector<T> buffer_;
};

template <class T>
void check_forward(const Call& call, const Entry<ComputeOf<T>>& entry, Random& random) {
  const Problem<T> problem(call);
  Result<T> result(call.out_shape());
  const Scattered<T> q(problem.q, random), k(problem.k, random), v(problem.v, random);
  const Scattered<T> out(result.out, random);
  pe::AttentionOptions options = call.options();
  options.log_sum_exp = result.log_sum_exp;
  options.skip_negligible = !random.one_in(4);
  if (random.one_in(4)) options.executor = on_threads(3);
  pe::attention(q.view, k.view, v.view, out.view, entry.encoding, options);
  result.out = out.gathered();
  // A score is rounded relative to its size, and ALiBi's grow with the distance to the nearest
  // visible key: up to 0.7 * 2048 here.
  const Result<double> expected = problem.expected(entry.formula);
  double largest = 0;
  for (const double sum : expected.log_sum_exp)
    if (std::isfinite(sum)) largest = std::max(largest, std::abs(sum));
  const double epsilon = std::numeric_limits<ComputeOf<T>>::epsilon();
  const double allowed = tolerance<T> + 2 * epsilon * largest;
  EXPECT_TRUE(close(result, expected, allowed));
  const Route route = routes[random.between(1, std::ssize(routes) - 1)];
  EXPECT_TRUE(close(Router(problem, entry.encoding, options.executor).by(route), expected, allowed))
      << route;
}

void check_call(std::uint64_t seed) {
  const Call call = draw_call(seed);
  Random random(~seed);
  const auto narrow = catalogue<float>(call);
  const auto wide = catalogue<double>(call);
  const Index which = random.between(0, std::ssize(wide) - 1);
  SCOPED_TRACE(testing::Message() << wide[which].name << ", " << call);
  switch (random.between(0, 5)) {
    case 0:
      return check_forward<Eigen::half>(call, narrow[which], random);
    case 1:
      return check_forward<Eigen::bfloat16>(call, narrow[which], random);
    case 2:
      return check_forward<double>(call, wide[which], random);
    case 3:
      EXPECT_TRUE(matches_finite_differences(Problem<double>(call), wide[which].encoding));
      return;
    default:
      return check_forward<float>(call, narrow[which], random);
  }
}

TEST(RandomCalls, FollowTheFormulas) { for_each_seed(300, check_call); }

}  // namespace test::random_calls_test
