// Cascade attention: keys that several sequences of a step share are read once. Each sequence first
// attends to the keys that are its own. Then the sharers' queries meet each shared run together, as
// if they were one sequence's, and those results are joined to the first ones.
//
// Runs are taken a few at a time, so the memory is linear in the step however deep they nest.
#pragma once

#include <cstring>

#include "posenc/impl/forward/driver.hpp"
#include "posenc/impl/forward/shared_prefixes.hpp"

namespace posenc::detail {

template <class S>
bool may_share_prefixes(const EncodedCall<S>& call) {
  // Far keys are better skipped than read once, and only a query's near keys can show that.
  if (!call.is_step() || call.sequences < 2 || PrefillTask<S>::skips(call)) return false;
  // Queries that are taken together lose their sequences, indices and counts.
  return !call.uses(Stage::indices | Stage::token_data) && !call.drops && !call.tables.counts;
}

template <class S>
class Cascade {
 public:
  Cascade(Arena& arena, const EncodedCall<S>& call)
      : call_(call),
        axes_(std::max(call.key_source.layout.axes, call.query_source.layout.axes)),
        room_(room_for(call)),
        whole_(arena, call, call.q.shape().tokens),
        gathered_(arena, call, room_),
        q_(call.q.like(arena.take<std::byte>({call.heads, room_, call.q.row_bytes()}),
                       {1, call.heads, room_, call.dim})),
        ids_(arena.take<double>({axes_, room_})),
        origins_(arena.take<Index>({room_})),
        pieces_(arena.take<Sequence>({call.sequences})) {}

  /// The most that the kernels take for the shared runs.
  static Index most_kernel_bytes(const EncodedCall<S>& call, Index most_keys) {
    return Forward<S>(call).most_bytes(room_for(call), std::min(most_keys, longest_piece));
  }

  void run(const SharedPrefixes& prefixes, const StorageProducts<S>& products, const AnyView& out,
           Scratch& scratch) {
    attend(call_.q, prefixes.sequences(), true, whole_, products, scratch);
    for (const SharedPrefixes::Run& run : prefixes.runs()) {
      Index queries = 0;
      for (Index i = run.members.begin; i < run.members.end; ++i)
        queries += prefixes.member(i).queries.count;
      for (Index key = run.keys.begin; key < run.keys.end; key += longest_piece) {
        const bool is_full = used_ + queries > room_ || Index(piece_count_) == call_.sequences;
        if (is_full) attend_to_pieces(products, scratch);
        add_piece(prefixes, run.members, {key, std::min(key + longest_piece, run.keys.end)});
      }
    }
    attend_to_pieces(products, scratch);

    for (Index head = 0; head < call_.heads; ++head)
      out.write({0, head, 0}, whole_.queries, Rows<S>{whole_.row(head, 0), call_.value_dim});
    const Reals& log_sum_exp = call_.options.log_sum_exp;
    for (Index row = 0; row < log_sum_exp.size(); ++row) log_sum_exp.set(row, whole_.log_sums[row]);
  }

 private:
  /// A run is cut into pieces of this many keys, which bounds the prefill kernel's copy of them.
  static constexpr Index longest_piece = 16384;

  /// Outputs and log-sum-exps, as [head][query].
  struct Results {
    Results(Arena& arena, const CallLayout& call, Index count)
        : queries(count),
          width(call.value_dim),
          outputs(arena.take<S>({call.heads, queries, width})),
          log_sums(arena.take<double>({call.heads, queries})) {}

    S* row(Index head, Index query) const { return outputs + (head * queries + query) * width; }
    double& log_sum(Index head, Index query) const { return log_sums[head * queries + query]; }

    Index queries;
    Index width;
    S* outputs;
    double* log_sums;
  };

  /// The queries of all the chunks that may share keys. No run has more.
  static Index room_for(const CallLayout& call) {
    Index room = 0;
    for (const Sequence& one : call.cached->sequences)
      room += one.queries.count <= SharedPrefixes::most_queries ? one.queries.count : 0;
    return room;
  }

  /// Copies the members' queries, and lists them as one sequence that sees these keys.
  void add_piece(const SharedPrefixes& prefixes, Range members, Range keys) {
    const Sequence& any = prefixes.member(members.begin);
    const Index first = used_;
    const auto bytes = static_cast<std::size_t>(q_.row_bytes());
    for (Index i = members.begin; i < members.end; ++i) {
      const Sequence& member = prefixes.member(i);
      for (Index query = 0; query < member.queries.count; ++query, ++used_) {
        const Index origin = origins_[used_] = member.queries.first + query;
        for (Index head = 0; bytes > 0 && head < call_.heads; ++head)
          std::memcpy(q_.address({0, head, used_}), call_.q.address({0, head, origin}), bytes);
        for (Index axis = 0; axis < axes_; ++axis)
          ids_[axis * room_ + used_] = member.query_positions.real(query, axis);
      }
    }
    const IdLayout layout{.axes = axes_};
    PositionRun positions = PositionSource::of_reals(ids_, layout, room_, room_).run(0, first);
    positions.surely_whole = !call_.has_fractions;
    std::construct_at(pieces_ + piece_count_++, Sequence{.queries = {0, first, used_ - first},
                                                         .keys = {any.keys.batch, 0, keys.end},
                                                         .query_positions = positions,
                                                         .key_positions = any.key_positions,
                                                         .keys_encoded = any.keys_encoded,
                                                         .pages = any.pages,
                                                         .first_key = keys.begin});
  }

  void attend_to_pieces(const StorageProducts<S>& products, Scratch& scratch) {
    attend(q_, {pieces_, std::exchange(piece_count_, 0)}, false, gathered_, products, scratch);
    for (Index head = 0; head < call_.heads; ++head) {
      for (Index i = 0; i < used_; ++i) {
        join_results(whole_.log_sum(head, origins_[i]), whole_.row(head, origins_[i]),
                     gathered_.log_sum(head, i), gathered_.row(head, i), call_.value_dim);
      }
    }
    used_ = 0;
  }

  /// The mask and the sinks belong with each sequence's own keys.
  void attend(const AnyView& q, std::span<const Sequence> sequences, bool has_own_keys,
              const Results& results, const StorageProducts<S>& products, Scratch& scratch) const {
    const AttentionOptions& given = call_.options;
    const std::span log_sums(results.log_sums,
                             static_cast<std::size_t>(call_.heads * results.queries));
    // A copy of the caller's executor might allocate.
    const auto run_jobs = [&given](Index count, const Job& job) { given.executor.run(count, job); };
    const AttentionOptions options{.mask = has_own_keys ? given.mask : Mask::none(),
                                   .scale = given.scale,
                                   .softcap = given.softcap,
                                   .sinks = has_own_keys ? given.sinks : Sinks(),
                                   .log_sum_exp = log_sums,
                                   .first_head = given.first_head,
                                   .skip_negligible = given.skip_negligible,
                                   .executor = Executor(given.executor.threads(), run_jobs)};
    CachedKeys cached = *call_.cached;
    cached.sequences = sequences;
    cached.is_complete = true;
    cached.axes = axes_;
    EncodedCall<S> part(call_, {call_.name, q, call_.k, call_.v, &cached}, options);
    run_forward(part, products,
                head_major(results.outputs, {1, call_.heads, results.queries, call_.value_dim}),
                scratch);
  }

  const EncodedCall<S>& call_;
  Index axes_;
  Index room_;
  Results whole_;
  Results gathered_;
  AnyView q_;
  double* ids_;
  Index* origins_;  // Where each copy's query lies in the step.
  Sequence* pieces_;
  std::size_t piece_count_ = 0;
  Index used_ = 0;
};

}  // namespace posenc::detail
