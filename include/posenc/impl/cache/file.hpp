// Saved caches: a header, the positions, the tokens and a checksum. A file is read and checked in
// full before the cache changes.
#pragma once

#include "posenc/impl/cache/file_header.hpp"
#include "posenc/impl/cache/state.hpp"
#include "posenc/impl/cache/writer.hpp"

namespace posenc::detail {

inline constexpr unsigned char key_overflowed = 1;
inline constexpr unsigned char value_overflowed = 2;

/// The fields that say which caches a file fits.
inline FileHeader header_for(const CacheState& cache, SequenceIds ids) {
  const TokenFormat& format = cache.store.format;
  return {.storage = static_cast<int>(format.type.format()),
          .batch = ids.count,
          .heads = format.heads,
          .first_head = cache.settings.first_kv_head.value_or(0),
          .dim = format.dim,
          .value_dim = format.value_dim};
}

/// The slot of the token with this number among those that a sequence holds.
inline Index slot_of_held(const PagedStore& store, const HeldSequence& sequence, Index number) {
  const Range freed = sequence.table.freed;
  return store.slot_of(sequence.table, number < freed.begin ? number : number + freed.size());
}

/// Calls visit(location) for each token that a sequence holds in each head, in the file's order.
inline void for_each_record(const PagedStore& store, const HeldSequence& sequence,
                            FunctionRef<void(Location)> visit) {
  for (Index i = 0; i < sequence.size() - sequence.table.freed.size(); ++i) {
    const Index slot = slot_of_held(store, sequence, i);
    for (Index head = 0; head < store.format.heads; ++head) visit({0, head, slot});
  }
}

/// The centres of Int8 keys, each with the first token that has it. Tokens count through the file.
struct SavedCentres {
  std::vector<std::int64_t> firsts;
  std::vector<float> values;

  void add(const PagedStore& store, const HeldSequence& sequence, Index first, Index held) {
    const StoredRows& keys = store.tokens().keys.rows;
    Centre last;
    for (Index i = 0; keys.has_centres() && i < held; ++i) {
      const Centre& centre = keys.centre(slot_of_held(store, sequence, i));
      if (!centre || centre == last) continue;
      last = centre;
      firsts.push_back(first + i);
      values.insert(values.end(), centre->begin(), centre->end());
    }
  }
};

/// The rows of a batch agree in all but their positions.
inline FileHeader describe_saved(const char* call, const CacheState& cache, SequenceIds ids) {
  FileHeader header = header_for(cache, ids);
  for (Index i = 0; i < ids.count; ++i) {
    const HeldSequence& sequence = cache.get(call, ids.first + i);
    cache.require_settled(call, ids.first + i, sequence);
    const PositionRun positions = sequence.positions.run();
    if (positions.is_listed() || (i > 0 && positions.start != header.start))
      header.axes = std::max<Index>(header.axes, positions.axes);
    header.start = header.axes > 0 ? 0 : positions.start;
    header.flags |= positions.surely_whole ? 0 : FileHeader::has_real_positions;
    header.tokens = sequence.size();
    header.first_freed = sequence.table.freed.begin;
    header.freed = sequence.table.freed.size();
    header.evicted = sequence.table.evicted;
    header.raw_keys = std::min(cache.kept(), sequence.size());
    header.set_transform(sequence.transform);
  }
  if (header.tokens > 0) header.set_data(cache.store.tokens().data.layout);
  return header;
}

inline void save_cache(const char* call, const CacheState& cache, SequenceIds ids,
                       std::ostream& stream, std::string_view label) {
  FileHeader header = describe_saved(call, cache, ids);
  const auto sequence = [&](Index i) -> auto& { return cache.get(call, ids.first + i); };
  SavedCentres centres;
  for (Index i = 0; i < ids.count; ++i)
    centres.add(cache.store, sequence(i), i * header.held(), header.held());
  header.flags |= centres.firsts.empty() ? 0 : FileHeader::has_centres;
  std::vector<std::int64_t> positions;
  const Range gap = forgotten_of(header.freed_tokens());
  for (Index line = 0; line < ids.count * header.axes; ++line) {
    const PositionRun run = sequence(line / header.axes).positions.run();
    for (Index i = 0; i < header.tokens - gap.size(); ++i) {
      const Index token = i < gap.begin ? i : i + gap.size();
      positions.push_back(header.word_of(run.real(token, line % header.axes)));
    }
  }

  const Tokens& tokens = cache.store.tokens();
  std::vector<std::byte> row(static_cast<std::size_t>(
      std::max(tokens.keys.rows.saved_bytes(), tokens.values.rows.saved_bytes())));

  CheckedOutput out(call, stream);
  header.write(call, out, label);
  out.write(positions.data(), std::ssize(positions));
  const auto write_row = [&](const StoredRows& rows, Location at) {
    rows.save(at, row.data());
    out.write(row.data(), rows.saved_bytes());
  };
  for (Index i = 0; i < ids.count; ++i) {
    for_each_record(cache.store, sequence(i), [&](Location at) {
      const auto marks = static_cast<unsigned char>(
          (tokens.keys.norm(at.head, at.token) == overflowed ? key_overflowed : 0) |
          (tokens.values.norm(at.head, at.token) == overflowed ? value_overflowed : 0));
      write_row(tokens.keys.rows, at);
      write_row(tokens.values.rows, at);
      out.write(&marks, 1);
      out.write(tokens.data.rows.address(at), tokens.data.rows.row_bytes());
    });
  }
  for (Index line = 0; header.raw_keys > 0 && line < ids.count * header.heads; ++line) {
    out.write(cache.first_keys(sequence(line / header.heads)).row(0, line % header.heads, 0),
              header.raw_keys * header.dim);
  }
  if (const std::int64_t count = std::ssize(centres.firsts); count > 0) {
    out.write(&count, 1);
    out.write(centres.firsts.data(), count);
    out.write(centres.values.data(), std::ssize(centres.values));
  }
  out.end_part();
}

class CacheLoader {
 public:
  CacheLoader(const char* call, CacheState& cache, SequenceIds ids, std::istream& stream,
              std::string_view label)
      : call_(call), cache_(cache), ids_(ids), in_(call, stream) {
    const std::uint32_t version = header_.read(call, in_, label);
    header_.require_shape_of(call, header_for(cache, ids));
    cache.is_batch() ? require_fit_in_batch() : require_fit_in_pool();
    // Version 1 lists the positions of all the freed tokens too.
    gap_in_file_ = version > 1 ? forgotten_of(header_.freed_tokens()) : Range{};
    const Tokens& tokens = store_.tokens();
    const Index record = tokens.keys.rows.saved_bytes() + tokens.values.rows.saved_bytes() + 1 +
                         header_.token_data_bytes;
    const std::vector<std::int64_t> words =
        in_.read_many<std::int64_t>(checked_product(call, {ids.count, header_.axes, listed()}));
    records_ = in_.read_many<std::byte>(
        checked_product(call, {ids.count, header_.held(), header_.heads, record}));
    raw_keys_ = in_.read_many<double>(
        checked_product(call, {ids.count, header_.heads, header_.raw_keys, header_.dim}));
    if (header_.flags & FileHeader::has_centres) read_centres();
    in_.end_part("tokens");
    positions_.reserve(words.size());
    for (const std::int64_t word : words) {
      const double position = positions_.emplace_back(header_.position_of(word));
      require(std::abs(position) <= max_position, call,
              ": the saved cache is corrupt: it has the position ", position);
    }
  }

  void replace_sequences() {
    std::vector<HeldSequence> loaded;
    for (Index i = 0; i < ids_.count; ++i) loaded.push_back(without_tokens(i));
    auto data = header_.tokens > 0 ? store_.data_for(header_.data()) : nullptr;
    const std::vector<Centre> centres = shared_centres();
    Scratch scratch(&cache_.spare);
    const NoEncoding none;
    const HooksOf<double, NoEncoding> hooks(none);
    const TokenWriter<double> writer(store_.format, 0, hooks, scratch);
    // Only a pool may lack the sequence, and it loads just one.
    for (Index i = 0; i < ids_.count; ++i) cache_.cut(cache_.by_id[ids_.first + i], 0);

    // Nothing fails from here on.
    in_.accept();
    store_.replace_data(std::move(data));
    for (Index i = 0; i < ids_.count; ++i) {
      HeldSequence& sequence = cache_.get(call_, ids_.first + i) = std::move(loaded.data()[i]);
      store_.open(sequence.table, {0, header_.tokens});
      put_tokens(sequence, i, centres, writer);
    }
  }

 private:
  Index listed() const { return header_.tokens - gap_in_file_.size(); }

  void require_fit_in_batch() const {
    require(header_.freed == 0, call_,
            ": the saved sequence has freed tokens behind a window, so only a PagedKvCache can "
            "load it");
    require(header_.tokens <= cache_.shape().tokens, call_, ": the saved cache has ",
            header_.tokens, " tokens, but the capacity is ", cache_.shape().tokens);
    require(header_.evicted == 0 || (cache_.settings.rolling && cache_.kept() == header_.raw_keys),
            call_, ": the saved cache has rolled, so it needs a rolling cache with keep_first = ",
            header_.raw_keys);
    require(std::min<Index>(cache_.kept(), header_.tokens) <= header_.raw_keys, call_,
            ": keep_first is ", cache_.kept(), ", but the saved cache has the raw keys of only ",
            header_.raw_keys, " tokens");
  }

  void require_fit_in_pool() const {
    require(header_.evicted == 0, call_,
            ": the saved cache has rolled, so only a rolling KvCache can load it");
    const HeldSequence* old = cache_.find(ids_.first);
    const Index gain = old ? store_.gain_from_cut(old->table, 0) : 0;
    cache_.require_pages(call_, store_.pages_for(header_.tokens, header_.freed_tokens()) - gain);
    const bool is_alone = store_.pool().free_pages() + gain == store_.pool().size();
    if (!is_alone && header_.tokens > 0)
      store_.tokens().data.layout.require_same(call_, header_.data());
  }

  HeldSequence without_tokens(Index row) const {
    HeldSequence sequence = cache_.empty_sequence();
    sequence.table.freed = header_.freed_tokens();
    sequence.table.evicted = header_.evicted;
    store_.reserve(sequence.table, header_.tokens);
    sequence.transform = header_.transform();

    PositionRun run{header_.start};
    if (header_.axes > 0) {
      const IdLayout layout{ids_.count, header_.axes};
      run = PositionSource::of_reals(positions_.data(), layout, listed(), listed()).run(row);
      run.gap = gap_in_file_;
    }
    sequence.positions = {run, header_.tokens, forgotten_of(header_.freed_tokens())};

    const Index kept = std::min<Index>(cache_.kept(), header_.tokens);
    for (Index head = 0; kept > 0 && head < header_.heads; ++head) {
      std::copy_n(raw_keys_.data() + (row * header_.heads + head) * header_.raw_keys * header_.dim,
                  kept * header_.dim, cache_.first_keys(sequence).row(0, head, 0));
    }
    return sequence;
  }

  void read_centres() {
    std::int64_t count = 0;
    in_.read(&count, 1);
    const Index tokens = ids_.count * header_.held();
    require(count > 0 && count <= tokens, call_, ": the saved cache is corrupt: it has ", count,
            " centres for ", tokens, " tokens");
    centres_.firsts = in_.read_many<std::int64_t>(count);
    centres_.values =
        in_.read_many<float>(checked_product(call_, {count, header_.heads, header_.dim}));
    std::int64_t last = -1;
    for (const std::int64_t first : centres_.firsts) {
      require(std::exchange(last, first) < first && first < tokens, call_,
              ": the saved cache is corrupt: a centre starts at token ", first);
    }
  }

  std::vector<Centre> shared_centres() const {
    std::vector<Centre> centres;
    const Index size = header_.heads * header_.dim;
    for (Index i = 0; i < std::ssize(centres_.firsts); ++i) {
      const float* first = centres_.values.data() + i * size;
      centres.push_back(std::make_shared<std::vector<float>>(first, first + size));
    }
    if (!centres.empty()) store_.tokens().keys.rows.expect_centres();
    return centres;
  }

  void put_tokens(HeldSequence& sequence, Index row, std::span<const Centre> centres,
                  const TokenWriter<double>& writer) const {
    const Tokens& tokens = store_.tokens();
    const StoredRows& keys = tokens.keys.rows;
    const Index held = header_.held();
    const Index marks_at = keys.saved_bytes() + tokens.values.rows.saved_bytes();
    const Index record = marks_at + 1 + header_.token_data_bytes;
    const auto for_each = [&](FunctionRef<void(Location, const std::byte*)> visit) {
      const std::byte* next = records_.data() + row * held * header_.heads * record;
      for_each_record(store_, sequence,
                      [&](Location at) { visit(at, std::exchange(next, next + record)); });
    };
    for_each([&](Location at, const std::byte* bytes) {
      keys.load(at, bytes);
      tokens.values.rows.load(at, bytes + keys.saved_bytes());
      std::copy_n(bytes + marks_at + 1, header_.token_data_bytes, tokens.data.rows.address(at));
    });
    const std::vector<std::int64_t>& firsts = centres_.firsts;
    for (Index i = 0; keys.has_centres() && i < held; ++i) {
      const Index after =
          std::upper_bound(firsts.begin(), firsts.end(), row * held + i) - firsts.begin();
      const bool has_one = after > 0 && firsts.data()[after - 1] >= row * held;
      keys.set_centre(slot_of_held(store_, sequence, i),
                      has_one ? centres.data()[after - 1] : nullptr);
    }
    const Range freed = sequence.table.freed;
    for (const Range some : {Range{0, freed.begin}, Range{freed.end, sequence.size()}}) {
      store_.for_each_move(sequence.table, some, {}, [&](const TokenMove& move) {
        tokens.keys.will_change(move.to, move.count);
        writer.measure(tokens.keys, {move.to, move.to + move.count});
        writer.measure(tokens.values, {move.to, move.to + move.count});
      });
    }
    for_each([&](Location at, const std::byte* bytes) {
      const auto marks = static_cast<unsigned char>(bytes[marks_at]);
      if (marks & key_overflowed) tokens.keys.norm(at.head, at.token) = overflowed;
      if (marks & value_overflowed) tokens.values.norm(at.head, at.token) = overflowed;
      sequence.any_overflowed |= marks != 0;
    });
  }

  const char* call_;
  CacheState& cache_;
  PagedStore& store_ = cache_.store;
  SequenceIds ids_;
  CheckedInput in_;
  FileHeader header_;
  Range gap_in_file_;
  std::vector<double> positions_;
  std::vector<std::byte> records_;
  std::vector<double> raw_keys_;  // [batch][head][token][dim]
  SavedCentres centres_;
};

}  // namespace posenc::detail
