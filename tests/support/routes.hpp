// Other ways to make the same call: through either cache, through pages, inside a ragged batch, or
// as two shards that are merged. Each must give what the plain call should.
#pragma once

#include <array>
#include <numeric>

#include "problem.hpp"

namespace test {

enum class Route { plain, cache, rolled_cache, pool, pages, ragged, merged };

inline constexpr std::array routes{Route::plain, Route::cache,  Route::rolled_cache, Route::pool,
                                   Route::pages, Route::ragged, Route::merged};

inline std::ostream& operator<<(std::ostream& out, Route route) {
  constexpr std::array names{"plain", "cache", "rolled cache", "pool", "pages", "ragged", "merged"};
  return out << names[static_cast<std::size_t>(route)];
}

template <class T>
class Router {
 public:
  using Encoding = pe::AnyEncoding<ComputeOf<T>>;

  Router(const Problem<T>& problem, const Encoding& encoding, pe::Executor executor = {})
      : problem_(problem), call_(problem.call), encoding_(encoding), executor_(executor) {}

  Result<T> by(Route route) const {
    if (route == Route::cache) return through_cache(0);
    if (route == Route::rolled_cache) return through_cache(call_.keys / 3 + 1);
    if (route == Route::pool) return through_pool();
    if (route == Route::pages) return through_pages();
    if (route == Route::ragged) return in_ragged_batch();
    if (route == Route::merged) return merged();
    return problem_.fused(encoding_, options_of(call_));
  }

 private:
  pe::AttentionOptions options_of(const Call& call) const {
    pe::AttentionOptions options = call.options();
    options.executor = executor_;
    return options;
  }

  // `dropped` tokens of NaN go in first and are rolled out, so that the keys wrap around the ring.
  Result<T> through_cache(Index dropped) const {
    // A cache refuses queries that it has dropped, and a window that reaches dropped keys.
    const Index none = pe::max_position;
    const Index left =
        std::min(call_.sliding.value_or(none + 1) - 1, call_.band ? call_.band->first : none);
    const bool reaches_back = (call_.sliding || call_.band) && left > call_.own_key(0);
    const bool counts_from_start = call_.first + call_.chunk > 0 || !call_.blocks.empty();
    if (reaches_back || counts_from_start || call_.keys < std::max<Index>(call_.queries, 1))
      dropped = 0;
    // Encoded keys would be rounded once more in a 16-bit type.
    pe::KvCacheOptions settings{
        .value_dim = call_.value_dim,
        .keys = sizeof(T) == 2 ? pe::KeyStorage::raw : pe::KeyStorage::automatic};
    if (dropped > 0) settings.rolling.emplace();
    pe::KvCache<T> cache(call_.k_shape(), settings);
    const Tensor<T> old_k({call_.batch, call_.key_heads, dropped, call_.dim}, not_a_number);
    const Tensor<T> old_v({call_.batch, call_.key_heads, dropped, call_.value_dim}, not_a_number);
    const Position start = call_.key_start.value_or(0);
    const Index data_width = call_.key_data ? call_.key_data->shape.dim : 0;
    const Index data_heads = call_.key_data ? call_.key_data->shape.heads : 0;
    const Tensor<float> old_data({call_.batch, data_heads, dropped, data_width}, -3);
    const std::vector<Position> old_ids(call_.axes * dropped, 0);
    cache.append(
        old_k.view(), old_v.view(), encoding_,
        {.positions = call_.key_ids.empty() ? pe::Positions::starting_at(start - dropped)
                                            : pe::Positions::ids(old_ids, {.axes = call_.axes}),
         .key_data = data_width > 0 ? old_data.view() : pe::AnyTensor()});

    pe::AttentionOptions options = options_of(call_);
    const pe::Positions positions = std::exchange(options.key_positions, {});
    cache.append(problem_.k.view(), problem_.v.view(), encoding_,
                 {.positions = positions, .key_data = std::exchange(options.key_data, {})});
    Result<T> result(call_.out_shape());
    options.log_sum_exp = result.log_sum_exp;
    pe::attention(problem_.q.view(), cache, result.out.view(), encoding_, options);
    return result;
  }

  // Each row is a sequence of a PagedKvCache. A call that it would refuse takes the other cache.
  Result<T> through_pool() const {
    if (!call_.padding.empty() || call_.allowed.size() > 0 || call_.bias || call_.diagonal ||
        call_.keys < std::max<Index>(call_.queries, 1))
      return through_cache(0);
    pe::PagedKvCache<T> pool(
        {1, call_.key_heads, call_.batch * (call_.keys + 7), call_.dim},
        {.value_dim = call_.value_dim,
         .keys = sizeof(T) == 2 ? pe::KeyStorage::raw : pe::KeyStorage::automatic,
         .page_size = 7});
    std::vector<pe::Chunk> step;
    for (Index b = 0; b < call_.batch; ++b) step.push_back({100 - b, call_.keys});
    const Call call = packed_call(0, 0);
    pe::AttentionOptions options = options_of(call);
    pool.append(step, packed_rows(problem_.k, 0).view(), packed_rows(problem_.v, 0).view(),
                encoding_,
                {.positions = std::exchange(options.key_positions, {}),
                 .key_data = std::exchange(options.key_data, {})});
    for (pe::Chunk& chunk : step) chunk.tokens = call_.queries;
    Result<T> all(call.out_shape());
    options.log_sum_exp = all.log_sum_exp;
    pe::attention(packed_rows(problem_.q, 0).view(), pool, step, all.out.view(), encoding_,
                  options);
    return unpacked(all, 0);
  }

  // The pages lie in reverse order, and NaN fills what is left of a sequence's last one.
  Result<T> through_pages() const {
    const bool lists_keys = !call_.padding.empty() || call_.allowed.size() > 0 ||
                            !call_.key_ids.empty() || call_.bias || call_.key_data;
    Index page_size = 19;
    while (lists_keys && call_.keys % page_size != 0) --page_size;
    const Index width = (call_.keys + page_size - 1) / page_size;
    std::vector<std::int32_t> table(call_.batch * width);
    std::iota(table.rbegin(), table.rend(), 0);
    const auto pool_of = [&](const Tensor<T>& x) {
      Tensor<T> pool({std::ssize(table), x.shape.heads, page_size, x.shape.dim}, not_a_number);
      for_each_row(x.shape, [&](Index b, Index h, Index t) {
        std::copy_n(x.row(b, h, t), x.shape.dim,
                    pool.row(table[b * width + t / page_size], h, t % page_size));
      });
      return pool;
    };
    Problem<T> paged = problem_;
    paged.k = pool_of(problem_.k);
    paged.v = pool_of(problem_.v);
    const std::vector<std::int64_t> lengths(call_.batch, call_.keys);
    pe::AttentionOptions options = options_of(call_);
    options.pages = table;
    if (call_.queries > call_.keys) options.diagonal = call_.own_key(0);
    options.key_sequences = pe::Sequences::padded(lengths);
    return paged.fused(encoding_, options);
  }

  // The rows of a batch end to end, after those of a stranger.
  template <class U>
  static Tensor<U> packed_rows(const Tensor<U>& x, Index stranger) {
    const Index tokens = x.shape.tokens;
    Tensor<U> packed({1, x.shape.heads, stranger + x.shape.batch * tokens, x.shape.dim},
                     Vector{-1, -0.25, -2});
    for_each_row(x.shape, [&](Index b, Index h, Index t) {
      packed.set(0, h, stranger + b * tokens + t, x.values(b, h, t));
    });
    return packed;
  }

  std::vector<Position> packed_ids(const std::vector<Position>& ids, Index stranger,
                                   Index tokens) const {
    std::vector<Position> packed;
    for (Index axis = 0; axis < call_.axes; ++axis) {
      packed.insert(packed.end(), stranger, ids[axis * tokens]);
      for (Index b = 0; b < call_.batch; ++b) {
        const auto first = ids.begin() + (b * call_.axes + axis) * tokens;
        packed.insert(packed.end(), first, first + tokens);
      }
    }
    return packed;
  }

  // The call on one row, which starts with a stranger's queries and keys.
  Call packed_call(Index queries, Index keys) const {
    Call call = call_;
    call.batch = 1;
    call.queries = queries + call_.batch * call_.queries;
    call.keys = keys + call_.batch * call_.keys;
    if (!call.padding.empty()) call.padding.insert(call.padding.begin(), keys, 1);
    if (!call.key_ids.empty()) call.key_ids = packed_ids(call_.key_ids, keys, call_.keys);
    if (!call.query_ids.empty())
      call.query_ids = packed_ids(call_.query_ids, queries, call_.queries);
    if (call.key_data) call.key_data = packed_rows(*call_.key_data, keys);
    if (call.query_data) call.query_data = packed_rows(*call_.query_data, queries);
    return call;
  }

  Result<T> unpacked(const Result<T>& all, Index stranger) const {
    Result<T> result(call_.out_shape());
    auto log_sum_exp = result.log_sum_exp.begin();
    for_each_row(call_.out_shape(), [&](Index b, Index h, Index t) {
      const Index query = stranger + b * call_.queries + t;
      result.out.set(b, h, t, all.out.values(0, h, query));
      *log_sum_exp++ = all.log_sum_exp[h * all.out.shape.tokens + query];
    });
    return result;
  }

  // The batch is packed into one row, behind a stranger that takes the other kernel.
  Result<T> in_ragged_batch() const {
    const Index queries = call_.queries > 12 ? 2 : 20, keys = 23;
    std::vector<std::int64_t> query_offsets{0}, key_offsets{0};
    for (Index b = 0; b <= call_.batch; ++b) {
      query_offsets.push_back(queries + b * call_.queries);
      key_offsets.push_back(keys + b * call_.keys);
    }
    Call call = packed_call(queries, keys);
    for (pe::MaskBlock& block : call.blocks) ++block.sequence;
    if (call.bias) {
      call.bias.emplace(call.weights_shape());
      for_each_row(call_.q_shape(), [&](Index b, Index h, Index query) {
        double* row = call.bias->row(0, h, query_offsets[b + 1] + query) + key_offsets[b + 1];
        for (Index key = 0; key < call_.keys; ++key) row[key] = call_.bias_at(b, h, query, key);
      });
    }
    if (call.allowed.size() > 0) {
      call.allowed_shape = {1, call.heads, call.queries, call.keys};
      call.allowed.resize(call.heads * call.queries * call.keys, true);
      for_each_row(call_.q_shape(), [&](Index b, Index h, Index query) {
        const Index row = (h * call.queries + query_offsets[b + 1] + query) * call.keys;
        for (Index key = 0; key < call_.keys; ++key)
          call.allowed[row + key_offsets[b + 1] + key] = call_.sees(b, h, query, key);
      });
    }
    Problem<T> packed(call);
    packed.q = packed_rows(problem_.q, queries);
    packed.k = packed_rows(problem_.k, keys);
    packed.v = packed_rows(problem_.v, keys);
    pe::AttentionOptions options = options_of(call);
    options.query_sequences = pe::Sequences::packed(query_offsets);
    options.key_sequences = pe::Sequences::packed(key_offsets);
    return unpacked(packed.fused(encoding_, options), queries);
  }

  // One shard sees the first third of the keys and the sinks, and the other sees the rest.
  Result<T> merged() const {
    const auto shard = [&](bool first) {
      Call call = call_;
      if (!first) call.sinks.clear();
      call.allowed_shape = {call.batch, call.heads, call.queries, call.keys};
      call.allowed.resize(call.batch * call.heads * call.queries * call.keys);
      Index pair = 0;
      for_each_row(call.q_shape(), [&](Index b, Index h, Index query) {
        for (Index key = 0; key < call.keys; ++key)
          call.allowed[pair++] = (key < call.keys / 3) == first && call_.sees(b, h, query, key);
      });
      Result<ComputeOf<T>> part(call.out_shape());
      pe::AttentionOptions options = options_of(call);
      options.log_sum_exp = part.log_sum_exp;
      pe::attention(problem_.q.view(), problem_.k.view(), problem_.v.view(), part.out.view(),
                    encoding_, options);
      return part;
    };
    Result<ComputeOf<T>> whole = shard(true);
    const Result<ComputeOf<T>> other = shard(false);
    pe::merge(whole.out.view(), whole.log_sum_exp, other.out.view(), other.log_sum_exp);
    Result<T> result(call_.out_shape());
    std::ranges::transform(whole.out.data, result.out.data.begin(), [](auto x) { return T(x); });
    result.log_sum_exp = whole.log_sum_exp;
    return result;
  }

  const Problem<T>& problem_;
  const Call& call_;
  const Encoding& encoding_;
  pe::Executor executor_;
};

}  // namespace test
