// Appends to the caller's own cache. The new tokens are gathered in float, and encoded and checked
// there, so a key is rounded once and a refusal leaves the cache as it was.
#include "c/src/options.hpp"
#include "posenc/impl/base/scratch.hpp"
#include "posenc/impl/call/overlap.hpp"
#include "posenc/impl/encode/storage_range.hpp"

namespace posenc::c {
namespace {

using detail::AnyView;
using detail::Extent;
using detail::Location;
using detail::Rows;

/// Where one new token comes from and goes to.
struct Move {
  Index from_batch, from_token;
  Index to_batch, to_token;
  Index index;  // In its sequence.
};

class Append {
 public:
  Append(const Shape& given, const Shape& held, const AttentionOptions& options)
      : given_(given),
        held_(held),
        options_(options),
        new_(layout_of(options.query_sequences)),
        all_(layout_of(options.key_sequences)),
        scratch_(options.workspace) {
    new_.require_fit("append", "the queries' layout", given);
    const Index sequences = new_.count(given);
    Shape listed = held;
    if (options.pages) {
      const Index width = *options.pages_per_sequence;
      require(!all_.offsets, "pages take key_lengths, and not key_offsets");
      require(options.pages.size() == detail::checked_product("pages", {sequences, width}),
              "pages needs a row for each of the ", sequences, " sequences");
      listed = {sequences, held.heads, detail::checked_product("pages", {width, held.tokens})};
    }
    all_.require_fit("append", "the keys' layout", listed);
    require(all_.count(listed) == sequences, "there are new tokens for ", sequences,
            " sequences, but the cache has ", all_.count(listed));
    list_moves(listed);
  }

  /// The new tokens end to end, in float.
  View<float> gather(const AnyView& x) {
    const Shape shape{1, given_.heads, std::ssize(moves_), x.shape().dim};
    const View<float> all =
        token_major(scratch_.array<float>(shape.heads * shape.tokens * shape.dim).data(), shape);
    for (Index i = 0; !shape.empty() && i < shape.tokens; ++i) {
      const Move& move = moves_.data()[i];
      x.read({move.from_batch, 0, move.from_token}, shape.heads, 1, heads_of(all, i));
    }
    return all;
  }

  /// Those of the gathered tokens.
  Positions positions(const detail::PositionSource& given) {
    given.require_fit("append", "query_positions", given_.batch, given_.tokens);
    const Index axes = given.layout.axes, count = std::ssize(moves_);
    const std::span<double> ids = scratch_.array<double>(axes * count);
    for (Index i = 0; i < axes * count; ++i) {
      const Move& move = moves_.data()[i % count];
      ids.data()[i] = given.listed ? given.run(move.from_batch).real(move.from_token, i / count)
                                   : static_cast<double>(move.index);
    }
    return Positions::ids(ids, {.axes = axes});
  }

  void scatter(const View<float>& all, const AnyView& to) const {
    for (Index i = 0; !all.shape().empty() && i < all.shape().tokens; ++i) {
      const Move& move = moves_.data()[i];
      to.write({move.to_batch, 0, move.to_token}, held_.heads, 1, heads_of(all, i));
    }
  }

 private:
  static Rows<float> heads_of(const View<float>& all, Index token) {
    return {all.row(0, 0, token), all.shape().dim};
  }

  void list_moves(const Shape& listed) {
    Index count = 0;
    for (Index s = 0; s < new_.count(given_); ++s) count += new_.extent(given_, s).count;
    moves_ = scratch_.array<Move>(count);
    for (Index s = 0, i = 0; s < new_.count(given_); ++s) {
      const Extent from = new_.extent(given_, s), to = all_.extent(listed, s);
      require(from.count <= to.count, "sequence ", s, " has ", from.count,
              " new tokens, but its keys are ", to.count, " with those");
      for (Index token = 0; token < from.count; ++token, ++i) {
        const Index index = to.count - from.count + token;
        const Location slot = slot_of(s, to, index);
        moves_.data()[i] = {from.batch, from.first + token, slot.batch, slot.token, index};
      }
    }
    if (options_.pages) require_own_slots();
  }

  Location slot_of(Index sequence, const Extent& keys, Index index) const {
    if (!options_.pages) return {keys.batch, 0, keys.first + index};
    const Index page =
        options_.pages[sequence * *options_.pages_per_sequence + index / held_.tokens];
    require(page >= 0 && page < held_.batch, "token ", index, " of sequence ", sequence,
            " lies in page ", page, ", but the pool has ", held_.batch);
    return {page, 0, index % held_.tokens};
  }

  void require_own_slots() {
    const std::span<Index> slots = scratch_.array<Index>(std::ssize(moves_));
    std::transform(moves_.begin(), moves_.end(), slots.begin(),
                   [&](const Move& move) { return move.to_batch * held_.tokens + move.to_token; });
    std::sort(slots.begin(), slots.end());
    const auto shared = std::adjacent_find(slots.begin(), slots.end());
    if (shared != slots.end())
      detail::fail("two new tokens would share a place in page ", *shared / held_.tokens);
  }

  Shape given_;
  Shape held_;
  const AttentionOptions& options_;
  const detail::SequenceLayout& new_;
  const detail::SequenceLayout& all_;
  detail::Scratch scratch_;
  std::span<Move> moves_;
};

/// What is not finite already, as padding may be, is stored as it is.
void require_storable(const View<float>& all, const AnyView& to, const char* name) {
  const auto range = detail::narrower_range<float>(to);
  if (!range) return;
  const Shape& shape = all.shape();
  const Index count = shape.heads * shape.tokens * shape.dim;
  for (Index i = 0;
       (i += detail::simd::first_outside(all.data() + i, count - i, 0.F, range->limit)) < count;
       ++i) {
    require(std::isinf(all.data()[i]), name, " has ", all.data()[i],
            ", which would overflow float16");
  }
}

void require_like(const AnyView& x, const char* name, const Shape& shape, Index dim) {
  detail::require_same_shape("append", name, x.shape(),
                             {shape.batch, shape.heads, shape.tokens, dim});
}

void append(const AnyView& k, const AnyView& v, const AnyView& keys, const AnyView& values,
            const detail::Hooks<float>& hooks, const AttentionOptions& options) {
  const Shape &given = k.shape(), &held = keys.shape();
  require_like(v, "v", given, v.shape().dim);
  require_like(keys, "keys", {held.batch, given.heads, held.tokens}, given.dim);
  require_like(values, "values", held, v.shape().dim);
  detail::require_separate("append", {{"keys", keys}, {"values", values}});
  require(!options.keys_encoded || !hooks.uses(Stage::keys) || hooks.key_fingerprint(),
          "this encoding needs raw keys in a cache, so leave keys_encoded zero from the start");
  const detail::CallPositions source = source_of(options.query_positions);
  require(!options.keys_encoded || source.given || !source_of(options.key_positions).given,
          "the new keys are encoded at query_positions, so set those beside key_positions");

  Append step(given, held, options);
  const View<float> new_keys = step.gather(k), new_values = step.gather(v);
  if (options.keys_encoded) {
    const Positions at = step.positions(source);
    detail::encode_pass<float>({"append", Stage::keys, new_keys, source_of(at)}, hooks,
                               options.executor);
  }
  require_storable(new_keys, keys, "a key");
  require_storable(new_values, values, "a value");
  step.scatter(new_keys, keys);
  step.scatter(new_values, values);
}

}  // namespace

extern "C" posenc_status posenc_append(const posenc_tensor* k, const posenc_tensor* v,
                                       const posenc_tensor* keys, const posenc_tensor* values,
                                       const posenc_encoding* encoding,
                                       const posenc_options* options) {
  return guarded(__func__, [&] {
    append(reals(k, "k"), reals(v, "v"), reals(keys, "keys"), reals(values, "values"),
           hooks_of(encoding), *Options(options));
  });
}

}  // namespace posenc::c
