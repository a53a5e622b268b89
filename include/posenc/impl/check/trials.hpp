// The measurements behind check_encoding. Each returns its worst error, and infinity for NaN.
#pragma once

#include <random>
#include <vector>

#include "posenc/attention/backward.hpp"
#include "posenc/attention/forward.hpp"
#include "posenc/attention/kv_cache.hpp"
#include "posenc/attention/reference.hpp"
#include "posenc/impl/check/bounds.hpp"
#include "posenc/impl/check/slopes.hpp"
#include "posenc/impl/check/trial_shapes.hpp"
#include "posenc/policy/any_encoding.hpp"

namespace posenc::detail {

template <class S>
class EncodingTrials {
 public:
  EncodingTrials(AnyEncoding<S> encoding, const TrialShape& shape, std::uint64_t seed)
      : encoding_(std::move(encoding)),
        shape_(shape.queries),
        layout_{shape_.batch, shape.axes},
        first_(shape.first_position),
        allowed_(shape.allowed),
        wanted_(encoding_.token_data()),
        random_(seed),
        q_(random_tensor(shape_.heads)),
        k_(random_tensor(shape.kv_heads)),
        v_(random_tensor(shape.kv_heads)),
        x_(random_tensor(shape_.heads)),
        d_out_(random_tensor(shape_.heads)),
        query_data_(random_data(wanted_.query_width, -infinity<double>, infinity<double>)),
        key_data_(random_data(wanted_.key_width, wanted_.key_min, wanted_.key_max)) {}

  bool has(Stage stages) const { return has_all(encoding_.active_stages(), stages); }

  double fused_against_reference() {
    Ids shuffled = ids_of({0, shape_.tokens});
    for (auto line = shuffled.begin(); line != shuffled.end(); line += shape_.tokens)
      std::shuffle(line, line + shape_.tokens, random_);
    double worst = 0;
    give_one_sign(shuffled);
    for (const Positions& positions : {all_positions(), Positions::ids(shuffled, layout_)}) {
      for (const Mask& mask : {Mask::none(), Mask::causal()}) {
        const AttentionOptions options = options_of(mask, positions);
        Values expected = q_;
        reference_attention(at(q_), at(k_), at(v_), at(expected), encoding_, options);
        worst = std::max(worst, difference(attend(options), expected));
      }
    }
    return worst;
  }

  double stepwise_against_one_pass() {
    KvCache<S> cache(at(k_).shape());
    Values out = q_;
    Values x = x_;
    for (Index i = 0; i < shape_.tokens; ++i) {
      const Ids ids = ids_of({i, i + 1});
      embed(embeddings(x).tokens(i, 1), encoding_, positions_of(ids));
      cache.append(at(k_).tokens(i, 1), at(v_).tokens(i, 1), encoding_,
                   {.positions = positions_of(ids), .key_data = data_at(key_data_, {i, i + 1})});
      attention(at(q_).tokens(i, 1), cache, at(out).tokens(i, 1), encoding_,
                {.sinks = sinks(), .query_data = data_at(query_data_, {i, i + 1})});
    }
    // In `embed`, indices start again with each call.
    return std::max(has(Stage::indices) ? 0 : difference(x, embedded()),
                    difference(out, attend(options_of(Mask::causal(), all_positions()))));
  }

  /// By how much a bias exceeds the bound of a span that holds it.
  double bound_excess() {
    const AttentionOptions options = options_of(Mask::none(), all_positions());
    EncodedCall<S> call({"check_encoding", at(q_), at(k_), at(v_)}, erased_hooks(encoding_),
                        options, KeysRead::all);
    return bound_excess_of(call, random_);
  }

  double shift_error() {
    Values moved = k_;
    Values fresh = k_;
    const Index by = shape_.tokens / 2;
    const Index count = shape_.tokens - by;
    // The positions stay within those of the other trials, also once they have moved.
    Ids ids = ids_of({0, count});
    for (Position& id : ids) id = first_ + (id - first_) % count;
    encode_keys(at(moved).tokens(by, count), encoding_, positions_of(ids));
    shift_keys(at(moved).tokens(by, count), encoding_, by);
    for (Position& id : ids) id += by;
    encode_keys(at(fresh).tokens(by, count), encoding_, positions_of(ids));
    return difference(moved, fresh);
  }

  double input_gradient_error() {
    const Slopes slopes = backward();
    const auto error = std::mem_fn(&SlopeProbe<S>::error);
    return std::max({worst_of(q_, slopes.q, error), worst_of(k_, slopes.k, error),
                     worst_of(v_, slopes.v, error)});
  }

  double data_gradient_error(double tolerance) {
    const Slopes slopes = backward();
    const auto error = [&](SlopeProbe<S>& probe) { return probe.error_beside_kinks(tolerance); };
    // A sum gathers the steps of all earlier tokens, so they must be smaller.
    const double size = std::min(1.0, wanted_.key_max - wanted_.key_min) /
                        (wanted_.summed ? std::sqrt(static_cast<double>(shape_.tokens)) : 1);
    return std::max(worst_of(query_data_, slopes.query_data, error),
                    worst_of(key_data_, slopes.key_data, error, size));
  }

  /// One for each table.
  std::vector<double> table_gradient_errors(double tolerance) {
    const Slopes slopes = backward();
    std::vector<double> errors;
    for (Table<S>* table : tables(encoding_)) {
      const auto size = static_cast<std::size_t>(table->values().size());
      errors.push_back(
          worst_of({table->values().data(), size}, {slopes.tables[std::ssize(errors)].data(), size},
                   [&](SlopeProbe<S>& probe) { return probe.error_beside_kinks(tolerance); }));
    }
    return errors;
  }

 private:
  using Values = std::vector<S>;
  using Ids = std::vector<Position>;

  struct Slopes {
    Values q, k, v, query_data, key_data;
    TableGradients<S> tables;
  };

  Values random_values(std::size_t count) {
    std::normal_distribution<S> normal;
    Values values(count);
    for (S& value : values) value = normal(random_);
    return values;
  }

  Values random_tensor(Index heads) {
    const Index count =
        checked_product("check_encoding", {shape_.batch, heads, shape_.tokens, shape_.dim});
    return random_values(static_cast<std::size_t>(count));
  }

  /// It stays near zero if it can, and far enough within its limits for finite differences.
  Values random_data(Index width, double least, double most) {
    require(width >= 0 && width <= max_dim, "check_encoding: token_data() has a width of ", width);
    Values values = random_values(static_cast<std::size_t>(
        checked_product("check_encoding", {shape_.batch, shape_.heads, shape_.tokens, width})));
    for (S& value : values) {
      const double inwards =
          (1 + std::min<double>(std::abs(value), 6)) / 16 * std::min(1.0, 2 * (most - least));
      const double inside = std::abs(most) < std::abs(least) ? most - inwards : least + inwards;
      if (least > -8 || most < 8) value = static_cast<S>(inside);
    }
    return values;
  }

  View<S> data_at(Values& values, Range tokens) const {
    if (values.empty()) return {};
    const Index width = std::ssize(values) / (shape_.batch * shape_.heads * shape_.tokens);
    return head_major(values.data(), {shape_.batch, shape_.heads, shape_.tokens, width})
        .tokens(tokens.begin, tokens.size());
  }

  Sinks sinks() const { return sinks_.empty() ? Sinks() : Sinks(sinks_); }

  AttentionOptions options_of(const Mask& mask, const Positions& positions) {
    return {.mask = mask,
            .key_positions = positions,
            .sinks = sinks(),
            .query_data = data_at(query_data_, {0, shape_.tokens}),
            .key_data = data_at(key_data_, {0, shape_.tokens})};
  }

  View<S> at(Values& values) const {
    const Index heads = std::ssize(values) / (shape_.batch * shape_.tokens * shape_.dim);
    return head_major(values.data(), {shape_.batch, heads, shape_.tokens, shape_.dim});
  }

  View<S> embeddings(Values& values) const { return at(values).heads(0, 1); }

  /// The first axis of the first sequence counts up. The others take larger steps, and wrap around.
  /// An axis that allows too few positions goes round those.
  Ids ids_of(Range tokens) const {
    Ids ids;
    for (Index line = 0; line < layout_.batch * layout_.axes; ++line) {
      const auto [least, most] = allowed_.by_axis.data()[line % layout_.axes];
      const bool fits = least <= first_ && first_ + shape_.tokens - 1 <= most;
      const Index count = fits ? shape_.tokens : std::max<Position>(most - least + 1, 1);
      for (Index i = tokens.begin; i < tokens.end; ++i)
        ids.push_back((fits ? first_ : least) +
                      (i * (line + 1) + line + (fits ? 0 : i / count)) % count);
    }
    give_one_sign(ids);
    return ids;
  }

  /// Where the encoding asks for that, a token that is negative on one axis becomes -1 on all.
  void give_one_sign(Ids& ids) const {
    if (allowed_.mixed_signs) return;
    const Index tokens = std::ssize(ids) / (layout_.batch * layout_.axes);
    for (Index batch = 0; batch < layout_.batch; ++batch) {
      Eigen::Map<RowMatrix<Position>> by_axis(ids.data() + batch * layout_.axes * tokens,
                                              layout_.axes, tokens);
      for (Index i = 0; i < tokens; ++i) {
        if (by_axis.col(i).minCoeff() < 0) by_axis.col(i).setConstant(-1);
      }
    }
  }

  /// Counted positions take other paths than ids do, so they are used where they can be.
  Positions positions_of(const Ids& ids) const {
    const bool counts = PositionRun{.ids = ids.data()}.consecutive(std::ssize(ids));
    if (layout_.batch * layout_.axes == 1 && counts) return Positions::starting_at(ids[0]);
    return Positions::ids(ids, layout_);
  }

  Positions all_positions() const { return positions_of(all_ids_); }

  static double relative(double a, double b, double floor) {
    const double error = std::abs(a - b) / std::max({floor, std::abs(a), std::abs(b)});
    return std::isnan(error) ? infinity<double> : error;
  }

  static double difference(const Values& a, const Values& b) {
    double worst = 0;
    for (std::size_t i = 0; i < a.size(); ++i) worst = std::max(worst, relative(a[i], b[i], 1));
    return worst;
  }

  static double inner(std::span<const S> a, std::span<const S> b) {
    double sum = 0;
    for (std::size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
    return sum;
  }

  Values attend(const AttentionOptions& options) {
    Values out = q_;
    attention(at(q_), at(k_), at(v_), at(out), encoding_, options);
    return out;
  }

  Values embedded() const {
    Values x = x_;
    embed(embeddings(x), encoding_, all_positions());
    return x;
  }

  double loss() {
    // Only the log-sum-exp shows a term that is common to a query's scores.
    Values log_sum_exp = d_log_sum_exp_;
    AttentionOptions options = options_of({}, all_positions());
    options.log_sum_exp = log_sum_exp;
    const double through_outputs = inner(attend(options), d_out_) + inner(embedded(), d_out_);
    return through_outputs + (has(Stage::token_data) ? inner(log_sum_exp, d_log_sum_exp_) : 0);
  }

  Slopes backward() {
    Slopes slopes{q_, k_, v_, query_data_, key_data_, TableGradients<S>(encoding_)};
    Values log_sum_exp = d_log_sum_exp_;
    AttentionOptions options = options_of({}, all_positions());
    options.log_sum_exp = log_sum_exp;
    Values out = attend(options);
    attention_backward(
        at(q_), at(k_), at(v_), at(out), at(d_out_),
        {.q = at(slopes.q),
         .k = at(slopes.k),
         .v = at(slopes.v),
         .tables = &slopes.tables,
         .query_data = data_at(slopes.query_data, {0, shape_.tokens}),
         .key_data = data_at(slopes.key_data, {0, shape_.tokens}),
         .log_sum_exp = has(Stage::token_data) ? ConstReals(d_log_sum_exp_) : ConstReals()},
        encoding_, options);
    embed_backward(embeddings(d_out_), slopes.tables, encoding_, all_positions());
    return slopes;
  }

  /// The worst error(probe) along a few random directions.
  template <class Error>
  double worst_of(std::span<S> inputs, std::span<const S> gradient, const Error& error,
                  double size = 1) {
    const auto measure = [this] { return loss(); };
    double worst = 0;
    for (int trial = 0; trial < 3 && !inputs.empty(); ++trial) {
      Values direction = random_values(inputs.size());
      for (S& step : direction) step *= static_cast<S>(size);
      SlopeProbe<S> probe(inputs, gradient, std::move(direction), measure);
      worst = std::max(worst, error(probe));
    }
    return worst;
  }

  AnyEncoding<S> encoding_;
  Shape shape_;
  IdLayout layout_;
  Position first_;
  AllowedPositions allowed_;
  TokenData wanted_;
  std::mt19937_64 random_;
  Values q_, k_, v_, x_, d_out_, query_data_, key_data_;
  Values sinks_ =
      Values(encoding_.needs(shape_.dim).sinks ? static_cast<std::size_t>(shape_.heads) : 0);
  Values d_log_sum_exp_ = Values(d_out_.begin(), d_out_.begin() + std::ssize(d_out_) / shape_.dim);
  Ids all_ids_ = ids_of({0, shape_.tokens});
};

}  // namespace posenc::detail
