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
        has_fractions_(shape.has_fractions),
        allowed_(shape.allowed),
        wanted_(encoding_.token_data()),
        random_(seed),
        q_(random_tensor(shape_.heads)),
        k_(random_tensor(shape.kv_heads)),
        v_(random_tensor(shape.kv_heads)),
        x_(random_tensor(shape_.heads)),
        d_out_(random_tensor(shape_.heads)),
        query_data_(
            random_data(shape_.heads, wanted_.query_width, -infinity<double>, infinity<double>)),
        key_data_(random_data(wanted_.for_transforms ? shape.kv_heads : shape_.heads,
                              wanted_.key_width, wanted_.key_min, wanted_.key_max)) {}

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
                   {.positions = positions_of(ids), .key_data = of_keys(key_data_, {i, i + 1})});
      attention(at(q_).tokens(i, 1), cache, at(out).tokens(i, 1), encoding_,
                {.sinks = sinks(), .query_data = of_queries(query_data_, {i, i + 1})});
    }
    // In `embed`, indices start again with each call.
    return std::max(has(Stage::indices) ? 0 : difference(x, embedded()),
                    difference(out, attend(options_of(Mask::causal(), all_positions()))));
  }

  /// A cache must refuse keys that a table encoded before it changed, or else encode them anew.
  double stale_key_error() {
    const AttentionOptions options = options_of(Mask::causal(), all_positions());
    const Range last{shape_.tokens - 1, shape_.tokens};
    double worst = 0;
    for (Table<S>* table : tables(encoding_)) {
      KvCache<S> cache(at(k_).shape());
      cache.append(at(k_), at(v_), encoding_, {all_positions(), {}, options.key_data});
      const auto decode_into = [&](Values& out) {
        attention(at(q_).tokens(last.begin, 1), cache, at(out).tokens(last.begin, 1), encoding_,
                  {.sinks = sinks(), .query_data = of_queries(query_data_, last)});
      };
      Values decoded = q_;
      decode_into(decoded);
      const RowMatrix<S> saved = table->values();
      const std::optional<Fingerprint> before = encoding_.key_fingerprint();
      table->values() *= S{0.875};
      if (encoding_.key_fingerprint() == before) {
        const Values fresh = decoded = attend(options);
        decode_into(decoded);
        worst = std::max(worst, difference(decoded, fresh));
      }
      table->assign(saved);
    }
    return worst;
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
    const auto first = static_cast<double>(first_);
    for (double& id : ids) id = first + std::fmod(id - first, static_cast<double>(count));
    encode_keys(at(moved).tokens(by, count), encoding_, positions_of(ids));
    shift_keys(at(moved).tokens(by, count), encoding_, by);
    for (double& id : ids) id += static_cast<double>(by);
    encode_keys(at(fresh).tokens(by, count), encoding_, positions_of(ids));
    return difference(moved, fresh);
  }

  double input_gradient_error(double tolerance) {
    const Slopes slopes = backward();
    return std::max({worst_of(q_, slopes.q, tolerance), worst_of(k_, slopes.k, tolerance),
                     worst_of(v_, slopes.v, tolerance)});
  }

  double data_gradient_error(double tolerance) {
    const Slopes slopes = backward();
    // A sum gathers the steps of all earlier tokens, so they must be smaller.
    const double size = std::min(1.0, wanted_.key_max - wanted_.key_min) /
                        (wanted_.summed ? std::sqrt(static_cast<double>(shape_.tokens)) : 1);
    return std::max(worst_of(query_data_, slopes.query_data, tolerance),
                    worst_of(key_data_, slopes.key_data, tolerance, size));
  }

  /// One for each table.
  std::vector<double> table_gradient_errors(double tolerance) {
    const Slopes slopes = backward();
    std::vector<double> errors;
    for (Table<S>* table : tables(encoding_)) {
      const auto size = static_cast<std::size_t>(table->values().size());
      errors.push_back(worst_of({table->values().data(), size},
                                {slopes.tables[std::ssize(errors)].data(), size}, tolerance));
    }
    return errors;
  }

 private:
  using Values = std::vector<S>;
  using Ids = std::vector<double>;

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
  Values random_data(Index heads, Index width, double least, double most) {
    require(width >= 0 && width <= max_dim, "check_encoding: token_data() has a width of ", width);
    Values values = random_values(static_cast<std::size_t>(
        checked_product("check_encoding", {shape_.batch, heads, shape_.tokens, width})));
    for (S& value : values) {
      const double inwards =
          (1 + std::min<double>(std::abs(value), 6)) / 16 * std::min(1.0, 2 * (most - least));
      const double inside = std::abs(most) < std::abs(least) ? most - inwards : least + inwards;
      if (least > -8 || most < 8) value = static_cast<S>(inside);
    }
    return values;
  }

  View<S> of_queries(Values& data, Range tokens) const {
    return data_at(data, wanted_.query_width, tokens);
  }
  View<S> of_keys(Values& data, Range tokens) const {
    return data_at(data, wanted_.key_width, tokens);
  }

  View<S> data_at(Values& values, Index width, Range tokens) const {
    if (values.empty()) return {};
    const Index heads = std::ssize(values) / (shape_.batch * shape_.tokens * width);
    return head_major(values.data(), {shape_.batch, heads, shape_.tokens, width})
        .tokens(tokens.begin, tokens.size());
  }

  Sinks sinks() const { return sinks_.empty() ? Sinks() : Sinks(sinks_); }

  AttentionOptions options_of(const Mask& mask, const Positions& positions) {
    return {.mask = mask,
            .key_positions = positions,
            .sinks = sinks(),
            .query_data = of_queries(query_data_, {0, shape_.tokens}),
            .key_data = of_keys(key_data_, {0, shape_.tokens})};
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
      for (Index i = tokens.begin; i < tokens.end; ++i) {
        const Index step = (i * (line + 1) + line + (fits ? 0 : i / count)) % count;
        const double fraction = has_fractions_ && step + 1 < count ? double(i % 3) * 0.375 : 0;
        ids.push_back(static_cast<double>((fits ? first_ : least) + step) + fraction);
      }
    }
    give_one_sign(ids);
    return ids;
  }

  /// Where the encoding asks for that, a token that is negative on one axis becomes -1 on all.
  void give_one_sign(Ids& ids) const {
    if (allowed_.mixed_signs) return;
    const Index tokens = std::ssize(ids) / (layout_.batch * layout_.axes);
    for (Index batch = 0; batch < layout_.batch; ++batch) {
      Eigen::Map<RowMatrix<double>> by_axis(ids.data() + batch * layout_.axes * tokens,
                                            layout_.axes, tokens);
      for (Index i = 0; i < tokens; ++i) {
        if (by_axis.col(i).minCoeff() < 0) by_axis.col(i).setConstant(-1);
      }
    }
  }

  /// Counted positions take other paths than ids do, so they are used where they can be.
  Positions positions_of(const Ids& ids) const {
    const bool counts =
        PositionRun{.reals = ids.data(), .surely_whole = false}.consecutive(std::ssize(ids));
    if (layout_.batch * layout_.axes == 1 && counts)
      return Positions::starting_at(static_cast<Position>(ids[0]));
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
         .query_data = of_queries(slopes.query_data, {0, shape_.tokens}),
         .key_data = of_keys(slopes.key_data, {0, shape_.tokens}),
         .log_sum_exp = has(Stage::token_data) ? ConstReals(d_log_sum_exp_) : ConstReals()},
        encoding_, options);
    embed_backward(embeddings(d_out_), slopes.tables, encoding_, all_positions());
    return slopes;
  }

  /// The worst error along a few random directions. Kinks may spoil one by chance, so each that
  /// fails gets a second try, which a wrong gradient fails too.
  double worst_of(std::span<S> inputs, std::span<const S> gradient, double tolerance,
                  double size = 1) {
    const auto measure = [this] { return loss(); };
    const auto try_one = [&] {
      Values direction = random_values(inputs.size());
      for (S& step : direction) step *= static_cast<S>(size);
      return SlopeProbe<S>(inputs, gradient, std::move(direction), measure).error(tolerance);
    };
    double worst = 0;
    for (int trial = 0; trial < 3 && !inputs.empty() && worst <= tolerance; ++trial) {
      const double error = try_one();
      worst = std::max(worst, error <= tolerance ? error : try_one());
    }
    return worst;
  }

  AnyEncoding<S> encoding_;
  Shape shape_;
  IdLayout layout_;
  Position first_;
  bool has_fractions_;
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
