// Inputs in the forms that frameworks have them: wide flags, narrow ids, and repeated rows.
#include "support/catalogue.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::fair_inputs {

const pe::Rope<float> rope(16, pe::Pairing::halves);
const formula::Rotation turn{formula::frequencies(16)};

TEST(FairInputs, FlagsOfAnyWidthAndOneRowForAllQueries) {
  for (const Index queries : {1, 70}) {
    Random random(1);
    Call call{.batch = 2, .queries = queries, .keys = 70};
    add_padding(call, random);
    // The low bytes of these are all zero.
    std::vector<std::int64_t> wide(call.padding.begin(), call.padding.end());
    for (std::int64_t& flag : wide) flag <<= 32;
    const Problem<float> problem(call);
    for (const pe::Mask& mask :
         {pe::Mask::padding(wide), pe::Mask::boolean(pe::head_major(wide.data(), {2, 1, 1, 70})),
          pe::Mask::boolean(pe::head_major(call.padding.data(), {2, 1, 1, 70})),
          pe::Mask::boolean(pe::View(wide.data(), call.weights_shape(), {70, 0, 0}))}) {
      EXPECT_TRUE(
          close(problem.fused(rope, {.mask = mask}), problem.expected(formula::rope(turn))));
    }

    call.padding.clear();
    add_boolean_mask(call, random);
    const std::vector<int> pairs(std::begin(call.allowed), std::end(call.allowed));
    const pe::Mask mask = pe::Mask::boolean(pe::head_major(pairs.data(), call.allowed_shape));
    EXPECT_TRUE(close(problem.fused(rope, {.mask = mask}),
                      Problem<float>(call).expected(formula::rope(turn))));
  }
}

TEST(FairInputs, NarrowIdsAreBorrowedInEveryCall) {
  Random random(2);
  Call call{.queries = 40, .keys = 40};
  call.key_ids = wandering_ids(1, 40, random);
  std::vector<std::int32_t> ids(40);
  const pe::Positions positions = pe::Positions::ids(ids);
  std::ranges::copy(call.key_ids, ids.begin());
  Problem<float> problem(call);
  const Result<double> expected = problem.expected(formula::rope(turn));
  EXPECT_TRUE(close(problem.fused(rope, {.query_positions = positions, .key_positions = positions}),
                    expected));

  Tensor<float> out(call.out_shape());
  pe::KvCache<float> cache(call.k_shape());
  cache.append(problem.k.view(), problem.v.view(), rope, positions);
  pe::attention(problem.q.view(), cache, out.view(), rope);
  EXPECT_TRUE(close(out, expected.out));

  const std::vector<pe::Chunk> step{{0, 40}};
  pe::PagedKvCache<float> pool(call.k_shape());
  pool.append(step, problem.k.view(), problem.v.view(), rope, {.positions = positions});
  pe::attention(problem.q.view(), pool, step, out.view(), rope);
  EXPECT_TRUE(close(out, expected.out));

  pe::encode_queries(problem.q.view(), rope, positions);
  pe::encode_keys(problem.k.view(), rope, positions);
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}, {}), expected));
}

// Copies the first row along the axes whose stride is 0, and returns a view with those strides.
template <class T>
pe::View<const T> repeat(Tensor<T>& tensor, unsigned axes) {
  const pe::Strides dense = tensor.view().strides();
  const pe::View<const T> view(
      tensor.data.data(), tensor.shape,
      {(axes & 1U) ? 0 : dense.batch, (axes & 2U) ? 0 : dense.head, (axes & 4U) ? 0 : dense.token});
  for_each_row(tensor.shape, [&](Index b, Index h, Index t) {
    tensor.set(b, h, t, Vector(view.row(b, h, t), view.row(b, h, t) + tensor.shape.dim));
  });
  return view;
}

TEST(FairInputs, InputsMayHaveAStrideOfZero) {
  for (unsigned axes = 1; axes < 8; ++axes) {
    for (const Index queries : {2, 70}) {
      Problem<float> problem({.batch = 2, .queries = queries, .keys = 70, .causal = true});
      const auto q = repeat(problem.q, axes % 7 + 1), k = repeat(problem.k, axes),
                 v = repeat(problem.v, 8 - axes);
      const pe::Alibi<float> alibi(4);
      Result<float> result(problem.call.out_shape());
      const pe::AttentionOptions options{.mask = pe::Mask::causal(),
                                         .log_sum_exp = result.log_sum_exp};
      pe::attention(q, k, v, result.out.view(), alibi, options);
      EXPECT_TRUE(close(result, problem.expected(formula::alibi(4)))) << axes;

      const auto gradients = [&](auto of_q, auto of_k, auto of_v) {
        std::array all{Tensor<float>(q.shape()), Tensor<float>(k.shape()),
                       Tensor<float>(v.shape())};
        pe::attention_backward(of_q, of_k, of_v, result.out.view(), of_q,
                               {.q = all[0].view(), .k = all[1].view(), .v = all[2].view()}, alibi,
                               options);
        return all;
      };
      const auto repeated = gradients(q, k, v),
                 dense = gradients(problem.q.view(), problem.k.view(), problem.v.view());
      for (std::size_t i = 0; i < 3; ++i) EXPECT_TRUE(close(repeated[i], dense[i])) << axes;
    }
  }
}

TEST(FairInputs, OutputsMayNot) {
  const Problem<float> problem({.queries = 4, .keys = 4});
  std::vector<float> data(64);
  const pe::View<float> out(data.data(), problem.call.out_shape(), {.head = 16, .token = 0});
  EXPECT_REFUSED("overlap one another",
                 pe::attention(problem.q.view(), problem.k.view(), problem.v.view(), out, rope));
  EXPECT_REFUSED("overlap one another", pe::encode_keys(out, rope));
}

TEST(FairInputs, OneSequenceOfKeysServesABatchOfBeams) {
  for (const Index queries : {1, 70}) {
    Call call{.batch = 3, .queries = queries, .keys = 90};
    for (Index key = 0; key < 3 * 90; ++key) call.padding.push_back(key % 90 < 80);
    const std::span flags(call.padding.data(), 90);
    const pe::AttentionOptions options{.mask = pe::Mask::none() & pe::Mask::padding(flags),
                                       .scale = *(call.scale = 0.25)};
    Problem<float> problem(call);
    const auto k = repeat(problem.k, 1).batch(0, 1), v = repeat(problem.v, 1).batch(0, 1);
    for (const Entry<float>& entry : catalogue<float>(call)) {
      const Tensor<double> expected = problem.expected(entry.formula).out;
      Tensor<float> out(call.out_shape()), cached = out;
      pe::attention(problem.q.view(), k, v, out.view(), entry.encoding, options);
      EXPECT_TRUE(close(out, expected)) << entry.name;
      pe::KvCache<float> cache(k.shape());
      cache.append(k, v, entry.encoding);
      pe::attention(problem.q.view(), cache, cached.view(), entry.encoding, options);
      EXPECT_TRUE(close(cached, expected)) << entry.name;
    }
  }
}

TEST(FairInputs, SharedKeysHaveNoGradientsAndNoPackedQueries) {
  Problem<float> problem({.batch = 2, .queries = 4, .keys = 4});
  const auto q = problem.q.view(), k = problem.k.view().batch(0, 1);
  Result<float> result(problem.call.out_shape());
  Tensor<float> d_q(q.shape()), d_k(k.shape()), d_v(k.shape());
  EXPECT_REFUSED("share one sequence of keys",
                 pe::attention_backward(q, k, k, result.out.view(), q,
                                        {.q = d_q.view(), .k = d_k.view(), .v = d_v.view()}, rope,
                                        {.log_sum_exp = result.log_sum_exp}));
  const std::vector<int> ends{0, 2, 4};
  EXPECT_REFUSED("but the keys have 1",
                 pe::attention(q.batch(0, 1), k, k, d_q.view().batch(0, 1), rope,
                               {.query_sequences = pe::Sequences::packed(ends)}));
}

TEST(FairInputs, TemporarySinksAreCopiedAndNamedOnesBorrowed) {
  const Problem<float> problem({.queries = 4, .keys = 4, .sinks = {1, 2, 3, 4}});
  const Result<double> expected = problem.expected(formula::none);
  const auto make = [] { return Eigen::VectorXf::LinSpaced(8, 1, 8).eval(); };
  pe::AttentionOptions options;
  options.sinks = make().head(4);
  const Eigen::VectorXf in_the_freed_memory = Eigen::VectorXf::Constant(8, 50);
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}, options), expected));
  Vector learned(4);
  options.sinks = learned;
  std::ranges::copy(problem.call.sinks, learned.begin());
  EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}, options), expected));
}

TEST(FairInputs, TableRopeBorrowsTablesOfEitherLayout) {
  const Problem<float> problem({.queries = 30, .keys = 30, .dim = 160});
  for (const pe::Pairing pairing : {pe::Pairing::halves, pe::Pairing::adjacent}) {
    const formula::Rotation rotation{formula::frequencies(160), pairing == pe::Pairing::adjacent};
    for (const Index columns : {80, 160}) {
      pe::RowMatrix<float> cosines(30, columns), sines(30, columns);
      const Eigen::Map<const pe::RowMatrix<float>> mapped(cosines.data(), 30, columns);
      const auto borrowed = pe::TableRope<float>::borrowing(160, pairing, mapped, sines);
      for (Index i = 0; i < 30 * columns; ++i) {
        const Index position = i / columns, column = i % columns;
        const Index pair = columns == 160 && rotation.adjacent ? column / 2 : column % 80;
        cosines.data()[i] = float(std::cos(double(position) * rotation.frequencies[pair]));
        sines.data()[i] = float(std::sin(double(position) * rotation.frequencies[pair]));
      }
      EXPECT_TRUE(close(problem.fused(borrowed), problem.expected(formula::rope(rotation))));
      EXPECT_FALSE(borrowed.key_fingerprint());
      if (columns == 80) continue;
      const pe::Pairing other = rotation.adjacent ? pe::Pairing::halves : pe::Pairing::adjacent;
      EXPECT_REFUSED("another pairing",
                     problem.fused(pe::TableRope<float>::borrowing(160, other, cosines, sines)));
    }
  }
}

// With work that doubled at each level, this would never end.
TEST(FairInputs, ComposeNestsToAnyDepth) {
  pe::AnyEncoding<float> whole = pe::Needs{.scale = 0.5};
  const auto part =
      pe::relative_bias([](Index, Position distance) { return double(distance) / 640; });
  for (int depth = 0; depth < 64; ++depth) whole = pe::Compose(std::move(whole), part);
  const Problem<float> problem({.queries = 5, .keys = 5, .scale = 0.5});
  EXPECT_TRUE(close(problem.fused(whole, {}),
                    problem.expected([](Meeting& m) { m.bias += double(m.distance()) / 10; })));
}

}  // namespace test::fair_inputs
