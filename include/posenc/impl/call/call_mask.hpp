// The mask that a call runs with: its own, completed by the encoding's, with flags as bytes.
#pragma once

#include <vector>

#include "posenc/core/mask.hpp"

namespace posenc::detail {

class CallMask : public MaskParts {
 public:
  explicit CallMask(const MaskParts& own) : MaskParts(own) {
    if (padding && padding_bytes > 1) narrow_padding();
    if (boolean && boolean_bytes > 1) narrow_boolean();
  }

  CallMask(const CallMask&) = delete;

  /// Takes each limit that the call leaves out. First keys and blocks make exceptions to those.
  void complete(const MaskParts& needed) {
    if (!sets_ahead) (blocks ? usual_right : right) = needed.right;
    if (sets_behind) return;
    if (chunk == 0) chunk = needed.chunk;
    if (first > 0) {
      usual_left = std::min(needed.left, needed.usual_left);
    } else {
      left = needed.left;
      usual_left = needed.usual_left;
      first = needed.first;
    }
  }

 private:
  static void narrow(const Flag* from, Index bytes, Index count, Flag* to) {
    for (Index i = 0; i < count; ++i, from += bytes)
      to[i] = std::any_of(from, from + bytes, [](Flag byte) { return byte != 0; });
  }

  EIGEN_DONT_INLINE void narrow_padding() {
    padding_flags_.resize(padding->size());
    narrow(padding->data(), padding_bytes, std::ssize(*padding), padding_flags_.data());
    padding = padding_flags_;
  }

  POSENC_RARE void narrow_boolean() {
    const View<const Flag> wide = *boolean;
    const auto [batch, heads, queries, keys] = wide.shape();
    const Strides& steps = wide.strides();
    // Rows that repeat are narrowed once.
    const Shape kept{steps.batch > 0 ? batch : 1, steps.head > 0 ? heads : 1,
                     steps.token > 0 ? queries : 1, wide.shape().empty() ? 0 : keys};
    boolean_flags_.resize(
        static_cast<std::size_t>(kept.batch * kept.heads * kept.tokens * kept.dim));
    const View<Flag> flags = head_major(boolean_flags_.data(), kept);
    for (Index b = 0; b < kept.batch; ++b) {
      for (Index h = 0; h < kept.heads; ++h) {
        for (Index i = 0; i < kept.tokens; ++i)
          narrow(wide.row(b, h, i), boolean_bytes, kept.dim, flags.row(b, h, i));
      }
    }
    const Strides& dense = flags.strides();
    boolean = View<const Flag>(flags.data(), wide.shape(),
                               {steps.batch > 0 ? dense.batch : 0, steps.head > 0 ? dense.head : 0,
                                steps.token > 0 ? dense.token : 0});
  }

  std::vector<Flag> padding_flags_;
  std::vector<Flag> boolean_flags_;
};

}  // namespace posenc::detail
