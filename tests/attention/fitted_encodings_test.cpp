// The encodings with a grid, data or bounded tables, through every kernel, mask and route.
#include <posenc/check_encoding.hpp>

#include "support/catalogue.hpp"
#include "support/refusals.hpp"
#include "support/routes.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::fitted_encodings_test {

template <class S, class Visit>
void for_each_variant(const Call& plain, const Visit& visit) {
  for (const Variant& variant : variants(plain)) {
    for (const Entry<S>& entry : catalogue<S>(variant.call, Kind::fitted)) {
      SCOPED_TRACE(testing::Message() << entry.name << ", " << variant.name << ", " << plain);
      if (entry.lacks_own_keys()) {
        EXPECT_REFUSED("each query's own key", Problem<S>(entry.call).fused(entry.encoding));
      } else {
        visit(entry, Problem<S>(entry.call));
      }
    }
  }
}

TEST(FittedEncodings, FollowTheirFormulasOnEveryRoute) {
  for (const Index queries : {2, 19}) {
    const Call plain{.batch = 2, .queries = queries, .keys = 27, .dim = 9, .value_dim = 5};
    for_each_variant<double>(plain, [](const auto& entry, const Problem<double>& problem) {
      const Result<double> expected = problem.expected(entry.formula);
      EXPECT_TRUE(close(problem.reference(entry.encoding), expected));
      for (const Route route : routes) {
        // A stranger comes first there, which moves the sequences' numbers.
        if (route == Route::ragged && entry.name == "nosy") continue;
        // A moved diagonal takes that stranger's queries past its keys.
        if (route == Route::ragged && entry.call.key_data && entry.call.diagonal) continue;
        // Tables have no row for the positions of dropped tokens.
        if (route == Route::rolled_cache && entry.name == "rope from tables") continue;
        // A count cannot start in the middle of a query's keys.
        if (route == Route::merged && entry.name.starts_with("cope")) continue;
        if (route == Route::ragged && entry.name.starts_with("cope") && entry.call.diagonal)
          continue;
        EXPECT_TRUE(close(Router(problem, entry.encoding).by(route), expected)) << route;
      }
    });
  }
}

TEST(FittedEncodings, FollowTheirFormulasAcrossTiles) {
  for (const Call& plain :
       {Call{.heads = 2, .key_heads = 1, .queries = 129, .keys = 211, .dim = 16, .value_dim = 7},
        Call{.heads = 2, .key_heads = 1, .queries = 3, .keys = 2100, .dim = 18},
        Call{.heads = 1, .key_heads = 1, .queries = 70, .keys = 35, .dim = 35}}) {
    for_each_variant<float>(plain, [](const auto& entry, const Problem<float>& problem) {
      EXPECT_TRUE(close(problem.fused(entry.encoding), problem.expected(entry.formula)));
    });
  }
}

TEST(FittedEncodings, ReadNarrowTypes) {
  for (const Index queries : {1, 70}) {
    const Call plain{.queries = queries, .keys = 100, .causal = true};
    for (const Entry<float>& entry : catalogue<float>(plain, Kind::fitted)) {
      const Problem<Eigen::half> problem(entry.call);
      EXPECT_TRUE(
          close(Router(problem, entry.encoding).by(Route::cache), problem.expected(entry.formula)))
          << entry.name << ", " << plain;
    }
  }
}

TEST(FittedEncodings, GradientsMatchFiniteDifferences) {
  const Call small{.batch = 2, .queries = 5, .keys = 9, .dim = 5, .value_dim = 3};
  const Call tiled{
      .heads = 2, .key_heads = 1, .queries = 70, .keys = 130, .dim = 8, .value_dim = 4};
  for (const Call& plain : {small, tiled}) {
    for_each_variant<double>(plain, [](const auto& entry, const Problem<double>& problem) {
      EXPECT_TRUE(matches_finite_differences(problem, entry.encoding));
    });
  }
}

TEST(FittedEncodings, GiveTheSameBitsOnAnyThreads) {
  const Call plain{.heads = 2, .key_heads = 1, .queries = 300, .keys = 300, .causal = true};
  for (const Entry<float>& entry : catalogue<float>(plain, Kind::fitted)) {
    Problem<float> problem(entry.call);
    const auto d_out = random_tensor<float>(plain.out_shape(), problem.random);
    pe::AttentionOptions one = problem.call.options(), three = one;
    one.executor = pe::Executor::serial();
    three.executor = on_threads(3);
    EXPECT_TRUE(
        same_bits(problem.fused(entry.encoding, one).out, problem.fused(entry.encoding, three).out))
        << entry.name;
    EXPECT_EQ(backward(problem, entry.encoding, d_out, one).all(),
              backward(problem, entry.encoding, d_out, three).all())
        << entry.name;
  }
}

TEST(FittedEncodings, JunkInHiddenTokensReachesNoResult) {
  Call plain{.queries = 70, .keys = 100, .causal = true};
  plain.padding.assign(100, 1);
  std::fill_n(plain.padding.begin(), 33, 0);  // So the first three queries see nothing.
  for (const Entry<double>& entry : catalogue<double>(plain, Kind::fitted)) {
    if (entry.name == "nosy") continue;  // Its hook would multiply junk by zero.
    Problem<double> clean(entry.call);
    const auto d_out = random_tensor<double>(plain.out_shape(), clean.random);
    Problem<double> dirty = clean;
    for (auto* x : {&dirty.k, &dirty.v}) x->set(0, 1, 32, {not_a_number});
    dirty.q.set(0, 2, 1, {not_a_number});
    if (dirty.call.query_data) dirty.call.query_data->set(0, 2, 1, {not_a_number});
    EXPECT_TRUE(close(dirty.fused(entry.encoding), clean.fused(entry.encoding))) << entry.name;
    EXPECT_TRUE(close(backward(dirty, entry.encoding, d_out).all(),
                      backward(clean, entry.encoding, d_out).all(), tolerance<double>))
        << entry.name;
  }
}

template <class S>
void expect_all_pass_their_check() {
  for (const Entry<S>& entry : catalogue<S>({.heads = 2, .dim = 8, .value_dim = 8}, Kind::fitted)) {
    pe::CheckOptions options{.heads = 2, .dim = 8, .tokens = 70};
    const pe::CheckReport report = pe::check_encoding(entry.encoding, options);
    EXPECT_TRUE(report.passed()) << entry.name << '\n' << report;
  }
}

TEST(FittedEncodings, PassCheckEncoding) {
  expect_all_pass_their_check<float>();
  expect_all_pass_their_check<double>();
}

}  // namespace test::fitted_encodings_test
