// Attention over a PagedKvCache. Keys that several sequences share are read once, as in cascade
// attention: the sharers' queries meet them together, as if they were one sequence's. Each sharer
// then attends to its own keys, and the results are joined by their softmax sums.
#pragma once

#include <cstring>

#include "posenc/impl/base/buffer.hpp"
#include "posenc/impl/forward/driver.hpp"
#include "posenc/impl/forward/shared_prefixes.hpp"

namespace posenc::detail {

/// Attention for copies of some of a step's queries, with results of its own.
template <class S>
class GatheredCall {
 public:
  GatheredCall(const EncodedCall<S>& whole, Index queries)
      : whole_(whole),
        room_(queries),
        q_bytes_({1, whole.heads, queries, whole.dim * whole.q.element_size()}),
        q_(whole.q.like(q_bytes_.view().data(), {1, whole.heads, queries, whole.dim})),
        out_({1, whole.heads, queries, whole.value_dim}),
        log_sums_(static_cast<std::size_t>(whole.heads * queries)) {}

  /// Returns where the copies lie.
  Extent gather(const Extent& queries) {
    const auto bytes = static_cast<std::size_t>(q_bytes_.view().shape().dim);
    for (Index head = 0; bytes > 0 && head < whole_.heads; ++head) {
      for (Index i = 0; i < queries.count; ++i) {
        std::memcpy(q_.address({0, head, used_ + i}),
                    whole_.q.address({0, head, queries.first + i}), bytes);
      }
    }
    return {0, std::exchange(used_, used_ + queries.count), queries.count};
  }

  void run(std::span<const Sequence> sequences, AttentionOptions options,
           const StorageProducts<S>& products) {
    options.log_sum_exp = log_sums_;
    run_part(whole_, q_, sequences, options, products, out_.view());
  }

  static void run_part(const EncodedCall<S>& whole, const AnyView& q,
                       std::span<const Sequence> sequences, const AttentionOptions& options,
                       const StorageProducts<S>& products, const AnyView& out) {
    CachedKeys cached = *whole.cached;
    cached.sequences = sequences;
    EncodedCall<S> part(whole, {whole.name, q, whole.k, whole.v, &cached}, options);
    run_forward(part, products, out);
  }

  /// Takes in what the same queries got from other keys.
  void join(const Extent& queries, GatheredCall& other, Index other_first) {
    for (Index head = 0; head < whole_.heads; ++head) {
      for (Index i = 0; i < queries.count; ++i) {
        double& own = log_sum(head, queries.first + i);
        const double added = other.log_sum(head, other_first + i);
        if (added == -infinity<double>) continue;
        S* to = out_.view().row(0, head, queries.first + i);
        S* from = other.out_.view().row(0, head, other_first + i);
        simd::scale_row(to, whole_.value_dim, static_cast<S>(1 / (1 + std::exp(added - own))));
        simd::scale_row(from, whole_.value_dim, static_cast<S>(1 / (1 + std::exp(own - added))));
        simd::add_row(to, from, whole_.value_dim);
        own = log_add_exp(own, added);
      }
    }
  }

  /// Hands some queries' results to the whole call, where they start at `first`.
  void scatter(const Extent& queries, const AnyView& out, Index first) {
    const Reals& log_sum_exp = whole_.options.log_sum_exp;
    for (Index head = 0; head < whole_.heads; ++head) {
      out.write({0, head, first}, queries.count,
                Rows<S>{out_.view().row(0, head, queries.first), whole_.value_dim});
      for (Index i = 0; log_sum_exp && i < queries.count; ++i)
        log_sum_exp.set(whole_.row_of({0, head, first + i}), log_sum(head, queries.first + i));
    }
  }

 private:
  double& log_sum(Index head, Index query) { return log_sums_.data()[head * room_ + query]; }

  const EncodedCall<S>& whole_;
  Index room_;
  Index used_ = 0;
  Buffer<std::byte> q_bytes_;
  AnyView q_;
  Buffer<S> out_;
  std::vector<double> log_sums_;
};

template <class S>
class Cascade {
 public:
  Cascade(const EncodedCall<S>& call, const SharedPrefixes<S>& prefixes)
      : call_(call), prefixes_(prefixes), own_(call, own_queries()), shared_(call, run_queries_) {}

  void run(const StorageProducts<S>& products, const AnyView& out) {
    // Both lists keep the step's numbering, which a mask's blocks go by.
    const std::span<const Sequence> all = call_.cached->sequences;
    std::vector<Sequence> alone(all.begin(), all.end()), sharers(all.size());
    for (const auto& member : prefixes_.members) {
      if (member.shared_keys == 0) continue;
      Sequence& sharer = sharers.data()[member.number];
      std::swap(sharer, alone.data()[member.number]);
      sharer.queries = own_.gather(sharer.queries);
      sharer.first_key = member.shared_keys;
    }
    own_.run(sharers, call_.options, products);
    attend_to_runs(products);
    GatheredCall<S>::run_part(call_, call_.q, alone, call_.options, products, out);

    Index first = 0;
    for_each_use([&](const auto& member) {
      own_.join(sharers.data()[member.number].queries, shared_, first);
      first += member.sequence.queries.count;
    });
    for (const auto& member : prefixes_.members)
      own_.scatter(sharers.data()[member.number].queries, out, member.sequence.queries.first);
  }

 private:
  /// Calls visit(member) for each member of each run.
  template <class Visit>
  void for_each_use(const Visit& visit) const {
    for (const auto& run : prefixes_.runs) {
      for (Index i = run.members.begin; i < run.members.end; ++i) visit(prefixes_.member(i));
    }
  }

  Index own_queries() const {
    Index count = 0;
    for (const auto& member : prefixes_.members)
      count += member.shared_keys > 0 ? member.sequence.queries.count : 0;
    return count;
  }

  Index count_run_queries() const {
    Index count = 0;
    for_each_use([&](const auto& member) { count += member.sequence.queries.count; });
    return count;
  }

  void attend_to_runs(const StorageProducts<S>& products) {
    const Index axes = call_.key_source.layout.axes;
    std::vector<Position> ids(static_cast<std::size_t>(axes * run_queries_));
    const auto positions =
        PositionSource::of_ids(ids.data(), {1, axes}, run_queries_, run_queries_);
    std::vector<Sequence> sequences;
    Index first = 0;
    for (const auto& run : prefixes_.runs) {
      const Sequence& any = prefixes_.member(run.members.begin).sequence;
      Sequence together{.queries = {0, first, 0},
                        .keys = {any.keys.batch, 0, run.keys.end},
                        .query_positions = positions.run(0, first),
                        .key_positions = any.key_positions,
                        .keys_encoded = any.keys_encoded,
                        .pages = any.pages,
                        .first_key = run.keys.begin};
      for (Index i = run.members.begin; i < run.members.end; ++i) {
        const Sequence& sequence = prefixes_.member(i).sequence;
        together.queries.count += shared_.gather(sequence.queries).count;
        for (Index query = 0; query < sequence.queries.count; ++query, ++first) {
          for (Index axis = 0; axis < axes; ++axis)
            ids.data()[axis * run_queries_ + first] = sequence.query_positions.at(query, axis);
        }
      }
      sequences.push_back(together);
    }
    AttentionOptions options = call_.options;
    options.mask = Mask::none();
    options.sinks = {};
    shared_.run(sequences, options, products);
  }

  const EncodedCall<S>& call_;
  const SharedPrefixes<S>& prefixes_;
  Index run_queries_ = count_run_queries();
  GatheredCall<S> own_;
  GatheredCall<S> shared_;
};

template <class S>
void paged_pass(const CallTensors& tensors, const Hooks<S>& hooks, const AttentionOptions& options,
                const StorageProducts<S>& products, const AnyView& out) {
  EncodedCall<S> call(tensors, hooks, options, KeysRead::within_window);
  validate_cache(call);
  validate_output(call, out);
  const SharedPrefixes<S> prefixes(call);
  if (prefixes.runs.empty()) return run_forward(call, products, out);
  Cascade<S>(call, prefixes).run(products, out);
}

}  // namespace posenc::detail
