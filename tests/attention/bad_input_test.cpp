// Bad input is refused by its cause, before anything is written. Empty input works.
#include "support/catalogue.hpp"
#include "support/probes.hpp"
#include "support/training.hpp"

namespace test::bad_input_test {

class BadInput : public testing::Test {
 protected:
  // Every view fits in these buffers, so only its shape can be at fault.
  std::vector<float> input = std::vector<float>(4096, 1), output = std::vector<float>(4096, 7);
  pe::View<float> q = in({2, 4, 3, 8}), k = in({2, 2, 5, 8}), v = in({2, 2, 5, 6});
  pe::View<float> out = pe::head_major(output.data(), {2, 4, 3, 6});
  pe::AnyEncoding<float> rope{pe::Rope<float>(8, pe::Pairing::halves)};

  pe::View<float> in(pe::Shape shape) { return pe::head_major(input.data(), shape); }

  void expect_refused(std::string_view cause, const pe::AttentionOptions& options = {}) {
    EXPECT_REFUSED(cause, pe::attention(q, k, v, out, rope, options));
    EXPECT_REFUSED(cause, pe::reference_attention(q, k, v, out, rope, options));
    EXPECT_EQ(output, std::vector<float>(4096, 7));
    EXPECT_EQ(input, std::vector<float>(4096, 1));
  }
};

TEST_F(BadInput, TheCallThatTheOthersSpoilIsSound) {
  pe::attention(q, k, v, out, rope, {});
  EXPECT_NEAR(output[0], 1, 1e-6);
}

TEST_F(BadInput, ShapesThatDisagree) {
  for (pe::View<float>* view : {&q, &k, &v, &out}) {
    const pe::View<float> sound = *view;
    for (Index pe::Shape::*extent :
         {&pe::Shape::batch, &pe::Shape::heads, &pe::Shape::tokens, &pe::Shape::dim}) {
      pe::Shape shape = sound.shape();
      shape.*extent += 1;
      *view = pe::head_major(sound.data(), shape);
      SCOPED_TRACE(shape);
      expect_refused("attention");
    }
    *view = sound;
  }
}

TEST_F(BadInput, KeyHeadsThatDoNotDivideTheQueryHeads) {
  for (const Index heads : {0, 3, 8}) {
    k = in({2, heads, 5, 8});
    v = in({2, heads, 5, 6});
    expect_refused("heads");
  }
}

TEST_F(BadInput, OutputThatOverlapsAnInput) {
  for (pe::View<float>* view : {&q, &k, &v}) {
    const pe::View<float> sound = *view;
    *view = pe::head_major(out.row(1, 3, 2) + 5, sound.shape());  // By its last element alone.
    expect_refused("overlap");
    *view = sound;
  }
  expect_refused("overlap", {.log_sum_exp = std::span(output).first(24)});
  expect_refused("overlap", {.log_sum_exp = std::span(input).first(24)});
}

TEST_F(BadInput, OutputThatOverlapsItself) {
  out = pe::View<float>(output.data(), out.shape(), {.batch = 100, .head = 6, .token = 6});
  expect_refused("overlap");
}

TEST_F(BadInput, OutputRightAfterAnInputIsFine) {
  q = pe::head_major(out.row(1, 3, 2) + 6, q.shape());
  pe::attention(q, k, v, out, rope, {});
  EXPECT_NEAR(output[0], 1, 1e-6);
}

TEST_F(BadInput, Numbers) {
  for (const double bad : {infinity, not_a_number, 1e39}) expect_refused("scale", {.scale = bad});
  for (const double bad : {-1.0, not_a_number, 1e39, 1e-50})
    expect_refused("softcap", {.softcap = bad});
  const Vector sinks{0, not_a_number, 0, 0};
  expect_refused("sink", {.sinks = sinks});
  expect_refused("diagonal", {.diagonal = std::numeric_limits<Index>::max()});
}

TEST_F(BadInput, ArraysOfTheWrongSize) {
  std::vector<float> three(3);
  expect_refused("sinks", {.sinks = three});
  expect_refused("log_sum_exp", {.log_sum_exp = three});
  const std::vector<std::uint8_t> visible(9, 1);
  expect_refused("padding", {.mask = pe::Mask::padding(visible)});
  const std::array<bool, 400> allowed{};
  for (const pe::Shape shape : {pe::Shape{3, 1, 3, 5}, {1, 2, 3, 5}, {1, 1, 4, 5}, {1, 1, 3, 4}})
    expect_refused("mask", {.mask = pe::Mask::boolean(pe::head_major(allowed.data(), shape))});
  const std::vector<Position> ids(15);
  expect_refused("key_positions", {.key_positions = pe::Positions::ids(ids)});
  expect_refused("key_positions", {.key_positions = pe::Positions::ids(ids, {.batch = 3})});
  expect_refused("query_positions", {.query_positions = pe::Positions::ids(ids)});
  EXPECT_REFUSED("15 ids do not divide", pe::Positions::ids(ids, {.batch = 2}));
}

TEST_F(BadInput, PositionsBeyondTwoToThe32) {
  EXPECT_REFUSED("position", pe::Positions::starting_at(pe::max_position + 1));
  expect_refused("position", {.key_positions = pe::Positions::starting_at(pe::max_position - 3)});
  expect_refused("position", {.query_positions = pe::Positions::starting_at(pe::max_position)});
  for (const Position bad : {-pe::max_position - 1, std::numeric_limits<Position>::max(),
                             std::numeric_limits<Position>::min()}) {
    const std::vector<Position> ids{0, 1, 2, 3, 4, 0, bad, 2, 3, 4};
    const auto positions = pe::Positions::ids(ids, {.batch = 2});
    expect_refused("position", {.key_positions = positions});
    EXPECT_REFUSED("position", pe::encode_keys(k, rope, positions));
    EXPECT_REFUSED("position", pe::embed(k.heads(0, 1), pe::Sinusoidal<float>(8), positions));
    EXPECT_EQ(input, std::vector<float>(4096, 1));
  }
}

TEST_F(BadInput, QueriesWithoutAKeyToTakeTheirIdFrom) {
  const std::vector<Position> ids(5);
  expect_refused("query_positions", {.key_positions = pe::Positions::ids(ids), .diagonal = 3});
  expect_refused("query_positions", {.key_positions = pe::Positions::ids(ids), .diagonal = -1});
}

TEST_F(BadInput, Views) {
  const Index huge = Index{1} << 40;
  EXPECT_REFUSED("negative", in({1, 1, -1, 8}));
  EXPECT_REFUSED("overflow", in({1, huge, huge, 8}));
  EXPECT_REFUSED("overflow", pe::View<float>(input.data(), {1, 1, huge, 8}, {.token = huge}));
  EXPECT_REFUSED("stride", pe::View<float>(input.data(), {1, 2, 3, 8}, {.token = 8}));
  EXPECT_REFUSED("stride", pe::View<float>(input.data(), {1, 1, 3, 8}, {.token = -8}));
  EXPECT_REFUSED("null", pe::View<float>(nullptr, {1, 1, 1, 8}, {}));
  EXPECT_REFUSED("tokens", q.tokens(2, 2));
  EXPECT_REFUSED("heads", q.heads(-1, 2));
}

TEST_F(BadInput, Masks) {
  EXPECT_REFUSED("the window is 0", pe::Mask::sliding(0));
  EXPECT_REFUSED("the reach is -1", pe::Mask::band(-1, 0));
}

TEST(EmptyInput, Works) {
  for (const Call& call : {Call{.queries = 0, .keys = 5}, Call{.queries = 1, .keys = 0},
                           Call{.queries = 70, .keys = 0, .causal = true}, Call{},
                           Call{.batch = 0, .queries = 5, .keys = 5}}) {
    Problem<float> problem(call);
    for (const Entry<float>& entry : catalogue<float>(call)) {
      const Result<double> expected = problem.expected(entry.formula);
      EXPECT_TRUE(close(problem.fused(entry.encoding), expected)) << entry.name << ", " << call;
      EXPECT_TRUE(close(problem.reference(entry.encoding), expected)) << entry.name << ", " << call;
    }
  }
  const pe::View<float> nothing(nullptr, {.dim = 8}, {});
  EXPECT_NO_THROW(pe::encode_keys(nothing, pe::Rope<float>(8, pe::Pairing::halves), {}));
  EXPECT_NO_THROW(pe::embed(nothing, pe::Absolute<float>(numbered_rows(2, 8)), {}));
}

TEST(EmptyInput, NoWidthOrNoHeads) {
  for (const Index queries : {1, 40}) {
    for (Call call : {Call{.dim = 0, .scale = 1}, Call{.value_dim = 0}, Call{.heads = 0},
                      Call{.heads = 0, .key_heads = 0}}) {
      call.queries = call.keys = queries;
      const Problem<double> problem(call);
      EXPECT_TRUE(close(problem.fused(pe::NoEncoding{}), problem.expected(formula::none))) << call;
      EXPECT_TRUE(matches_finite_differences(problem, pe::NoEncoding{})) << call;
    }
  }
}

}  // namespace test::bad_input_test
