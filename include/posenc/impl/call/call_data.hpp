// The data that comes with an attention call's tokens, as hooks read it: in double, from the
// caller's tensors, from running sums of those, or from a cache.
#pragma once

#include "posenc/impl/base/scratch.hpp"
#include "posenc/impl/call/data_validation.hpp"
#include "posenc/impl/call/layout.hpp"
#include "posenc/policy/score_tile.hpp"

namespace posenc::detail {

class CallData {
 public:
  CallData(const CallLayout& call, const TokenData& asked) : wanted(asked), call_(call) {}

  bool exists() const { return wanted.query_width > 0 || wanted.key_width > 0; }
  bool is_summed() const { return wanted.summed && wanted.key_width > 0; }

  Shape query_shape() const { return resized(call_.q.shape(), wanted.query_width); }
  Shape key_shape() const { return resized(call_.store.shape(), wanted.key_width); }

  void validate() const {
    const AttentionOptions& options = call_.options;
    if (wanted.query_width != 0 || wanted.key_width != 0 || options.query_data || options.key_data)
      validate_all();
  }

  /// The scratch memory that the running sums take.
  Index bytes() const {
    Arena measure;
    take_sums(measure);
    return measure.used();
  }

  /// Must come before any hook reads the data. Returns room for this many more bytes.
  Arena prepare(Scratch& scratch, Index more = 0) {
    Arena arena = scratch.arena(bytes() + more);
    if (double* sums = take_sums(arena)) sum_into(sums);
    return arena;
  }

  /// For a tile with at most this many queries and keys.
  double* take_room(Arena& arena, Index queries, Index keys) const {
    return arena.take<double>({queries * wanted.query_width + (queries + keys) * wanted.key_width});
  }

  EIGEN_DONT_INLINE TileData<const double> read(const Sequence& of, const Tile& tile,
                                                double* room) const {
    TileData<const double> data;
    for (const DataKind kind : data_kinds) {
      const Index width = width_of(kind);
      const Range tokens = tokens_of(of, tile, kind);
      for (Index column = 0; column < width; ++column)
        read_column(of, tile.head, kind, tokens, column, {room + column, width});
      data[kind] = {std::exchange(room, room + tokens.size() * width), width};
    }
    return data;
  }

  /// A NaN gives an endless range.
  EIGEN_DONT_INLINE DataRange range(const Sequence& of, const Tile& tile, DataKind kind,
                                    Index column) const {
    require_column(kind, column, width_of(kind));
    const Range tokens = tokens_of(of, tile, kind);
    // A monotonic sum has its extremes at its ends. Drafts branch, so they are scanned.
    const bool is_monotone = is_sum(kind) && (wanted.key_max <= 0 || wanted.key_min >= 0);
    const Index last_settled = std::min(tokens.end, of.keys.count - std::ssize(of.drafts)) - 1;
    DataRange found{infinity<double>, -infinity<double>};
    for (Index token = tokens.begin; token < tokens.end;) {
      constexpr Index block = 64;
      const bool leaps = is_monotone && token < last_settled;
      const Range part{token, leaps ? token + 1 : std::min(tokens.end, token + block)};
      double values[block];
      read_column(of, tile.head, kind, part, column, {values, 1});
      for (Index i = 0; i < part.size(); ++i) {
        if (std::isnan(values[i])) return {-infinity<double>, infinity<double>};
        found = {std::min(found.min, values[i]), std::max(found.max, values[i])};
      }
      token = leaps ? last_settled : part.end;
    }
    return found;
  }

  const TokenData wanted;

 private:
  Shape resized(const Shape& tokens, Index width) const {
    return {tokens.batch, call_.heads, tokens.tokens, width};
  }

  static bool is_sum(DataKind kind) {
    return kind == DataKind::query_sum || kind == DataKind::key_sum;
  }

  Index width_of(DataKind kind) const {
    if (kind == DataKind::query_data) return wanted.query_width;
    return is_sum(kind) == wanted.summed ? wanted.key_width : 0;
  }

  /// Among the queries for their data, and else among the keys.
  static Range tokens_of(const Sequence& of, const Tile& tile, DataKind kind) {
    if (kind == DataKind::query_data) return tile.queries;
    if (kind != DataKind::query_sum) return tile.keys;
    return {of.diagonal + tile.queries.begin, of.diagonal + tile.queries.end};
  }

  EIGEN_DONT_INLINE void read_column(const Sequence& of, Index head, DataKind kind, Range tokens,
                                     Index column, Rows<double> to) const {
    if (kind != DataKind::query_data && call_.cached) {
      const AnyView& held = *call_.cached->data;
      column += head % call_.group * wanted.key_width;
      return call_.store.for_each_run(
          of, head / call_.group, tokens, [&](const KeyRun& run, Index offset) {
            const Rows<const double> from = held.rows<const double>(run.place);
            for (Index i = 0; i < run.count; ++i) *to[offset + i] = from[i][column];
          });
    }
    const bool of_queries = kind == DataKind::query_data;
    const Extent& extent = of_queries ? of.queries : of.keys;
    const AnyView from = of_queries      ? view_of(call_.options.query_data)
                         : wanted.summed ? AnyView(sums_)
                                         : view_of(call_.options.key_data);
    for (Index i = 0; i < tokens.size(); ++i)
      *to[i] = from.value({extent.batch, head, extent.first + tokens.begin + i}, column);
  }

  /// A cache holds its own.
  double* take_sums(Arena& arena) const {
    if (!is_summed() || call_.cached) return nullptr;
    const Shape shape = key_shape();
    return arena.take<double>({shape.batch, shape.heads, shape.tokens, shape.dim});
  }

  EIGEN_DONT_INLINE void sum_into(double* sums) {
    sums_ = head_major(sums, key_shape());
    const AnyView& data = view_of(call_.options.key_data);
    for (Index index = 0; index < call_.sequences; ++index) {
      const Extent keys = call_.sequence(index).keys;
      for (Index line = 0; line < call_.heads * wanted.key_width; ++line) {
        const Index head = line / wanted.key_width, column = line % wanted.key_width;
        double sum = 0;
        for (Index token = keys.first; token < keys.first + keys.count; ++token) {
          sum += data.value({keys.batch, head, token}, column);
          sums_.row(keys.batch, head, token)[column] = sum;
        }
      }
    }
  }

  POSENC_RARE void validate_all() const {
    const char* name = call_.name;
    const AnyTensor& key_data = call_.options.key_data;
    validate_data_shape(name, "query_data", call_.options.query_data, query_shape());
    require(!call_.cached || !key_data, name,
            ": key_data is set, but a cache holds its keys' data; give it to append");
    if (!call_.cached) validate_data_shape(name, "key_data", key_data, key_shape());
    for (Index index = 0; wanted.key_width > 0 && index < call_.sequences; ++index) {
      const Sequence one = call_.sequence(index);
      const Extent& keys = one.keys;
      if (call_.cached) {
        const Index held = call_.cached->data->shape().dim * call_.kv_heads;
        require(keys.count == 0 || held == call_.heads * wanted.key_width, name,
                ": the cache holds the key_data of ", held / wanted.key_width, " heads, but q has ",
                call_.heads);
      } else {
        validate_key_data(name, wanted, view_of(key_data), keys.batch,
                          {keys.first, keys.first + keys.count});
      }
      require(!wanted.summed || keys.count == 0 || one.queries.count == 0 ||
                  (one.diagonal >= 0 && one.diagonal + one.queries.count <= keys.count),
              name, ": the encoding sums key_data up to each query's own key, but ",
              one.queries.count, " queries on the diagonal ", one.diagonal,
              " do not all have theirs among ", keys.count, " keys");
    }
  }

  const CallLayout& call_;
  View<double> sums_;
};

}  // namespace posenc::detail
