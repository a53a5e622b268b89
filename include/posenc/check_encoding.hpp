// Tests an encoding on seeded random tensors, past position 0 and across several tiles. It finds
// hooks that disagree with one another; whether the formula is the right one is for your own tests.
//
//   const CheckReport report = check_encoding(MyEncoding(), {.heads = 8, .dim = 64});
//   if (!report.passed()) std::cerr << report;
#pragma once

#include "posenc/platform/hide_macros.hpp"

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "posenc/impl/check/trials.hpp"

namespace posenc {

struct CheckOptions {
  /// The query heads. This, `dim` and `tokens` are at least 1.
  Index heads = 4;
  /// The width of queries, keys, values and embeddings.
  Index dim = 16;
  /// Take enough to pass every window and clip of the encoding.
  Index tokens = 200;
  Position first_position = 3;
  std::uint64_t seed = 1;
  /// Unset, the two largest numbers that the encoding's check accepts are tried.
  std::optional<Index> kv_heads = {};
  /// The axes of a position, 1 to 8. Unset, they are what the encoding's check asks for, or else 1.
  std::optional<Index> axes = {};
};

struct CheckResult {
  std::string name = {};
  double error = 0;
  double tolerance = 0;
  /// Where the error was largest, if there are several places.
  std::string where = {};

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
          << result.error << ", tolerance " << result.tolerance
          << (result.where.empty() ? "" : ", in ") << result.where << '\n';
    }
    return out;
  }
};

/// S matters only for an encoding that has no Scalar of its own.
template <ComputeScalar S = double, class E>
CheckReport check_encoding(const E& encoding, const CheckOptions& options = {}) {
  require(options.heads > 0 && options.dim > 0 && options.tokens > 0,
          "check_encoding: heads, dim and tokens must be positive");
  require(options.kv_heads.value_or(1) > 0, "check_encoding: kv_heads must be positive");
  require(options.axes.value_or(1) > 0 && options.axes.value_or(1) <= detail::max_axes,
          "check_encoding: axes must be in 1 to ", detail::max_axes);
  using Scalar = detail::ScalarOf<E, S>;
  constexpr bool in_float = std::same_as<Scalar, float>;
  constexpr double rounding = in_float ? 1e-4 : 1e-10;
  constexpr double differences = in_float ? 5e-3 : 1e-6;

  const AnyEncoding<Scalar>& any = encoding;
  const detail::TrialShape sizes{.queries = {1, options.heads, options.tokens, options.dim},
                                 .first_position = options.first_position};
  CheckReport report;
  const auto add = [&](const char* name, double error, double tolerance, std::string where = {}) {
    CheckResult result{name, error, tolerance, std::move(where)};
    const auto same = std::find_if(report.results.begin(), report.results.end(),
                                   [&](const CheckResult& other) { return other.name == name; });
    if (same == report.results.end()) return report.results.push_back(std::move(result));
    if (error > same->error) *same = std::move(result);
  };
  for (const detail::TrialShape& shape :
       detail::trial_shapes(erased_hooks(any), sizes, options.kv_heads, options.axes)) {
    const bool is_accepted = detail::accepts(erased_hooks(any), shape);
    detail::EncodingTrials<Scalar> trials(
        any, is_accepted ? with_allowed_positions(erased_hooks(any), shape) : shape, options.seed);
    add("fused against reference", trials.fused_against_reference(), rounding);
    add("token by token against one pass", trials.stepwise_against_one_pass(), rounding);
    if (trials.has(Stage::score_bound)) add("score bound", trials.bound_excess(), 0);
    if (trials.has(Stage::key_shift))
      add("shifted against fresh keys", trials.shift_error(), rounding);
    if (trials.has(Stage::keys | Stage::tables))
      add("cached keys after a table has changed", trials.stale_key_error(), rounding);
    // The backward pass refuses scores that differ from the forward pass's.
    if (!trials.has(Stage::backward) || !report.passed()) continue;
    add("gradients of q, k and v", trials.input_gradient_error(differences), differences);
    if (trials.has(Stage::token_data))
      add("gradients of the data", trials.data_gradient_error(differences), differences);
    if (!trials.has(Stage::tables)) continue;
    add("gradients of the tables", 0, differences);
    const std::vector<double> errors = trials.table_gradient_errors(differences);
    for (std::size_t i = 0; i < errors.size(); ++i) {
      add("gradients of the tables", errors[i], differences, "table " + std::to_string(i));
    }
  }
  return report;
}

}  // namespace posenc

#include "posenc/platform/restore_macros.hpp"
