// Tests an encoding on seeded random tensors, past position 0 and across several tiles. It finds
// hooks that disagree with one another; whether the formula is the right one is for your own tests.
//
//   const CheckReport report = check_encoding(MyEncoding(), {.heads = 8, .dim = 64});
//   if (!report.passed()) std::cerr << report;
#pragma once

#include "posenc/detail/platform/hide_macros.hpp"

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "posenc/detail/check/trials.hpp"

namespace posenc {

struct CheckOptions {
  Index heads = 4;
  /// The width of queries, keys, values and embeddings.
  Index dim = 16;
  /// Take enough to pass every window and clip of the encoding.
  Index tokens = 200;
  Position first_position = 3;
  std::uint64_t seed = 1;
};

struct CheckResult {
  std::string name = {};
  double error = 0;
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }
};

struct CheckReport {
  /// One for each check that applies to the encoding's stages.
  std::vector<CheckResult> results = {};

  bool passed() const {
    return std::all_of(results.begin(), results.end(), std::mem_fn(&CheckResult::passed));
  }

  friend std::ostream& operator<<(std::ostream& out, const CheckReport& report) {
    for (const CheckResult& result : report.results) {
      out << (result.passed() ? "ok      " : "FAILED  ") << result.name << ": error "
          << result.error << ", tolerance " << result.tolerance << '\n';
    }
    return out;
  }
};

/// S matters only for an encoding that has no Scalar of its own.
template <ComputeScalar S = double, class E>
CheckReport check_encoding(const E& encoding, const CheckOptions& options = {}) {
  require(options.heads > 0 && options.dim > 0 && options.tokens > 0,
          "check_encoding: heads, dim and tokens must be positive");
  using Scalar = detail::ScalarOf<E, S>;
  constexpr bool in_float = std::same_as<Scalar, float>;
  constexpr double rounding = in_float ? 1e-4 : 1e-10;
  constexpr double differences = in_float ? 5e-3 : 1e-6;

  detail::EncodingTrials<Scalar> trials(encoding, {1, options.heads, options.tokens, options.dim},
                                        options.first_position, options.seed);
  CheckReport report;
  const auto add = [&](const char* name, double error, double tolerance) {
    report.results.push_back({name, error, tolerance});
  };
  add("fused against reference", trials.fused_against_reference(), rounding);
  add("token by token against one pass", trials.stepwise_against_one_pass(), rounding);
  if (trials.has(Stage::score_bound)) add("score bound", trials.bound_excess(), 0);
  if (trials.has(Stage::key_shift))
    add("shifted against fresh keys", trials.shift_error(), rounding);
  if (trials.has(Stage::backward)) {
    add("gradients of q, k and v", trials.input_gradient_error(), differences);
  }
  if (trials.has(Stage::backward | Stage::tables)) {
    add("gradients of the tables", trials.table_gradient_error(), differences);
  }
  return report;
}

}  // namespace posenc

#include "posenc/detail/platform/restore_macros.hpp"
