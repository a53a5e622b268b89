// RoPE from the caller's own cosines and sines, as exported graphs carry them. A token at position
// p rotates by row p of each table.
//
//   TableRope<float> rope(128, Pairing::halves, cos_cache, sin_cache);
//
// TableRope::borrowing takes the same arguments, and reads the tables where they lie.
#pragma once

#include <memory>

#include "posenc/core/view.hpp"
#include "posenc/encodings/rope.hpp"

namespace posenc {

struct TableRopeOptions {
  RopePlacement placement = RopePlacement::start;
};

template <ComputeScalar S>
class TableRope {
 public:
  using Scalar = S;
  static constexpr Stage stages = Stage::queries | Stage::keys | Stage::check | Stage::backward;

  /// `rotary_dim` is even, from 2 to the head's width. Both tables are positions x rotary_dim / 2,
  /// as in ONNX, or positions x rotary_dim, as in transformers. They are copied once, and copies of
  /// the encoding share them.
  template <class Cosines, class Sines>
  TableRope(Index rotary_dim, Pairing pairing, const Eigen::DenseBase<Cosines>& cosines,
            const Eigen::DenseBase<Sines>& sines, TableRopeOptions options = {})
      : TableRope(rotary_dim, pairing, options) {
    measure(cosines, sines);
    fingerprint_ = Fingerprint("TableRope").with(pairs_).with(pairing).with(placement_);
    auto values = std::make_shared<std::vector<S>>();
    values->reserve(static_cast<std::size_t>(2 * positions_ * pairs_));
    copy_by_pair(Table<S>(cosines), *values);
    copy_by_pair(Table<S>(sines), *values);
    cosines_ = {values->data(), pairs_};
    sines_ = cosines_.from(positions_);
    doubled_ = false;
    owned_ = std::move(values);
  }

  /// Reads row-major tables of S where they lie, so it costs the same for any number of rows. They
  /// must outlive its calls. They may change between calls, so a cache keeps its keys raw.
  template <class Cosines, class Sines>
  static TableRope borrowing(Index rotary_dim, Pairing pairing, Cosines&& cosines, Sines&& sines,
                             TableRopeOptions options = {}) {
    TableRope rope(rotary_dim, pairing, options);
    rope.measure(cosines, sines);
    rope.cosines_ = rows_of(view(std::forward<Cosines>(cosines)));
    rope.sines_ = rows_of(view(std::forward<Sines>(sines)));
    return rope;
  }

  void check(const Call& call) const {
    call.require(owned_ || !fingerprint_, "TableRope has been moved from");
    call.require(2 * pairs_ <= call.dim(), "TableRope rotates ", 2 * pairs_,
                 " channels, but a head has only ", call.dim());
    call.require_positions("TableRope's tables", {0, positions_ - 1});
    if (owned_ || !call.positions()) return;
    // Tables for the other pairing show in any row but the first.
    const Position last = call.positions()->max;
    for (const Rows<const S>& table : {cosines_, sines_}) require_sound(table[last], last);
  }

  void encode_queries(TokenTile<S>& tile) const { rotate_by(tile, false); }
  void encode_keys(TokenTile<S>& tile) const { rotate_by(tile, false); }
  void encode_queries_backward(TokenTile<S>& tile) const { rotate_by(tile, true); }
  void encode_keys_backward(TokenTile<S>& tile) const { rotate_by(tile, true); }

  std::optional<Fingerprint> key_fingerprint() const { return fingerprint_; }

 private:
  template <class T>
  using Rows = detail::Rows<T>;

  TableRope(Index rotary_dim, Pairing pairing, TableRopeOptions options)
      : pairs_(rotary_dim / 2), pairing_(pairing), placement_(options.placement) {
    require(rotary_dim > 0 && rotary_dim % 2 == 0, "TableRope: the rotary width is ", rotary_dim,
            ", but must be positive and even");
  }

  static Rows<const S> rows_of(const View<const S>& table) {
    return {table.data(), table.strides().token};
  }

  void measure(const auto& cosines, const auto& sines) {
    positions_ = cosines.rows();
    doubled_ = cosines.cols() == 2 * pairs_;
    require(positions_ > 0 && sines.rows() == positions_ && sines.cols() == cosines.cols() &&
                (sines.cols() == pairs_ || doubled_),
            "TableRope: the tables are ", cosines.rows(), " x ", cosines.cols(), " and ",
            sines.rows(), " x ", sines.cols(), ", but both must be positions x ", pairs_, " or x ",
            2 * pairs_);
  }

  /// The columns from one pair's value to the next pair's.
  Index pair_step() const { return doubled_ && pairing_ == Pairing::adjacent ? 2 : 1; }

  void require_sound(const S* row, Position position) const {
    for (Index m = 0; m < pairs_; ++m) {
      const S* first = row + m * pair_step();
      require(std::isfinite(*first), "TableRope: a table has ", *first, " at position ", position);
      require(!doubled_ || *first == first[pair_step() == 2 ? 1 : pairs_],
              "TableRope: the two channels of pair ", m, " differ at position ", position,
              ", so the tables were made for another pairing");
    }
  }

  /// Also takes the values into the fingerprint.
  void copy_by_pair(const Table<S>& table, std::vector<S>& values) {
    for (Index position = 0; position < positions_; ++position) {
      const S* row = table.values().data() + position * table.cols();
      require_sound(row, position);
      for (Index m = 0; m < pairs_; ++m) {
        values.push_back(row[m * pair_step()]);
        fingerprint_ = fingerprint_->with(values.back());
      }
    }
  }

  void rotate_by(TokenTile<S>& tile, bool backward) const {
    const Index first = placement_ == RopePlacement::start ? 0 : tile.dim() - 2 * pairs_;
    const auto size = static_cast<std::size_t>(pairs_);
    for (Index token = 0; token < tile.tokens(); ++token) {
      const S *cosines = cosines_[tile.position(token)], *sines = sines_[tile.position(token)];
      if (pair_step() == 2) {
        turn_by_every_other(tile, token, cosines, sines, first, backward);
      } else {
        tile.rotate(token, {cosines, size}, {sines, size}, pairing_,
                    {.first_channel = first, .backward = backward});
      }
    }
  }

  void turn_by_every_other(TokenTile<S>& tile, Index token, const S* cosines, const S* sines,
                           Index first, bool backward) const {
    constexpr Index block = 64;
    for (Index done = 0; done < pairs_; done += block) {
      const auto size = static_cast<std::size_t>(std::min(block, pairs_ - done));
      S some_cosines[block], some_sines[block];
      for (std::size_t m = 0; m < size; ++m, cosines += 2, sines += 2) {
        some_cosines[m] = *cosines;
        some_sines[m] = *sines;
      }
      tile.rotate(token, {some_cosines, size}, {some_sines, size}, pairing_,
                  {.first_channel = first + 2 * done, .backward = backward});
    }
  }

  Index pairs_;
  Pairing pairing_;
  RopePlacement placement_;
  Index positions_ = 0;
  bool doubled_ = false;  // Whether a row has a value for each channel, and not for each pair.
  Rows<const S> cosines_;
  Rows<const S> sines_;
  std::shared_ptr<const std::vector<S>> owned_;
  std::optional<Fingerprint> fingerprint_;
};

}  // namespace posenc
