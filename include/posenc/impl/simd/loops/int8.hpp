// The Int8 format. A row is rotated by Hadamard matrices, which spreads its large channels over all
// of them, and then rounded to bytes with one scale.
//
// The rotation keeps products and is its own inverse. So decoding rotates its queries and outputs,
// and never a key or value.

/// Of a power of two.
constexpr double inverse_root_of(Index size) {
  constexpr double root = 1 / std::numbers::sqrt2;
  constexpr double all[] = {1, root, 0.5, root / 2, 0.25, root / 4, 0.125, root / 8};
  static_assert(hadamard_size == 128);
  return all[std::countr_zero(static_cast<std::size_t>(size))];
}

/// The size is a power of two. Each pass replaces the values that are `step` apart by their sums
/// and differences.
template <class S>
void hadamard_block(S* values, Index size) {
  using V = Vec<S>;
  const auto factor = static_cast<S>(inverse_root_of(size));
  Index step = 1;
  if constexpr (is_native && std::same_as<S, float>) {
    // The first passes stay in registers.
    for (Index i = 0; i + 4 * V::size <= size; i += 4 * V::size, step = 4 * V::size) {
      V four[4];
      POSENC_UNROLL
      for (Index j = 0; j < 4; ++j)
        four[j] = (V::load(values + i + j * V::size) * V::all(factor)).as_rounded().butterflies();
      const V pairs[4] = {four[0] + four[1], four[0] - four[1], four[2] + four[3],
                          four[2] - four[3]};
      POSENC_UNROLL
      for (Index j = 0; j < 2; ++j) {
        (pairs[j] + pairs[j + 2]).store(values + i + j * V::size);
        (pairs[j] - pairs[j + 2]).store(values + i + (j + 2) * V::size);
      }
    }
    if (size >= V::size && step == 1) {
      step = V::size;
      for (Index i = 0; i < size; i += V::size)
        (V::load(values + i) * V::all(factor)).as_rounded().butterflies().store(values + i);
    }
  }
  if (step == 1) scale_rows<S>({values}, 1, size, factor);
  for (; step < size; step *= 2) {
    for (S* first = values; first < values + size; first += 2 * step) {
      Index i = 0;
      for (; i + V::size <= step; i += V::size) {
        const V a = V::load(first + i), b = V::load(first + step + i);
        (a + b).store(first + i);
        (a - b).store(first + step + i);
      }
      for (; i < step; ++i) {
        const S a = first[i], b = first[step + i];
        first[i] = a + b;
        first[step + i] = a - b;
      }
    }
  }
}

template <class S>
void hadamard_rows(Rows<S> rows, Index count, Index width) {
  for (Index row = 0; row < count; ++row) {
    for (Index c = 0, size = hadamard_size; c < width; c += size) {
      while (size > width - c) size /= 2;
      hadamard_block(rows[row] + c, size);
    }
  }
}

template <class S>
void split_bytes(Rows<const Int8> from, Rows<S> to, Index count, Index pairs) {
  for (Index row = 0; row < count; ++row) {
    Index i = 0;
    if constexpr (is_native && std::same_as<S, float>) {
      for (; i + Vec<S>::size <= pairs; i += Vec<S>::size) {
        const Vec<S> both = Pairs<S>::widen(from[row] + 2 * i);
        Pairs<S>::firsts(both).store(to[2 * row] + i);
        Pairs<S>::seconds(both).store(to[2 * row + 1] + i);
      }
    }
    for (i *= 2; i < 2 * pairs; ++i) to[2 * row + i % 2][i / 2] = static_cast<S>(from[row][i]);
  }
}

/// A vector of a row less its centre, if it has one. Lanes past the row's end are zero.
template <class S>
POSENC_INLINE Vec<S> centred_at(const S* row, const float* centre, Index c, Index width) {
  const Vec<S> values = load_within<S>(row, c, width);
  return centre ? values - load_within<S>(centre, c, width) : values;
}

template <class S>
struct RowSizes {
  RowSizes(const S* row, const float* centre, Index width) {
    using V = Vec<S>;
    V tops = V::all(0), squares = tops, zeros = tops;
    for (Index c = 0; c < width; c += V::size) {
      const V values = centred_at(row, centre, c, width);
      tops = max(tops, abs(values));
      squares = fma(values, values, squares);
      zeros = fma(values, V::all(0), zeros);
    }
    top = largest(tops) + sum(zeros);
    square = sum(squares);
  }

  S top;  // NaN unless the row is finite.
  S square;
};

template <class S>
POSENC_INLINE Int8 lowest_byte(S value) {
  using Bits = std::conditional_t<std::same_as<S, float>, std::uint32_t, std::uint64_t>;
  return static_cast<Int8>(static_cast<std::int8_t>(__builtin_bit_cast(Bits, value)));
}

template <class S>
std::uint16_t write_int8(const S* from, const float* centre, Index width, Int8Row to) {
  using V = Vec<S>;
  using Limits = std::numeric_limits<float>;
  RowSizes<S> sizes(from, nullptr, width);
  if (centre) {
    // An unrelated centre, such as that of a hidden key, leaves the row as it would be without.
    const RowSizes<S> centred(from, centre, width);
    if (centred.square < sizes.square * S{0.7F}) {
      sizes = centred;
    } else {
      centre = nullptr;
    }
  }
  const bool fits = sizes.top <= Limits::max() / 2;
  // The scale is the least bfloat16 that keeps the bytes within 127.
  const float least = fits ? std::max(static_cast<float>(sizes.top / 127), Limits::min()) : 1;
  const std::uint32_t bits = (__builtin_bit_cast(std::uint32_t, least) + 0xFFFF) >> 16;
  const V inverse = V::all(1 / S{__builtin_bit_cast(float, bits << 16)});
  // Adding a large number rounds to the nearest, and leaves the byte in the lowest bits.
  const V rounder = V::all(static_cast<S>(std::same_as<S, float> ? 0x1.8p23 : 0x1.8p52));
  const auto [start, pair_stride, odd_offset] = to;
  for (Index c = 0; c < width; c += V::size) {
    const V bytes = fma(fits ? centred_at(from, centre, c, width) : V::all(0), inverse, rounder);
    if constexpr (is_native && std::same_as<S, float>) {
      if (Int8* first = start + c / 2 * pair_stride; c + V::size <= width) {
        odd_offset == 1 ? Pairs<S>::store_byte_pairs(bytes, first, pair_stride)
                        : Pairs<S>::store_alternate_bytes(bytes, first);
        continue;
      }
    }
    S lanes[V::size];
    bytes.store(lanes);
    for (Index i = c; i < std::min(c + V::size, width); ++i)
      start[i / 2 * pair_stride + i % 2 * odd_offset] = lowest_byte(lanes[i - c]);
  }
  if (!fits) return 0x7FC0;
  return static_cast<std::uint16_t>(bits | (centre ? centred_bit : 0U));
}
