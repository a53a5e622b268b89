// Saved caches: a header, the positions, the tokens and a checksum. Both caches use the one format.
// A file is read and checked in full before the cache changes.
#pragma once

#include <bit>
#include <cstring>

#include "posenc/impl/cache/file_header.hpp"
#include "posenc/impl/cache/storage.hpp"

namespace posenc::detail {

/// A cache as a file sees it.
template <class T>
struct FileView {
  static_assert(std::endian::native == std::endian::little || sizeof(T) == 0,
                "posenc saves and loads caches only on little-endian processors");

  static constexpr unsigned char key_overflowed = 1;
  static constexpr unsigned char value_overflowed = 2;

  const KeysAndValues<T>& store;
  Index first_head = 0;

  Index key_width() const { return store.keys.rows.view().shape().dim; }
  Index value_width() const { return store.values.rows.view().shape().dim; }

  /// The fields that say which caches a file fits.
  FileHeader header() const {
    const Shape& shape = store.keys.view.shape();
    return {.storage = static_cast<int>(format_of<T>),
            .batch = shape.batch,
            .heads = shape.heads,
            .first_head = first_head,
            .dim = shape.dim,
            .value_dim = store.values.view.shape().dim};
  }

  /// Calls visit(place) for each held token in each head, in the file's order.
  template <class SlotOf, class Visit>
  static void for_each_place(const FileHeader& header, const SlotOf& slot_of, const Visit& visit) {
    for (Index batch = 0; batch < header.batch; ++batch) {
      for (Index i = 0; i < header.held(); ++i) {
        const Index slot = slot_of(i < header.first_freed ? i : i + header.freed);
        for (Index head = 0; head < header.heads; ++head) visit(Place{batch, head, slot});
      }
    }
  }
};

/// positions_of(batch) gives a PositionRun, and slot_of(token) a slot of the store.
template <class T, class PositionsOf, class SlotOf>
void save_cache(const char* call, std::ostream& stream, const FileView<T>& cache, FileHeader header,
                const PositionsOf& positions_of, const SlotOf& slot_of,
                const View<const double>& raw_keys = {}) {
  CheckedOutput out(call, stream);
  if (header.tokens > 0) header.set_data(cache.store.data.layout());
  header.write(out);
  for (Index line = 0; line < header.batch * header.axes; ++line) {
    const PositionRun run = positions_of(line / header.axes);
    out.write(run.ids + line % header.axes * run.axis_stride, header.tokens);
  }
  cache.for_each_place(header, slot_of, [&](Place place) {
    const auto& [k, v, data] = cache.store;
    out.write(k.view.template rows<const T>(place).data, cache.key_width());
    out.write(v.view.template rows<const T>(place).data, cache.value_width());
    const auto marks =
        static_cast<unsigned char>((k.norm(place) == overflowed ? cache.key_overflowed : 0) |
                                   (v.norm(place) == overflowed ? cache.value_overflowed : 0));
    out.write(&marks, 1);
    out.write(data.view().row(place.batch, place.head, place.token), data.layout().width);
  });
  for (Index line = 0; header.raw_keys > 0 && line < header.batch * header.heads; ++line)
    out.write(raw_keys.row(line / header.heads, line % header.heads, 0),
              header.raw_keys * header.dim);
  out.end_part();
}

/// A file in memory.
template <class T>
class SavedCache {
 public:
  /// require_fit(header) refuses what this cache cannot hold, before the tokens are read.
  template <class RequireFit>
  SavedCache(const char* call, std::istream& stream, const FileView<T>& cache,
             const RequireFit& require_fit)
      : cache_(cache) {
    CheckedInput in(call, stream);
    header = FileHeader::read(call, in);
    header.require_shape_of(call, cache.header());
    require_fit(header);
    const Index record =
        (cache.key_width() + cache.value_width()) * Index{sizeof(T)} + 1 + header.token_data_bytes;
    ids_ =
        in.read_many<Position>(checked_product(call, {header.batch, header.axes, header.tokens}));
    records_ = in.read_many<unsigned char>(
        checked_product(call, {header.batch, header.held(), header.heads, record}));
    raw_keys = in.read_many<double>(
        checked_product(call, {header.batch, header.heads, header.raw_keys, header.dim}));
    in.end_part("tokens");
    for (const Position position : ids_) {
      require(position >= -max_position && position <= max_position, call,
              ": the saved cache is corrupt: it has the position ", position);
    }
    staging_.resize(static_cast<std::size_t>(std::max(header.dim, header.value_dim)));
    in.accept();
  }

  PositionSource positions() const {
    if (header.axes == 0) return {.given = true, .start = header.start};
    return PositionSource::of_ids(ids_.data(), {header.batch, header.axes}, header.tokens,
                                  header.tokens);
  }

  /// Puts the tokens in their slots, which cannot fail once the store has room for their data.
  /// Returns whether any had overflowed.
  template <class SlotOf>
  bool fill(const SlotOf& slot_of) {
    const unsigned char* next = records_.data();
    const Index key_bytes = cache_.key_width() * Index{sizeof(T)};
    const Index value_bytes = cache_.value_width() * Index{sizeof(T)};
    bool any_overflowed = false;
    cache_.for_each_place(header, slot_of, [&](Place place) {
      const unsigned char marks = next[key_bytes + value_bytes];
      const auto put = [&](const TokenStore<T>& to, Index bytes, unsigned char mark) {
        std::copy_n(next, bytes, reinterpret_cast<unsigned char*>(to.view.address(place)));
        next += bytes;
        to.norm(place) = marks & mark ? overflowed : measure_token(to.view, place, staging_.data());
      };
      put(cache_.store.keys, key_bytes, cache_.key_overflowed);
      put(cache_.store.values, value_bytes, cache_.value_overflowed);
      any_overflowed |= *next++ != 0;
      double* data = cache_.store.data.view().row(place.batch, place.head, place.token);
      std::copy_n(next, header.token_data_bytes, reinterpret_cast<unsigned char*>(data));
      next += header.token_data_bytes;
    });
    return any_overflowed;
  }

  FileHeader header;
  std::vector<double> raw_keys;  // [batch][head][token][dim]

 private:
  FileView<T> cache_;
  std::vector<Position> ids_;
  std::vector<unsigned char> records_;
  std::vector<double> staging_;
};

}  // namespace posenc::detail
