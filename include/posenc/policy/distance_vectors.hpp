// Vectors that are added to keys or values, chosen by distance or by a count. An encoding only
// names rows of its tables. The library never forms the sums: it multiplies each query by the key
// rows once, and weighs each value row once. It also finds their gradients.
#pragma once

#include <optional>

#include "posenc/detail/distance_term.hpp"
#include "posenc/policy/distance_rows.hpp"
#include "posenc/policy/table.hpp"

namespace posenc {

/// The score gains  factor * scale * <content + offset, row>.  Value vectors have only the first
/// three options.
template <class S>
struct VectorOptions {
  /// Added to each row of the DistanceRows.
  Index first_row = 0;

  /// Unset, a vector is a whole row of the table. Set, it is as many columns as the content has.
  std::optional<Index> first_column = {};

  /// The axis of the positions that distances are taken on.
  Index axis = 0;

  Content content = Content::query;

  /// Whether the call's scale multiplies the term.
  bool scaled = true;

  /// A table of the model's heads x the content's width. Not for Content::key.
  const Table<S>* offsets = nullptr;

  /// A function of the query's position on the axis, which the encoding owns. Not for Content::key.
  const std::function<double(Position)>* factor = nullptr;
};

/// Counts a query's keys by their content. Each has a gate, sigmoid(slope * score + offset), and
/// its count is the sum of the gates from it to the last key that the query sees. The score has all
/// its other terms, so a hidden key counts as 0.
struct GateCount {
  /// Row n serves a count of n, and the last row all above. Between two rows the term is linear.
  /// There are 1 to 2^20.
  Index rows = 0;
  /// Positive and finite.
  double slope = 1;
  double offset = 0;
};

namespace detail {

/// What a call asks a vectors hook for.
struct VectorRequest {
  const char* call = "";
  bool for_values = false;
  Index head = 0;
  Index kv_head = 0;
  Index width = 0;
  Index data_width = 0;
  Index axes = 1;
  bool has_fractions = false;
};

template <class S>
TableBlock table_block(const DistanceTerm<S>& term, const RowMap& map) {
  const Index first = term.first_row + map.first;
  return {{first, first + map.count}, {term.first_column, term.first_column + term.width}};
}

}  // namespace detail

template <class S>
class DistanceVectors {
 public:
  /// Only the library builds one.
  DistanceVectors(const detail::VectorRequest& request, detail::DistanceTerms<S>& terms)
      : request_(request), terms_(terms) {}

  /// The model's number for the query head.
  Index head() const { return request_.head; }

  /// The model's number for the KV head that this query head uses.
  Index kv_head() const { return request_.kv_head; }

  /// Row `first_row` serves distances.min and all below, the next row the next distance, and so on
  /// up to distances.max, whose row serves all above too. The table is rows x dim, and must have
  /// all those rows.
  void add(const Table<S>& table, Interval distances, Index first_row = 0) const {
    require(std::max(-distances.max, distances.min) <= 2 * max_position &&
                distances.min <= distances.max && first_row >= 0 &&
                distances.max < distances.min + (table.rows() - first_row),
            "DistanceVectors::add: the distances ", distances.min, " to ", distances.max,
            " from row ", first_row, " do not fit a table of ", table.rows(), " rows");
    push_by_distance(table, {distances, nullptr, 0, distances.max - distances.min + 1},
                     {.first_row = first_row});
  }

  /// Each distance takes the row that `rows` gives it. They are borrowed, so the encoding must own
  /// them. A head may have up to 8 tables.
  void add(const Table<S>& table, const DistanceRows& rows,
           const VectorOptions<S>& options = {}) const {
    const detail::RowMap map = map_of(rows);
    require(options.first_row >= 0 && options.first_row <= table.rows() - map.count,
            "DistanceVectors::add: ", map.count, " rows from row ", options.first_row,
            " do not fit a table of ", table.rows(), " rows");
    require_meaningful(options);
    push_by_distance(table, map, options).add_keys = &detail::add_key_content<S>;
  }

  void add(const Table<S>&, DistanceRows&& temporary, const VectorOptions<S>& = {}) const = delete;

  /// For key vectors: a count chooses the row, in place of the distance. A head may have one such
  /// table, and its content is not the key.
  void add_by_count(const Table<S>& table, const GateCount& count,
                    const VectorOptions<S>& options = {}) const {
    constexpr const char* call = "DistanceVectors::add_by_count";
    require(count.rows <= max_dim, call, ": there are ", count.rows, " rows, but may be ", max_dim);
    require(
        count.rows > 0 && options.first_row >= 0 && options.first_row <= table.rows() - count.rows,
        call, ": ", count.rows, " rows from row ", options.first_row, " do not fit a table of ",
        table.rows(), " rows");
    require(count.slope > 0 && std::isfinite(count.slope + count.offset), call,
            ": the gates need a positive slope and a finite offset, but have ", count.slope,
            " and ", count.offset);
    require(!request_.for_values && options.content != Content::key, call,
            ": a count chooses neither value vectors nor those in the key's content");
    for (const detail::DistanceTerm<S>& term : terms_)
      require(!term.count, call, ": a head may have only one table that is chosen by a count");
    require_meaningful(options);
    detail::DistanceTerm<S>& term =
        push(table, {{0, count.rows - 1}, nullptr, 0, count.rows}, options);
    term.count = &detail::add_by_count<S>;
    term.differentiate_count = &detail::differentiate_counts<S>;
    term.gate_slope = count.slope;
    term.gate_offset = count.offset;
  }

 private:
  Index width_of(Content content) const {
    return content == Content::query_data ? request_.data_width : request_.width;
  }

  void require_meaningful(const VectorOptions<S>& options) const {
    constexpr const char* call = "DistanceVectors::add";
    const bool is_plain = !options.offsets && !options.factor;
    require(options.axis >= 0 && options.axis < request_.axes, call, ": the axis is ", options.axis,
            ", but the positions have ", request_.axes);
    require(!request_.for_values || (is_plain && options.content == Content::query), call,
            ": value vectors take no content, offsets or factor");
    require(options.content != Content::key || is_plain, call,
            ": Content::key takes no offsets or factor");
    require(options.content != Content::query_data || request_.data_width > 0, call,
            ": Content::query_data needs a query_width from token_data()");
    if (const Table<S>* offsets = options.offsets) {
      require(head() < offsets->rows() && offsets->cols() == width_of(options.content), call,
              ": the offsets are ", offsets->rows(), " x ", offsets->cols(), ", but head ", head(),
              " needs a row of ", width_of(options.content));
    }
  }

  detail::DistanceTerm<S>& push_by_distance(const Table<S>& table, const detail::RowMap& map,
                                            const VectorOptions<S>& options) const {
    require(!request_.has_fractions, request_.call,
            ": vectors that are chosen by distance need positions that are whole numbers");
    detail::DistanceTerm<S>& term = push(table, map, options);
    term.gather = &detail::gather_slots<S>;
    term.scatter = &detail::scatter_slots<S>;
    return term;
  }

  detail::DistanceTerm<S>& push(const Table<S>& table, const detail::RowMap& map,
                                const VectorOptions<S>& options) const {
    const Index width = width_of(options.content), column = options.first_column.value_or(0);
    const char* kind = request_.for_values ? "value" : "key";
    require(options.first_column || table.cols() == width, request_.call, ": the encoding's ", kind,
            " table has width ", table.cols(), ", but its whole rows must have ", width);
    require(column >= 0 && column <= table.cols() - width, request_.call, ": the encoding's ", kind,
            " table has width ", table.cols(), ", which does not hold ", width,
            " columns from column ", column);
    require(terms_.count < terms_.capacity, "DistanceVectors::add: a head may have at most ",
            terms_.capacity, " tables");
    const detail::Rows<const S> values{table.values().data(), table.cols()};
    return terms_.terms[terms_.count++] = {.table = &table,
                                           .values = values.from(options.first_row, column),
                                           .first_row = options.first_row,
                                           .first_column = column,
                                           .width = width,
                                           .map = map,
                                           .axis = options.axis,
                                           .content = options.content,
                                           .scaled = options.scaled,
                                           .offsets = options.offsets,
                                           .factor = options.factor};
  }

  detail::VectorRequest request_;
  detail::DistanceTerms<S>& terms_;
};

}  // namespace posenc
