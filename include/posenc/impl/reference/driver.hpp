// Attention as the formulas state it, one query at a time and with sums in double.
#pragma once

#include <vector>

#include "posenc/attention/passes.hpp"
#include "posenc/impl/call/encoded_call.hpp"
#include "posenc/impl/call/padding.hpp"
#include "posenc/impl/call/visibility.hpp"
#include "posenc/impl/reference/pair_bias.hpp"
#include "posenc/impl/scores/dense_bias.hpp"
#include "posenc/impl/scores/dropout.hpp"
#include "posenc/impl/scores/softmax.hpp"

namespace posenc::detail {

/// A vector or row-major matrix of zeros. eigen_alignment.hpp says why it is not Eigen's.
template <class T>
class Values {
 public:
  explicit Values(Index rows = 0, Index width = 1)
      : values_(static_cast<std::size_t>(rows * width)), width_(width) {}

  Index size() const { return std::ssize(values_); }
  T* data() { return values_.data(); }
  const T* row(Index index) const { return values_.data() + index * width_; }
  T& operator[](Index index) { return data()[index]; }
  T operator[](Index index) const { return *row(index); }

 private:
  std::vector<T> values_;
  Index width_;
};

/// One head of one sequence.
template <class S>
class ReferenceHead {
 public:
  ReferenceHead(const EncodedCall<S>& call, const Sequence& sequence, Index head)
      : call_(call), sequence_(sequence), head_(head) {
    const Index kv_head = head / call.group;
    const Range queries{0, sequence.queries.count};
    const Range keys{0, sequence.keys.count};
    const auto scaled_queries = [&](Index region) {
      return filled(queries, call.dim, [&](Rows<S> to) {
        call.read_queries(sequence, {head, head + 1}, queries, region, to);
        simd::scale_rows(to, queries.size(), call.dim, static_cast<S>(call.scale));
      });
    };
    if (!queries.empty() && !Visibility(call, sequence).keys_seen().empty()) {
      call.find_vectors(sequence, {head, queries, keys}, Vectors::of_keys, key_terms_);
      call.find_vectors(sequence, {head, queries, keys}, Vectors::of_values, value_terms_);
    }
    for (const DistanceTerm<S>& term : key_terms_) {
      contents_.push_back(filled(queries, term.width, [&](Rows<S> to) {
        if (term.content != Content::key) call.read_content(term, sequence, head, queries, to);
      }));
    }
    values_ = filled(keys, call.value_dim, [&](Rows<S> to) {
      call.read_stored(Role::values, sequence, kv_head, keys, to);
    });
    for (Index region = 0; region < call.regions && !keys.empty(); ++region) {
      queries_.push_back(scaled_queries(region));
      keys_.push_back(filled(keys, call.dim, [&](Rows<S> to) {
        call.read_keys(sequence, kv_head, keys, call.key_region(region), to);
      }));
    }
  }

  /// Softmax over the visible keys and the sink. Also writes the log-sum-exp.
  Values<double> weights(Index query) const {
    const Visibility mask(call_, sequence_);
    Values<double> row(sequence_.keys.count);
    SoftmaxSum total{.shift = std::numeric_limits<double>::lowest(), .origin = origin_of(query)};
    for (Index key = 0; key < row.size(); ++key) {
      row[key] = mask.sees(head_, query, key) ? score(query, key, total.origin) : -infinity<double>;
    }
    add_counted(query, total.origin, row);
    for (Index key = 0; key < row.size(); ++key) total.shift = std::max(total.shift, row[key]);
    for (Index key = 0; key < row.size(); ++key) {
      row[key] = std::exp(row[key] - total.shift);
      total.sum += row[key];
    }
    const double factor = finish_row(call_, sequence_.query_location(head_, query), total);
    for (Index key = 0; key < row.size(); ++key) row[key] *= factor * dropout_factor(query, key);
    return row;
  }

  Values<double> output(Index query, const Values<double>& weights) const {
    Values<double> sum(call_.value_dim);
    for (Index key = 0; key < weights.size(); ++key) {
      if (weights[key] == 0) continue;
      const auto add = [&](const S* value) {
        for (Index c = 0; value && c < sum.size(); ++c) sum[c] += weights[key] * value[c];
      };
      add(values_.row(key));
      for (const DistanceTerm<S>& term : value_terms_) add(vector_of(term, query, key));
    }
    return sum;
  }

 private:
  double dense_bias(Index query, Index key) const {
    if (!call_.has_bias) return 0;
    return under_tile(view_of(call_.options.bias), sequence_, {key, key + 1})
        .value(sequence_.query_location(head_, query), 0);
  }

  /// The largest dense bias that a query sees. Left in, one of -1e30 would swamp even a double.
  double origin_of(Index query) const {
    const Visibility mask(call_, sequence_);
    double largest = -infinity<double>;
    for (Index key = 0; call_.has_bias && key < sequence_.keys.count; ++key) {
      if (mask.sees(head_, query, key)) largest = std::max(largest, dense_bias(query, key));
    }
    return std::isfinite(largest) ? largest : 0;
  }

  /// The queries and the contents carry their scales already.
  double score(Index query, Index key, double origin) const {
    const double bias = bias_of(call_, sequence_, tile_of(query, key));
    if (bias == -infinity<double>) return bias;
    const auto region = static_cast<std::size_t>(call_.region_of(distance_of(query, key)));
    const S* k = keys_[region].row(key);
    double score = product(queries_[region].row(query), k, call_.dim);
    if (const auto& cap = call_.softcap) score = *cap * std::tanh(score / *cap);
    auto content = contents_.begin();
    for (const DistanceTerm<S>& term : key_terms_) {
      const S* own = (content++)->row(query);
      const S* vector = term.count ? nullptr : vector_of(term, query, key);
      if (!vector) continue;
      score += term.content == Content::key
                   ? term.factor_at(0, call_.scale) * product(k, vector, term.width)
                   : product(own, vector, term.width);
    }
    return score + bias + (dense_bias(query, key) - origin);
  }

  void add_counted(Index query, double origin, Values<double>& scores) const {
    auto content = contents_.begin();
    for (const DistanceTerm<S>& term : key_terms_) {
      const S* own = (content++)->row(query);
      const auto at = [&](double row) {
        return product(own, term.rows()[static_cast<Index>(row)], term.width);
      };
      double sum = 0;
      for (Index key = scores.size() - 1; term.count && key >= 0; --key) {
        if (scores[key] == -infinity<double>) continue;
        sum += 1 / (1 + std::exp(-term.gate_slope * (scores[key] + origin) - term.gate_offset));
        const double count = std::fmin(sum, static_cast<double>(term.map.count - 1));
        const double low = std::floor(count);
        scores[key] += at(low) + (count - low) * (at(std::ceil(count)) - at(low));
      }
    }
  }

  /// Rounded down, and in chunks if the encoding has those.
  Position distance_of(Index query, Index key) const {
    const PositionRun &queries = sequence_.query_positions, &keys = sequence_.key_positions;
    if (call_.chunk > 0) return call_.chunk_of(keys.at(key)) - call_.chunk_of(queries.at(query));
    return static_cast<Position>(std::floor(keys.real(key) - queries.real(query)));
  }

  double dropout_factor(Index query, Index key) const {
    double factors[line_values<double>] = {1};
    if (call_.drops) apply_dropout<double>(call_, sequence_, tile_of(query, key), {factors, 0, 1});
    return factors[0];
  }

  Tile tile_of(Index query, Index key) const { return {head_, {query, query + 1}, {key, key + 1}}; }

  /// Null for a distance that has no row.
  const S* vector_of(const DistanceTerm<S>& term, Index query, Index key) const {
    const Index slot =
        term.map.slot_of(call_.pairs(sequence_, tile_of(query, key)).distance(0, 0, term.axis));
    return slot < term.map.count ? term.rows()[slot] : nullptr;
  }

  static double product(const S* a, const S* b, Index width) {
    double sum = 0;
    for (Index c = 0; c < width; ++c) sum += double{a[c]} * b[c];
    return sum;
  }

  template <class Fill>
  static Values<S> filled(Range tokens, Index width, const Fill& fill) {
    Values<S> matrix(tokens.size(), width);
    if (!tokens.empty()) fill(Rows<S>{matrix.data(), width});
    return matrix;
  }

  const EncodedCall<S>& call_;
  const Sequence& sequence_;
  Index head_;
  DistanceTerms<S> key_terms_;
  DistanceTerms<S> value_terms_;
  std::vector<Values<S>> contents_;  // One for each of the key terms.
  Values<S> values_;
  std::vector<Values<S>> queries_;  // One for each region.
  std::vector<Values<S>> keys_;
};

template <class S>
void reference_pass(const CallTensors& tensors, const Hooks<S>& hooks,
                    const AttentionOptions& options, const AnyView& out) {
  EncodedCall<S> call(tensors, hooks, options, KeysRead::all);
  validate_output(call, out);
  Scratch scratch;
  call.data.prepare(scratch);
  clear_query_padding(call, out);
  for (Index index = 0; index < call.sequences; ++index) {
    const Sequence sequence = call.sequence(index);
    for (Index head = 0; head < call.heads; ++head) {
      const ReferenceHead<S> reference(call, sequence, head);
      for (Index query = 0; query < sequence.queries.count; ++query) {
        const Location place = sequence.query_location(head, query);
        const Values<double> row = reference.weights(query);
        out.write(place, 1, Rows<double>{reference.output(query, row).data()});
      }
    }
  }
}

}  // namespace posenc::detail
