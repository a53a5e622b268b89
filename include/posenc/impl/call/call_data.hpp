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

  Shape query_shape() const { return resized(call_.q.shape(), call_.heads, wanted.query_width); }
  Shape key_shape() const { return resized(call_.store.shape(), key_heads(), wanted.key_width); }

  /// The head of the key data that a query head reads.
  Index key_head(Index head) const { return wanted.for_transforms ? head / call_.group : head; }

  void validate() const {
    const AttentionOptions& options = call_.options;
    if (wanted.query_width != 0 || wanted.key_width != 0 || options.query_data || options.key_data)
      validate_all();
  }

  /// The scratch memory that its copies in double take.
  Index bytes() const {
    Arena measure;
    if (!exists()) return 0;
    take_queries(measure);
    take_keys(measure);
    return measure.used();
  }

  /// Must come before any hook reads the data. Returns room for this many more bytes.
  Arena prepare(Scratch& scratch, Index more = 0) {
    Arena arena = scratch.arena(bytes() + more);
    if (exists()) copy_into(arena);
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
      if (width > 0) read_columns(of, tile.head, kind, tokens, {0, width}, {room, width});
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
      read_columns(of, tile.head, kind, part, {column, column + 1}, {values, 1});
      for (Index i = 0; i < part.size(); ++i) {
        if (std::isnan(values[i])) return {-infinity<double>, infinity<double>};
        found = {std::min(found.min, values[i]), std::max(found.max, values[i])};
      }
      token = leaps ? last_settled : part.end;
    }
    return found;
  }

  /// For a transform, where it lies. The token is among the queries or the keys, as the kind says.
  EIGEN_DONT_INLINE std::span<const double> row(const Sequence& of, Index head, DataKind kind,
                                                Index token) const {
    const Index width = width_of(kind);
    require_column(kind, 0, width);
    if (kind == DataKind::query_sum) token += of.diagonal;
    const double* found = nullptr;
    if (kind == DataKind::query_data) {
      found = queries_.row(of.queries.batch, head, of.queries.first + token);
    } else if (call_.cached) {
      const Location place = call_.store.run(of, key_head(head), {token, token + 1}).place;
      found = call_.cached->data->rows<const double>(place).data;
    } else {
      found = keys_.row(of.keys.batch, key_head(head), of.keys.first + token);
    }
    return {found, static_cast<std::size_t>(width)};
  }

  const TokenData wanted;

 private:
  static Shape resized(const Shape& tokens, Index heads, Index width) {
    return {tokens.batch, heads, tokens.tokens, width};
  }

  Index key_heads() const { return wanted.for_transforms ? call_.kv_heads : call_.heads; }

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

  EIGEN_DONT_INLINE void read_columns(const Sequence& of, Index head, DataKind kind, Range tokens,
                                      Range columns, Rows<double> to) const {
    if (kind == DataKind::query_data) {
      const AnyView from = view_of(call_.options.query_data).columns(columns);
      return from.read(of.query_location(head, tokens.begin), tokens.size(), to);
    }
    if (!call_.cached) {
      const AnyView from = wanted.summed ? AnyView(keys_) : view_of(call_.options.key_data);
      const Location first{of.keys.batch, key_head(head), of.keys.first + tokens.begin};
      return from.columns(columns).read(first, tokens.size(), to);
    }
    const Index first = wanted.for_transforms ? 0 : head % call_.group * wanted.key_width;
    const AnyView held = call_.cached->data->columns({first + columns.begin, first + columns.end});
    call_.store.for_each_run(of, head / call_.group, tokens, [&](const KeyRun& run, Index offset) {
      held.read(run.place, run.count, to.from(offset));
    });
  }

  static double* take(Arena& arena, const Shape& shape) {
    return arena.take<double>({shape.batch, shape.heads, shape.tokens, shape.dim});
  }

  double* take_queries(Arena& arena) const {
    return wanted.for_transforms && wanted.query_width > 0 ? take(arena, query_shape()) : nullptr;
  }

  /// A cache holds its own.
  double* take_keys(Arena& arena) const {
    const bool copies = (wanted.summed || wanted.for_transforms) && wanted.key_width > 0;
    return copies && !call_.cached ? take(arena, key_shape()) : nullptr;
  }

  POSENC_RARE void copy_into(Arena& arena) {
    if (double* room = take_queries(arena)) queries_ = head_major(room, query_shape());
    if (double* room = take_keys(arena)) keys_ = head_major(room, key_shape());
    for (Index index = 0; index < call_.sequences; ++index) {
      const Sequence one = call_.sequence(index);
      copy(view_of(call_.options.query_data), one.queries, false, queries_);
      if (index == 0 || !call_.shares_keys)
        copy(view_of(call_.options.key_data), one.keys, wanted.summed, keys_);
    }
  }

  static void copy(const AnyView& from, const Extent& tokens, bool sums, const View<double>& to) {
    const Index width = to.shape().dim;
    for (Index head = 0; width > 0 && tokens.count > 0 && head < to.shape().heads; ++head) {
      const Rows<double> rows{to.row(tokens.batch, head, tokens.first), width};
      from.read({tokens.batch, head, tokens.first}, tokens.count, rows);
      if (sums) simd::add_rows<double>(rows.from(1), rows, tokens.count - 1, width);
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
        require(keys.count == 0 || held == key_heads() * wanted.key_width, name,
                ": the cache holds the key_data of ", held / wanted.key_width, " heads, but ",
                wanted.for_transforms ? "k" : "q", " has ", key_heads());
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
  View<double> queries_;
  View<double> keys_;  // Summed, if the encoding asks for that.
};

}  // namespace posenc::detail
