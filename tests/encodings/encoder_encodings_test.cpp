// Known values and refusals of the encodings of encoders, vision and speech.
#include "experiments/support/safetensors.hpp"
#include "support/catalogue.hpp"
#include "support/probes.hpp"
#include "support/training.hpp"

namespace test::encoder_encodings_test {

using Matrix = Eigen::MatrixXd;

// The scores of one query, of width 1, over keys that are all the same.
template <class Encoding>
Vector scores_of(const Encoding& encoding, double q, double k, Index keys,
                 pe::AttentionOptions options) {
  const Tensor<double> query({.tokens = 1, .dim = 1}, q), all_keys({.tokens = keys, .dim = 1}, k);
  Tensor<double> scores({.tokens = 1, .dim = keys});
  pe::attention_weights(query.view(), all_keys.view(), scores.view(), encoding, options,
                        {.scores = true});
  return scores.data;
}

Vector rows_in_transformers(const char* name) {
  return support::Safetensors(POSENC_FIXTURES "/real/seeded.safetensors").values<double>(name);
}

TEST(Deberta, BothTermsReadTransformersRowsAtTheCheckpointsSize) {
  const Matrix rows = numbered_rows(512, 1).cast<double>(), none;
  const Vector expected = rows_in_transformers("deberta_rows");
  EXPECT_EQ(
      scores_of(pe::Deberta<double>(1, rows, none), 1, 0, 1801, {.scale = 1, .diagonal = 900}),
      expected);
  EXPECT_EQ(
      scores_of(pe::Deberta<double>(1, none, rows), 0, 1, 1801, {.scale = 1, .diagonal = 900}),
      expected);
  EXPECT_DOUBLE_EQ(pe::Deberta<double>(1, none, rows).scale(), std::sqrt(0.5));
}

TEST(Deberta, RefusesTablesThatDoNotFit) {
  using Deberta = pe::Deberta<float>;
  const Matrix table = Matrix::Ones(16, 64), none;
  EXPECT_REFUSED("need one shape", Deberta(4, table, table.topRows(8)));
  EXPECT_REFUSED("need one shape", Deberta(4, none, none));
  EXPECT_REFUSED("a multiple of 4", Deberta(4, table.topRows(10), none));
  EXPECT_REFUSED("divide into 3 heads", Deberta(3, table, table));
  EXPECT_REFUSED("max_distance is 5", Deberta(4, table, table, {.max_distance = 5}));
  const Problem<float> problem({.queries = 3, .keys = 3, .dim = 8});
  EXPECT_REFUSED("a head has width 8", problem.fused(Deberta(4, table, table)));
  EXPECT_REFUSED("has 8 heads", problem.fused(Deberta(8, table, table)));
  const pe::ReRope<float> rerope({8, pe::Pairing::halves}, 2);
  EXPECT_REFUSED(
      "the same in every region",
      problem.fused(pe::Compose(rerope, Deberta(4, table.leftCols(32), table.leftCols(32)))));
}

TEST(TransformerXl, NeedsOnlyTheDistancesThatABandLeaves) {
  Problem<float> problem({.queries = 150, .keys = 150, .dim = 4, .band = {{70, 5}}});
  const Matrix keys = random_matrix(141, 16, problem.random);
  const Matrix u = random_matrix(4, 4, problem.random), v = random_matrix(4, 4, problem.random);
  const pe::TransformerXl<float> lopsided(keys.topRows(76), u, v, {.left = 70});
  EXPECT_TRUE(
      close(problem.fused(lopsided), problem.expected(formula::transformer_xl(keys, u, v))));
  problem.call.band = {70, 6};
  EXPECT_REFUSED("run from -70 to 6, but", problem.fused(lopsided));
  EXPECT_REFUSED("set left", pe::TransformerXl<float>(keys.topRows(76), u, v));
  EXPECT_REFUSED("must be heads x dim", pe::TransformerXl<float>(keys, u.topRows(3), v.topRows(3)));
}

TEST(GridBias, RowsRunByQueryMinusKey) {
  const std::vector<Position> ids = pe::grid_ids({2, 3});
  EXPECT_EQ(ids, (std::vector<Position>{0, 0, 0, 1, 1, 1, 0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(scores_of(pe::GridBias<double>({2, 3}, numbered_rows(15, 1)), 0, 0, 6,
                      {.key_positions = pe::Positions::ids(ids, {.axes = 2}), .diagonal = 0}),
            (Vector{7, 6, 5, 2, 1, 0}));
}

TEST(GridEncodings, RefuseTablesAndPositionsOfAnotherGrid) {
  EXPECT_REFUSED("with a prefix needs 18", pe::GridBias<float>({2, 3, 1}, numbered_rows(15, 4)));
  EXPECT_REFUSED("the column table has 3 rows",
                 pe::GridVectors<float>({2, 3}, numbered_rows(3, 16), numbered_rows(3, 16)));
  EXPECT_REFUSED("no rows for class tokens",
                 pe::GridVectors<float>({2, 2, 1}, numbered_rows(3, 16), numbered_rows(3, 16)));
  EXPECT_REFUSED("a multiple of 4", pe::GridRope<float>(6, {2, 3}));
  EXPECT_REFUSED("the grid is 2 x -3", pe::grid_ids({2, -3}));
  const pe::AnyEncoding<float> encodings[] = {
      pe::GridBias<float>({2, 3}, numbered_rows(15, 4)), pe::GridRope<float>(16, {2, 3}),
      pe::GridVectors<float>({2, 3}, numbered_rows(3, 16), numbered_rows(5, 16))};
  const Call plain{.queries = 6, .keys = 6};
  for (const pe::AnyEncoding<float>& encoding : encodings) {
    EXPECT_REFUSED("with 2 axes", Problem<float>(plain).fused(encoding));
    EXPECT_REFUSED("the position 2 is outside",
                   Problem<float>(on_grid(plain, {3, 2})).fused(encoding));
    EXPECT_REFUSED("the position -1 is outside",
                   Problem<float>(on_grid(plain, {2, 3, 1})).fused(encoding));
  }
}

TEST(GatedT5Bias, ReadsTransformersBucketsAtTheCheckpointsSize) {
  const Tensor<float> gate({.tokens = 1, .dim = 1}, 1);
  EXPECT_EQ(scores_of(pe::GatedT5Bias<double>(numbered_rows(320, 1)), 0, 0, 1801,
                      {.scale = 3, .diagonal = 900, .query_data = gate.view()}),
            rows_in_transformers("wavlm_rows"));
}

TEST(Inkling, AddsNothingBeyondItsExtentOrInTheFuture) {
  const Tensor<float> r({.tokens = 1, .dim = 1}, 2);
  EXPECT_EQ(scores_of(pe::Inkling<double>(Eigen::Vector3d(5, 6, 7)), 0, 0, 7,
                      {.mask = pe::Mask::none(), .diagonal = 4, .query_data = r.view()}),
            (Vector{0, 0, 14, 12, 10, 0, 0}));
}

TEST(Kerple, RefusesNumbersThatAreNotPositiveAlsoAfterTraining) {
  EXPECT_REFUSED("heads x 2", pe::Kerple<float>(Matrix::Ones(2, 4), pe::KerpleForm::power));
  EXPECT_REFUSED("a head's r1", pe::Kerple<float>(Matrix::Zero(4, 2), pe::KerpleForm::power));
  pe::Kerple<float> kerple(Matrix::Ones(4, 2), pe::KerpleForm::logarithmic);
  pe::tables(kerple)[0]->values()(3, 1) = -0.01F;
  EXPECT_REFUSED("a head's r2", Problem<float>({.queries = 1, .keys = 1}).fused(kerple));
}

TEST(DualChunk, GivesThePapersDistances) {
  const pe::DualChunk<double> dual({2, pe::Pairing::halves}, 6, 2);
  Position key = 0;
  for (const double distance : {6, 5, 4, 3, 6, 5, 4, 3, 2, 1, 0})
    EXPECT_NEAR(score(dual, {1, 0}, 10, {1, 0}, key++, 1), std::cos(distance), 1e-6) << key;
  EXPECT_REFUSED("local size 6", pe::DualChunk<double>({2, pe::Pairing::halves}, 6, 6));
}

TEST(DualChunk, KeysCanBeKeptEncoded) {
  Problem<float> problem({.queries = 20, .keys = 50, .causal = true});
  const pe::DualChunk<float> dual({16, pe::Pairing::halves}, 12, 2);
  const auto expected = problem.expected(formula::dual_chunk({formula::frequencies(16)}, 12, 2));
  pe::KvCache<float> cache(problem.k.shape);
  cache.append(problem.k.view(), problem.v.view(), pe::Compose(dual, pe::Alibi<float>(4)));
  EXPECT_TRUE(cache.keys_encoded());
  const pe::DualChunk<float> other({16, pe::Pairing::halves}, 12, 3);
  EXPECT_REFUSED("encoded in another way", cache.append(problem.k.view(), problem.v.view(), other));

  pe::encode_keys(problem.k.view(), dual);
  EXPECT_TRUE(
      close(problem.fused(dual, {.mask = pe::Mask::causal(), .keys_encoded = true}), expected));
  EXPECT_REFUSED("no single answer", pe::encode_queries(problem.q.view(), dual));
}

TEST(TableRope, RefusesTablesThatDoNotFit) {
  using TableRope = pe::TableRope<float>;
  const Matrix by_pair = numbered_rows(5, 2).cast<double>() + Matrix::Identity(5, 2),
               halves = by_pair.replicate(1, 2);
  EXPECT_REFUSED("positions x 3 or x 6", TableRope(6, pe::Pairing::halves, halves, halves));
  EXPECT_REFUSED("another pairing", TableRope(4, pe::Pairing::adjacent, halves, halves));
  EXPECT_REFUSED("a table has inf",
                 TableRope(4, pe::Pairing::halves, by_pair, by_pair.cwiseInverse()));
  const TableRope rope(4, pe::Pairing::halves, halves, halves);
  EXPECT_EQ(rope.key_fingerprint(),
            TableRope(4, pe::Pairing::halves, by_pair, by_pair).key_fingerprint());
  EXPECT_NE(rope.key_fingerprint(),
            TableRope(4, pe::Pairing::halves, by_pair, -by_pair).key_fingerprint());
  EXPECT_REFUSED("the position 5 is outside",
                 Problem<float>({.queries = 1, .keys = 6}).fused(rope));
}

TEST(Biases, OnIdsWithGapsOfEverySize) {
  for (const Position gap : {2, 7, 100'000}) {
    for (const Index queries : {5, 70}) {
      Call call{
          .heads = 2, .key_heads = 1, .queries = queries, .keys = 200, .dim = 4, .value_dim = 4};
      for (Index key = 0; key < 200; ++key)
        call.key_ids.push_back(key + (gap - 1) * (key / (gap == 7 ? 5 : 1)));
      const auto entries = catalogue<double>(call);
      for (const Entry<double>& entry : {entries[5], entries[7], entries[13], entries[19]}) {
        const Problem<double> problem(call);
        EXPECT_TRUE(close(problem.fused(entry.encoding), problem.expected(entry.formula), 1e-9))
            << entry.name << ", gap " << gap;
        EXPECT_TRUE(matches_finite_differences(problem, entry.encoding))
            << entry.name << ", gap " << gap;
      }
    }
  }
}

TEST(Biases, OnIdsWithGapsStayAccurateWhenAllKeysAreFarAway) {
  Call call{.queries = 70, .keys = 200, .query_start = 1'000'000};
  for (Index key = 0; key < 200; ++key) call.key_ids.push_back(3 * key);
  const Problem<float> problem(call);
  EXPECT_TRUE(close(problem.fused(pe::Alibi<float>(4)), problem.expected(formula::alibi(4)), 1e-4));
}

TEST(LogSumExp, AsTheLossHasItsOwnGradient) {
  Problem<double> problem(
      {.heads = 1, .key_heads = 1, .queries = 1, .keys = 2, .dim = 1, .value_dim = 1});
  problem.q.data = {1};
  problem.k.data = {0, std::log(3.0)};
  const Vector one{1}, two{1, 1};
  const Tensor<double> d_out({.tokens = 1, .dim = 1});
  EXPECT_TRUE(close(backward(problem, pe::NoEncoding{}, d_out, {}, one).all(),
                    {0.823959, 0.25, 0.75, 0, 0}, 1e-6));
  EXPECT_REFUSED("gradients.log_sum_exp has 2",
                 backward(problem, pe::NoEncoding{}, d_out, {}, two));
}

}  // namespace test::encoder_encodings_test
