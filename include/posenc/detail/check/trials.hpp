// The measurements behind check_encoding. Each returns its worst error, and infinity for NaN.
#pragma once

#include <random>
#include <vector>

#include "posenc/attention/backward.hpp"
#include "posenc/attention/forward.hpp"
#include "posenc/attention/kv_cache.hpp"
#include "posenc/attention/reference.hpp"
#include "posenc/detail/reference/pair_bias.hpp"
#include "posenc/policy/any_encoding.hpp"

namespace posenc::detail {

template <class S>
class EncodingTrials {
 public:
  EncodingTrials(AnyEncoding<S> encoding, const Shape& shape, Position first, std::uint64_t seed)
      : encoding_(std::move(encoding)),
        shape_(shape),
        first_(first),
        random_(seed),
        q_(random_tensor()),
        k_(random_tensor()),
        v_(random_tensor()),
        x_(random_tensor()),
        d_out_(random_tensor()) {}

  bool has(Stage stages) const { return has_all(encoding_.active_stages(), stages); }

  double fused_against_reference() {
    std::vector<Position> shuffled;
    for (Index i = 0; i < shape_.tokens; ++i) shuffled.push_back(first_ + i);
    std::shuffle(shuffled.begin(), shuffled.end(), random_);
    double worst = 0;
    for (const Positions& positions : {counted(), Positions::ids(shuffled)}) {
      for (const Mask& mask : {Mask::none(), Mask::causal()}) {
        const AttentionOptions options{.mask = mask, .key_positions = positions};
        Values expected = q_;
        reference_attention(at(q_), at(k_), at(v_), at(expected), encoding_, options);
        worst = std::max(worst, difference(attend(options), expected));
      }
    }
    return worst;
  }

  double stepwise_against_one_pass() {
    KvCache<S> cache(shape_);
    Values out = q_;
    Values x = x_;
    for (Index i = 0; i < shape_.tokens; ++i) {
      embed(embeddings(x).tokens(i, 1), encoding_, counted(i));
      cache.append(at(k_).tokens(i, 1), at(v_).tokens(i, 1), encoding_, counted(i));
      attention(at(q_).tokens(i, 1), cache, at(out).tokens(i, 1), encoding_);
    }
    return std::max(difference(x, embedded()),
                    difference(out, attend({.mask = Mask::causal(), .key_positions = counted()})));
  }

  /// By how much a bias exceeds the bound of a span that holds it.
  double bound_excess() {
    std::uniform_int_distribution<Position> any_distance(1 - shape_.tokens, shape_.tokens - 1);
    double worst = 0;
    for (Index head = 0; head < shape_.heads; ++head) {
      for (Position distance = any_distance.min(); distance <= any_distance.max(); ++distance) {
        const Position query = first_ + std::max<Position>(0, -distance);
        const double bias = bias_of(encoding_, {head, 1, 1, {query}, {query + distance}});
        for (const Position other : {distance, any_distance(random_), any_distance(random_)}) {
          const Interval span{std::min(distance, other), std::max(distance, other)};
          const double bound = encoding_.score_bound({head, span});
          if (!(bias <= bound)) worst = std::max(worst, relative(bias, bound, 1) - 1e-6);
        }
      }
    }
    return worst;
  }

  double shift_error() {
    Values moved = k_;
    Values fresh = k_;
    const Index by = shape_.tokens / 2;
    encode_keys(at(moved).tokens(by, shape_.tokens - by), encoding_, counted());
    shift_keys(at(moved).tokens(by, shape_.tokens - by), encoding_, by);
    encode_keys(at(fresh).tokens(by, shape_.tokens - by), encoding_, counted(by));
    return difference(moved, fresh);
  }

  double input_gradient_error() {
    const Slopes slopes = backward();
    return std::max(
        {slope_error(q_, slopes.q), slope_error(k_, slopes.k), slope_error(v_, slopes.v)});
  }

  double table_gradient_error() {
    const Slopes slopes = backward();
    double worst = 0;
    Index i = 0;
    for (Table<S>* table : tables(encoding_)) {
      const auto size = static_cast<std::size_t>(table->values().size());
      worst = std::max(
          worst, slope_error({table->values().data(), size}, {slopes.tables[i++].data(), size}));
    }
    return worst;
  }

 private:
  using Values = std::vector<S>;

  struct Slopes {
    Values q, k, v;
    TableGradients<S> tables;
  };

  Values random_values(std::size_t count) {
    std::normal_distribution<S> normal;
    Values values(count);
    for (S& value : values) value = normal(random_);
    return values;
  }

  Values random_tensor() {
    const Index count =
        checked_product("check_encoding", {shape_.heads, shape_.tokens, shape_.dim});
    return random_values(static_cast<std::size_t>(count));
  }

  View<S> at(Values& values) const { return head_major(values.data(), shape_); }
  View<S> embeddings(Values& values) const { return at(values).heads(0, 1); }
  Positions counted(Index from = 0) const { return Positions::starting_at(first_ + from); }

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
    embed(embeddings(x), encoding_, counted());
    return x;
  }

  double loss() {
    return inner(attend({.key_positions = counted()}), d_out_) + inner(embedded(), d_out_);
  }

  Slopes backward() {
    Slopes slopes{q_, k_, v_, TableGradients<S>(encoding_)};
    Values log_sum_exp(static_cast<std::size_t>(shape_.heads * shape_.tokens));
    const AttentionOptions options{.key_positions = counted(), .log_sum_exp = log_sum_exp};
    Values out = attend(options);
    attention_backward(at(q_), at(k_), at(v_), at(out), at(d_out_),
                       {at(slopes.q), at(slopes.k), at(slopes.v), &slopes.tables}, encoding_,
                       options);
    embed_backward(embeddings(d_out_), slopes.tables, encoding_, counted());
    return slopes;
  }

  /// Compares a gradient with central differences of the loss along a few random directions.
  double slope_error(std::span<S> inputs, std::span<const S> gradient) {
    constexpr S step = std::same_as<S, float> ? 1e-2 : 1e-5;
    const Values saved(inputs.begin(), inputs.end());
    const double typical = std::max(1.0, std::sqrt(inner(gradient, gradient)));
    double worst = 0;
    for (int trial = 0; trial < 3; ++trial) {
      const Values direction = random_values(saved.size());
      const auto loss_at = [&](S distance) {
        for (std::size_t i = 0; i < saved.size(); ++i)
          inputs[i] = saved[i] + distance * direction[i];
        return loss();
      };
      const double measured = (loss_at(step) - loss_at(-step)) / (2 * step);
      worst = std::max(worst, relative(measured, inner(gradient, direction), typical));
    }
    std::copy(saved.begin(), saved.end(), inputs.begin());
    return worst;
  }

  AnyEncoding<S> encoding_;
  Shape shape_;
  Position first_;
  std::mt19937_64 random_;
  Values q_, k_, v_, x_, d_out_;
};

}  // namespace posenc::detail
