// The backward passes, against finite differences and values worked out by hand.
#include "support/catalogue.hpp"
#include "support/probes.hpp"
#include "support/training.hpp"

namespace test::gradients_test {

void expect_finite_differences(const Call& plain) {
  for (const Entry<double>& entry : catalogue<double>(plain))
    for (const Variant& variant : variants(plain))
      EXPECT_TRUE(matches_finite_differences(Problem<double>(variant.call), entry.encoding))
          << entry.name << ", " << variant.name << ", " << plain;
}

TEST(Gradients, EveryEncodingMaskAndOption) {
  expect_finite_differences({.batch = 2, .queries = 2, .keys = 11, .dim = 9, .value_dim = 5});
  expect_finite_differences(
      {.heads = 2, .key_heads = 1, .queries = 70, .keys = 135, .dim = 8, .value_dim = 3});
}

TEST(Gradients, XPosAndSeveralAxes) {
  Problem<double> problem({.queries = 70, .keys = 70, .causal = true});
  EXPECT_TRUE(matches_finite_differences(problem, pe::XPos<double>(16, {.scale_base = 32})));
  problem.call.axes = 2;
  add_ids(problem.call, problem.random);
  EXPECT_TRUE(matches_finite_differences(
      problem, pe::axial_rope<double>(16, pe::Pairing::halves, {.base = 100})));
}

TEST(Gradients, TablesWithMoreRowsThanATile) {
  Problem<double> problem({.queries = 100, .keys = 100, .dim = 5, .value_dim = 3});
  const pe::Shaw<double> shaw(80, 70, random_matrix(151, 5, problem.random),
                              random_matrix(151, 3, problem.random));
  EXPECT_TRUE(matches_finite_differences(problem, shaw));
}

TEST(Gradients, ALongHeadIsSharedAmongTasks) {
  Problem<double> problem({.heads = 4,
                           .key_heads = 1,
                           .queries = 200,
                           .keys = 200,
                           .dim = 4,
                           .value_dim = 3,
                           .causal = true});
  add_sinks(problem.call, problem.random);
  for (const Entry<double>& entry : catalogue<double>(problem.call))
    EXPECT_TRUE(matches_finite_differences(problem, entry.encoding)) << entry.name;
}

TEST(Gradients, ShawsWorkedExample) {
  pe::Shaw<double> shaw = worked_example_shaw();
  const auto d = backward(worked_example(), shaw, Tensor<double>({1, 1, 4, 2}, {1, 2}));
  const Tensor<double> keys({1, 1, 4, 2}, d.tables.at(0)), values(keys.shape, d.tables.at(1));
  EXPECT_TRUE(close(d.q.tokens(2, 1), {-0.884111, 0.567061}, six_digits));
  EXPECT_TRUE(close(keys.tokens(0, 1), {0.546677, 0.191449}, six_digits));
  EXPECT_TRUE(close(keys.tokens(3, 1), {-0.574675, -0.573465}, six_digits));
  EXPECT_TRUE(close(values.tokens(3, 1), {1.41534, 2.83069}, six_digits));
}

TEST(Gradients, T5sWorkedExample) {
  Problem<double> example = worked_example();
  example.call.scale = 1;
  pe::T5Bias<double> t5(numbered_rows<double>(32, 1) / 10, pe::T5Direction::bidirectional);
  const Vector d = backward(example, t5, Tensor<double>({1, 1, 4, 2}, {1, 2})).tables.at(0);
  EXPECT_TRUE(close({d[0], d[1], d[17]}, {-0.399672, 0.231164, 0.719392}, six_digits));
  EXPECT_NEAR(dot(d, Vector(32, 1)), 0, 1e-12);
}

TEST(Gradients, HiddenKeysGetZeroAndSpoilNothing) {
  Problem<float> clean({.queries = 70, .keys = 80, .causal = true});
  clean.call.softcap = 5;
  for (Index key = 0; key < 80; ++key) clean.call.padding.push_back(key >= 15 && key != 70);
  Problem<float> poisoned = clean;
  for (const Index key : {3, 70}) {
    poisoned.k.set(0, 0, key, {not_a_number});
    poisoned.v.set(0, 1, key, {not_a_number});
  }
  const auto d_out = random_tensor<float>(clean.call.out_shape(), clean.random);
  for (const Entry<float>& entry : catalogue<float>(clean.call)) {
    const auto d = backward(poisoned, entry.encoding, d_out);
    EXPECT_TRUE(close(d.all(), backward(clean, entry.encoding, d_out).all(), tolerance<float>))
        << entry.name;
    EXPECT_TRUE(close(d.k.tokens(70, 1), Vector(32), 0)) << entry.name;
    EXPECT_TRUE(close(d.v.tokens(70, 1), Vector(32), 0)) << entry.name;
  }
}

TEST(Gradients, APaddingQueryAddsNothingWhateverItHolds) {
  for (const Vector& sinks : {Vector{}, Vector{0.1, 0.2, 0.3, 0.4}}) {
    const Problem<float> clean(
        {.queries = 3, .keys = 3, .causal = true, .padding = {0, 1, 1}, .sinks = sinks});
    Problem<float> poisoned = clean;
    poisoned.q.set(0, 1, 0, {not_a_number});
    EXPECT_TRUE(close(backward(poisoned, pe::NoEncoding{}, clean.q).all(),
                      backward(clean, pe::NoEncoding{}, clean.q).all(), 0));
  }
}

TEST(Gradients, AreZeroWithoutQueriesOrKeys) {
  for (const Call& call : {Call{.queries = 0, .keys = 5}, Call{.queries = 5, .keys = 0}}) {
    for (const Entry<float>& entry : catalogue<float>(call)) {
      const Tensor<float> d_out(call.out_shape(), 1);
      const Vector d = backward(Problem<float>(call), entry.encoding, d_out).all();
      EXPECT_EQ(d, Vector(d.size())) << entry.name << ", " << call;
    }
  }
}

class Backward : public testing::Test {
 protected:
  const Problem<float> problem{{.queries = 9, .keys = 9}};
  pe::T5Bias<float> t5{numbered_rows(32, 4) / 8, pe::T5Direction::causal};
  pe::TableGradients<float> tables{t5};
  Result<float> forward = problem.fused(t5);
  Tensor<float> d_out = problem.q, dq{problem.q.shape, 7}, dk{problem.k.shape, 7}, dv = dk;
  pe::Gradients<float> into{.q = dq.view(), .k = dk.view(), .v = dv.view(), .tables = &tables};
  pe::AttentionOptions options{.log_sum_exp = forward.log_sum_exp};

  void run() {
    pe::attention_backward(problem.q.view(), problem.k.view(), problem.v.view(), forward.out.view(),
                           d_out.view(), into, t5, options);
  }
  void expect_refused(std::string_view cause) {
    EXPECT_REFUSED(cause, run());
    for (const Tensor<float>* d : {&dq, &dk, &dv})
      EXPECT_TRUE(same_bits(*d, Tensor<float>(d->shape, 7)));
  }
};

TEST_F(Backward, TablesAccumulateAndTensorsAreOverwritten) {
  run();
  const Tensor<float> first_dk = dk;
  const pe::RowMatrix<float> once = tables[0];
  EXPECT_GT(once.norm(), 0.1);
  run();
  EXPECT_TRUE(same_bits(dk, first_dk));
  EXPECT_TRUE(close(row_by_row(tables[0]), row_by_row(2 * once), 1e-6));
  tables.set_zero();
  EXPECT_EQ(row_by_row(tables[0]), Vector(32 * 4));
}

TEST_F(Backward, SinksAccumulateAndTablesMayBeFrozen) {
  const Vector sinks{0, 1, 2, 3};
  Vector d_sinks(4);
  options.sinks = sinks;
  pe::attention(problem.q.view(), problem.k.view(), problem.v.view(), forward.out.view(), t5,
                options);
  run();
  const Tensor<float> learning_dq = dq;
  into.tables = nullptr;
  into.sinks = d_sinks;
  run();
  EXPECT_TRUE(same_bits(dq, learning_dq));
  Vector twice = d_sinks;
  for (double& x : twice) x *= 2;
  run();
  EXPECT_TRUE(close(d_sinks, twice, 1e-12));
}

TEST_F(Backward, AnUpdatedTableTakesEffectAtOnce) {
  pe::tables(t5).at(0)->values() *= -2;
  EXPECT_TRUE(close(problem.fused(t5),
                    problem.expected(formula::t5(numbered_rows<double>(32, 4) / -4, true))));
}

TEST_F(Backward, NeedsTheLogSumExp) {
  options = {};
  expect_refused("log_sum_exp");
}

TEST_F(Backward, RefusesAGradientOfAnotherShape) {
  into.k = dk.view().tokens(0, 8);
  expect_refused("tokens 8");
}

TEST_F(Backward, RefusesGradientsThatOverlap) {
  into.v = dk.view();
  expect_refused("overlap");
  into.v = dv.view();
  into.q = d_out.view();
  expect_refused("overlap");
}

TEST_F(Backward, RefusesTheTableGradientsOfAnotherEncoding) {
  pe::T5Bias<float> other(numbered_rows(16, 4), pe::T5Direction::causal);
  pe::TableGradients<float> others(other);
  into.tables = &others;
  expect_refused("table");
}

TEST(EmbedBackward, ARowReceivesTheSumOverTheTokensThatReadIt) {
  pe::Compose encoding(pe::Sinusoidal<double>(2),
                       pe::Absolute<double>(numbered_rows<double>(5, 2), {.offset = 2}));
  pe::TableGradients<double> tables(encoding);
  const std::vector<Position> ids{0, 2, -1, 2, 2, 0};
  const Tensor<double> d_x({2, 1, 3, 2}, {1, -1, 2, -2, 4, -4, 8, -8, 16, -16, 32, -32});
  pe::embed_backward(d_x.view(), tables, encoding, pe::Positions::ids(ids, {.batch = 2}));
  const Vector expected{0, 0, 4, -4, 33, -33, 0, 0, 26, -26};
  EXPECT_EQ(row_by_row(tables[0]), expected);
  EXPECT_REFUSED("position 3",
                 pe::embed_backward(d_x.view(), tables, encoding, pe::Positions::starting_at(1)));
  EXPECT_EQ(row_by_row(tables[0]), expected);
}

}  // namespace test::gradients_test
