// Ragged batches: where each sequence lies in a tensor. Each has its own diagonal, and counted
// positions restart in each. Ids, masks and the log-sum-exp keep the tensor's own layout.
//
//   options.query_sequences = Sequences::packed(offsets);
//   options.key_sequences = Sequences::padded(lengths);
#pragma once

#include "posenc/core/borrowed.hpp"
#include "posenc/core/view.hpp"

namespace posenc {
namespace detail {

/// The tokens of one sequence within a tensor.
struct Extent {
  Index batch = 0;
  Index first = 0;
  Index count = 0;
};

struct SequenceLayout {
  Integers lengths = {};
  Integers offsets = {};

  bool is_ragged() const { return lengths || offsets; }

  Index count(const Shape& shape) const { return offsets ? offsets.size() - 1 : shape.batch; }

  Extent extent(const Shape& shape, Index sequence) const {
    if (!offsets) return {sequence, 0, lengths ? lengths[sequence] : shape.tokens};
    return {0, offsets[sequence], offsets[sequence + 1] - offsets[sequence]};
  }

  /// The tokens at the end of a row of the batch that belong to no sequence.
  Extent padding(const Shape& shape, Index batch) const {
    if (!is_ragged()) return {};
    const Index used = offsets ? offsets[offsets.size() - 1] : lengths[batch];
    return {batch, used, shape.tokens - used};
  }

  void require_fit(const char* call, const char* name, const Shape& shape) const {
    require(!lengths || lengths.size() == shape.batch, call, ": ", name, " has ", lengths.size(),
            " lengths for a batch of ", shape.batch);
    for (Index i = 0; i < lengths.size(); ++i) {
      require(lengths[i] >= 0 && lengths[i] <= shape.tokens, call, ": ", name, " has a length of ",
              lengths[i], ", but there is room for 0 to ", shape.tokens);
    }
    if (!offsets) return;
    require(shape.batch == 1, call, ": ", name, " is packed, so the batch must be 1, not ",
            shape.batch);
    bool rising = offsets.size() > 0 && offsets[0] == 0;
    for (Index i = 1; i < offsets.size(); ++i) rising = rising && offsets[i - 1] <= offsets[i];
    require(rising && offsets[offsets.size() - 1] <= shape.tokens, call, ": the offsets of ", name,
            " must rise from 0 to at most the token count, ", shape.tokens);
  }
};

}  // namespace detail

class Sequences {
 public:
  /// One whole sequence in each row of the batch.
  Sequences() = default;

  /// Row b holds lengths[b] tokens and then padding, which is never read and whose output is zero.
  static Sequences padded(Integers lengths) { return Sequences({.lengths = lengths}); }

  /// A single row holds them all: sequence b runs from offsets[b] up to offsets[b + 1]. Any tokens
  /// after the last are padding.
  static Sequences packed(Integers offsets) { return Sequences({.offsets = offsets}); }

 private:
  explicit Sequences(const detail::SequenceLayout& layout) : layout_(layout) {}

  friend const detail::SequenceLayout& layout_of(const Sequences& self) { return self.layout_; }

  detail::SequenceLayout layout_;
};

}  // namespace posenc
