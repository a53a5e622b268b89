// Positions that are not whole numbers, through the kernels and the caches.
#include <sstream>

#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"

namespace test::real_positions_test {

namespace f = formula;
using pe::Pairing;

// The formulas take whole positions, so they are given these in eighths.
constexpr double unit = 8;

Vector seconds_of(const std::vector<Position>& eighths) {
  Vector seconds;
  for (const Position id : eighths) seconds.push_back(double(id) / unit);
  return seconds;
}

double back(const Meeting& m) { return -double(m.distance()) / unit; }

template <class S>
std::vector<Entry<S>> entries(const Call& call) {
  Random random(7);
  const pe::Rope<S> rope(call.dim, Pairing::halves);
  const f::Rotation turn{f::frequencies(call.dim, 1e4, unit)};
  const Eigen::MatrixXd learned = random_matrix(call.key_heads, call.dim / 2, random);
  const Eigen::MatrixXd decay = random_matrix(call.heads, 2, random).array().abs() + 0.25;
  const Eigen::MatrixXd hidden = random_matrix(2, 8, random);
  const Eigen::MatrixXd output = random_matrix(call.heads, 9, random) / 2;
  const auto wavy = [](Index head, double distance) { return std::sin(distance + double(head)); };
  const auto growth = [](double eighths) { return std::log(eighths / unit + 1) / 4; };
  return {
      {"rope", rope, f::rope(turn)},
      {"rerope", pe::ReRope<S>(rope, 3, {.leak = 4}), f::rerope(turn, 3 * unit, 4)},
      {"xpos", pe::XPos<S>(call.dim),
       [=](Meeting& m) {
         f::Rotation{f::frequencies(call.dim), true}.turn(m.q, back(m));
         for (Index d = 0; d < call.dim; ++d)
           m.q[d] *= std::pow((double(d - d % 2) / double(call.dim) + 0.4) / 1.4, back(m) / 512);
       }},
      {"learned rope", pe::LearnedRope<S>(learned, Pairing::adjacent),
       f::learned_rope(learned / unit, 1, true)},
      {"alibi", pe::Alibi<S>(call.heads),
       [=](Meeting& m) { m.bias -= f::alibi_slope(m.head, call.heads) * std::abs(back(m)); }},
      {"kerple", pe::Kerple<S>(decay, pe::KerpleForm::logarithmic),
       f::kerple(decay * Eigen::Vector2d(1, 1 / unit).asDiagonal(), false)},
      {"lambda", pe::relative_bias(wavy), [=](Meeting& m) { m.bias += wavy(m.head, -back(m)); }},
      {"fire",
       pe::Fire<S>(hidden.row(0), hidden.row(1), output.leftCols(8), output.col(8), 0.5, 17.3),
       f::fire(hidden, output, 0.5 / unit, double(S(17.3)) * unit)},
      {"scalable softmax", pe::ScalableSoftmax<S>(Eigen::VectorXd::Constant(call.heads, 0.25)),
       f::query_factor(growth)},
  };
}

Call with_seconds(Call call) {
  Random random(call.seed);
  call.key_ids = wandering_ids(call.batch, call.keys, random);
  return call;
}

template <class S>
void expect_formulas(const Call& plain) {
  for (const bool causal : {false, true}) {
    Call call = with_seconds(plain);
    call.causal = causal;
    const Problem<S> problem(call);
    const Vector seconds = seconds_of(call.key_ids);
    const std::vector<float> narrow(seconds.begin(), seconds.end());
    pe::AttentionOptions options = call.options();
    for (const Entry<S>& entry : entries<S>(call)) {
      SCOPED_TRACE(testing::Message() << entry.name << ", " << call);
      const Result<double> expected = problem.expected(entry.formula);
      options.key_positions = pe::Positions::ids(narrow, {call.batch});
      EXPECT_TRUE(close(problem.fused(entry.encoding, options), expected));

      options.key_positions = pe::Positions::ids(seconds, {call.batch});
      Tensor<S> out(call.out_shape());
      pe::reference_attention(problem.q.view(), problem.k.view(), problem.v.view(), out.view(),
                              entry.encoding, options);
      EXPECT_TRUE(close(out, expected.out));

      pe::KvCache<S> cache(call.k_shape());
      cache.append(problem.k.view(), problem.v.view(), entry.encoding, options.key_positions);
      pe::attention(problem.q.view(), cache, out.view(), entry.encoding, {.mask = options.mask});
      EXPECT_TRUE(close(out, expected.out));
    }
  }
}

TEST(RealPositions, FollowTheFormulasInBothKernels) {
  expect_formulas<double>({.batch = 2, .queries = 3, .keys = 40});
  expect_formulas<float>({.queries = 150, .keys = 230});
  expect_formulas<float>({.queries = 2, .keys = 2300});
}

TEST(RealPositions, AlibiSkipsOnlyWhatIsNegligible) {
  Call call{.heads = 8, .key_heads = 1, .queries = 70, .keys = 1500, .causal = true};
  for (Position key = 0; key < call.keys; ++key) call.key_ids.push_back(11 * key + key % 5);
  const Problem<float> problem(call);
  Vector seconds = seconds_of(call.key_ids);
  for (double& time : seconds) time += 1.7e9;  // Only distances matter, even at a Unix time.
  const Entry<float> alibi = entries<float>(call)[4];
  EXPECT_TRUE(close(problem.fused(alibi.encoding, {.mask = pe::Mask::causal(),
                                                   .key_positions = pe::Positions::ids(seconds)}),
                    problem.expected(alibi.formula)));
}

TEST(RealPositions, RopeIsAsExactFarFromZero) {
  const Call call = with_seconds({.queries = 20, .keys = 40, .dim = 64});
  const Problem<double> problem(call);
  const Entry<double> rope = entries<double>(call)[0];
  for (const double offset : {0x1p32 - 100, -0x1p32, 123456789 + 0x1p-20}) {
    Vector seconds = seconds_of(call.key_ids);
    for (double& time : seconds) time += offset;
    EXPECT_TRUE(close(problem.fused(rope.encoding, {.key_positions = pe::Positions::ids(seconds)}),
                      problem.expected(rope.formula)))
        << offset;
  }
}

TEST(RealPositions, SinusoidsTakeThem) {
  const Vector seconds{0.5, -2.25, 1000.75};
  Tensor<double> x({.tokens = 3, .dim = 4});
  pe::embed(x.view(), pe::Sinusoidal<double>(4, {.offset = 2}), pe::Positions::ids(seconds));
  for (Index token = 0; token < 3; ++token) {
    const double at = seconds[token] + 2;
    EXPECT_TRUE(close(x.values(0, 0, token),
                      {std::sin(at), std::cos(at), std::sin(at / 100), std::cos(at / 100)}, 1e-12));
  }
}

// The last query over some tokens of a problem, which now stand at these eighths.
Tensor<double> expected_over(const Problem<double>& all, const std::vector<Index>& tokens,
                             const std::vector<Position>& eighths) {
  Problem<double> some({.queries = 1, .keys = std::ssize(tokens), .key_ids = eighths});
  some.q = all.q.tokens(0, 1);
  for_each_row(some.k.shape, [&](Index b, Index h, Index t) {
    some.k.set(b, h, t, all.k.values(b, h, tokens[t]));
    some.v.set(b, h, t, all.v.values(b, h, tokens[t]));
  });
  return some.expected(f::rope({f::frequencies(16, 1e4, unit)})).out;
}

TEST(RealPositions, SurviveEveryEditOfAPool) {
  const pe::Rope<double> rope(16, Pairing::halves);
  const Problem<double> all({.queries = 2, .keys = 8});
  const Vector seconds = seconds_of({0, 8, 19, 30, 33, 50, 51, 70});
  pe::PagedKvCache<double> pool({1, 2, 64, 16}, {.page_size = 2});
  const auto append = [&](Index id, Index first, Index count, pe::Integers parents = {}) {
    pool.append(only(id, count), all.k.view().tokens(first, count),
                all.v.view().tokens(first, count), rope,
                {pe::Positions::ids(std::span(seconds).subspan(first, count)), parents});
  };
  const auto last = [&](Index id) {
    Tensor<double> out({1, 4, 1, 16});
    pe::attention(all.q.view().tokens(0, 1), pool, only(id, 1), out.view(), rope);
    return out;
  };
  append(0, 0, 2);
  EXPECT_EQ(pool.next_position(0), 2);
  append(0, 2, 3);
  EXPECT_REFUSED("give the positions", pool.next_position(0));
  EXPECT_REFUSED("give the positions", pool.append(only(0, 1), all.k.view().tokens(0, 1),
                                                   all.v.view().tokens(0, 1), rope));
  const std::vector<std::int64_t> parents{-1, -1, 1};
  append(0, 5, 3, parents);
  pool.accept(0, 2);
  EXPECT_TRUE(
      close(last(0), expected_over(all, {0, 1, 2, 3, 4, 6, 7}, {0, 8, 19, 30, 33, 51, 70})));

  std::stringstream file;
  pool.save(0, file);
  pool.load(1, file);
  pool.erase(1, 1, 2, rope);
  pool.erase(1, 2, 1, rope);
  EXPECT_TRUE(close(last(1), expected_over(all, {0, 3, 6, 7}, {0, 8, 11, 30})));
  pool.truncate(0, 2);
  EXPECT_EQ(pool.next_position(0), 2);
}

TEST(RealPositions, SharedPrefixesKeepThem) {
  const Call call = with_seconds({.queries = 1, .keys = 1200});
  const Problem<float> problem(call);
  const Vector seconds = seconds_of(call.key_ids);
  const Entry<float> rope = entries<float>(call)[0];
  pe::PagedKvCache<float> pool({1, 2, 2048, 16});
  pool.append(only(0, 1200), problem.k.view(), problem.v.view(), rope.encoding,
              {pe::Positions::ids(seconds)});
  std::vector<pe::Chunk> step{{0, 1}};
  for (Index id = 1; id < 8; ++id) {
    pool.fork(0, id);
    step.push_back({id, 1});
  }
  Tensor<float> q({1, 4, 8, 16}), out = q;
  for_each_row(q.shape,
               [&](Index b, Index h, Index t) { q.set(b, h, t, problem.q.values(0, h, 0)); });
  pe::attention(q.view(), pool, step, out.view(), rope.encoding);
  EXPECT_TRUE(close(out.tokens(7, 1), problem.expected(rope.formula).out));
}

TEST(RealPositions, RollingMovesTheFirstKeysByARealGap) {
  const pe::Rope<double> rope(16, Pairing::halves);
  const Problem<double> all({.queries = 1, .keys = 6});
  const Vector seconds = seconds_of({1, 8, 19, 30, 33, 50});
  pe::KvCache<double> cache({1, 2, 4, 16}, {.rolling = pe::Rolling{1}});
  for (Index i = 0; i < 6; ++i) {
    cache.append(all.k.view().tokens(i, 1), all.v.view().tokens(i, 1), rope,
                 pe::Positions::ids(std::span(seconds).subspan(i, 1)));
  }
  Tensor<double> out({1, 4, 1, 16});
  pe::attention(all.q.view(), cache, out.view(), rope);
  EXPECT_TRUE(close(out, expected_over(all, {0, 3, 4, 5}, {23, 30, 33, 50})));
}

TEST(RealPositions, EncodingsThatNeedWholeOnesRefuseThem) {
  const Problem<float> problem({.queries = 3, .keys = 3});
  const pe::Rope<float> rope(16, Pairing::halves);
  const Eigen::MatrixXf table = Eigen::MatrixXf::Ones(32, 16);
  const Vector seconds{0, 1.5, 2}, whole{0, 1, 2};
  const std::vector<pe::AnyEncoding<float>> encodings{
      pe::T5Bias<float>(table.leftCols(4), pe::T5Direction::causal),
      pe::Shaw<float>(31, 0, table),
      pe::SelfExtend<float>(rope, 8, 2),
      pe::DualChunk<float>(rope, 8, 2),
      pe::TableRope<float>(16, Pairing::halves, table, table),
      pe::relative_bias(&wavy_bias),
      pe::relative_bias([](Index, auto distance) { return double(distance % 3); }),
      pe::Compose(rope, pe::Shaw<float>(31, 0, table))};
  for (const pe::AnyEncoding<float>& encoding : encodings) {
    EXPECT_REFUSED("1.5 is not a whole number",
                   problem.fused(encoding, {.key_positions = pe::Positions::ids(seconds)}));
    pe::KvCache<float> cache(problem.k.shape);
    EXPECT_REFUSED(
        "1.5 is not a whole number",
        cache.append(problem.k.view(), problem.v.view(), encoding, pe::Positions::ids(seconds)));
    EXPECT_TRUE(close(problem.fused(encoding, {.key_positions = pe::Positions::ids(whole)}),
                      problem.fused(encoding, {})));
  }
  Tensor<float> x({.tokens = 3, .dim = 16});
  EXPECT_REFUSED("not a whole number",
                 pe::embed(x.view(), pe::Absolute<float>(table), pe::Positions::ids(seconds)));
}

// It claims real positions, but its function would cut them.
struct Careless {
  static constexpr pe::Stage stages = pe::Stage::queries | pe::Stage::real_positions;
  static void encode_queries(pe::TokenTile<float>& tile) {
    tile.scale([](Position position) { return double(position); });
  }
};

TEST(RealPositions, AreNeverCutQuietly) {
  const Vector seconds{0, 1.5, 2};
  Tensor<float> x({.tokens = 3, .dim = 4});
  EXPECT_REFUSED("reads the position 1.5 as a whole number",
                 pe::encode_queries(x.view(), Careless(), pe::Positions::ids(seconds)));
}

TEST(RealPositions, MustBeFiniteAndInRange) {
  const Problem<float> problem({.queries = 3, .keys = 3});
  const pe::Rope<float> rope(16, Pairing::halves);
  pe::KvCache<float> cache(problem.k.shape);
  for (const double bad : {not_a_number, infinity, -infinity, 0x1p32 + 0.5, -1e300}) {
    const Vector seconds{0, bad, 2};
    const pe::Positions positions = pe::Positions::ids(seconds);
    const char* cause = std::isfinite(bad) ? "outside the allowed range" : "must be finite";
    EXPECT_REFUSED(cause, problem.fused(rope, {.key_positions = positions}));
    EXPECT_REFUSED(cause, problem.fused(rope, {.query_positions = positions}));
    EXPECT_REFUSED(cause, cache.append(problem.k.view(), problem.v.view(), rope, positions));
  }
  EXPECT_EQ(cache.size(), 0);
}

}  // namespace test::real_positions_test
