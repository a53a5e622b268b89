// The Int8 format. A row is rotated by Hadamard matrices, which spreads its large channels over all
// of them, and then rounded to bytes. Its scale follows them, as a bfloat16.
//
// The rotation keeps products and is its own inverse. So decoding rotates its queries and outputs,
// and never a key or value.

/// What a stored row's values are multiplied by.
template <class S, class T>
POSENC_INLINE S scale_of([[maybe_unused]] const T* row, [[maybe_unused]] Index width) {
  if constexpr (std::same_as<T, Int8>) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, row + width, sizeof bits);
    return __builtin_bit_cast(float, std::uint32_t{bits} << 16);
  } else {
    return 1;
  }
}

/// The size is a power of two. Each pass takes the two halves, and writes their sums and
/// differences in turn.
template <class S>
void hadamard_block(S* values, Index size) {
  using V = Vec<S>;
  scale_rows<S>({values}, 1, size, static_cast<S>(1 / std::sqrt(static_cast<double>(size))));
  S spare[hadamard_size];
  S *from = values, *to = spare;
  const Index half = size / 2;
  for (Index done = 1; done < size; done *= 2, std::swap(from, to)) {
    Index i = 0;
    for (; i + V::size <= half; i += V::size) {
      const V a = V::load(from + i).as_rounded(), b = V::load(from + half + i).as_rounded();
      V::store_in_turn(a + b, a - b, to + 2 * i);
    }
    for (; i < half; ++i) {
      to[2 * i] = from[i] + from[half + i];
      to[2 * i + 1] = from[i] - from[half + i];
    }
  }
  if (from != values) std::copy_n(from, size, values);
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
void read_int8(Rows<const std::byte> from, Rows<S> to, Index count, Index width) {
  for (Index row = 0; row < count; ++row) {
    const auto* bytes = reinterpret_cast<const Int8*>(from[row]);
    convert_rows<Int8, S>({bytes}, to.from(row), 1, width);
    scale_rows(to.from(row), 1, width, scale_of<S>(bytes, width));
  }
  hadamard_rows(to, count, width);
}

/// The bits of the least bfloat16 that keeps a row's bytes within 127, or of a NaN if there is
/// none.
template <class S>
std::uint16_t scale_bits_for(const S* values, Index width) {
  using V = Vec<S>;
  V lanes = V::all(0);
  Index c = 0;
  for (; c + V::size <= width; c += V::size) lanes = max(lanes, abs(V::load(values + c)));
  S top = largest(lanes);
  for (; c < width; ++c) top = std::max(top, std::abs(values[c]));
  using Limits = std::numeric_limits<float>;
  if (!all_finite<S>({values}, 1, width) || top > Limits::max() / 2) return 0x7FC0;
  const float scale = std::max(static_cast<float>(top / 127), Limits::min());
  return static_cast<std::uint16_t>((__builtin_bit_cast(std::uint32_t, scale) + 0xFFFF) >> 16);
}

template <class S>
void write_int8(Rows<S> from, Rows<std::byte> to, Index count, Index width) {
  hadamard_rows(from, count, width);
  for (Index row = 0; row < count; ++row) {
    auto* bytes = reinterpret_cast<Int8*>(to[row]);
    const std::uint16_t bits = scale_bits_for(from[row], width);
    std::memcpy(bytes + width, &bits, sizeof bits);
    const S scale = scale_of<S>(bytes, width);
    if (std::isnan(scale)) {
      std::fill_n(bytes, width, Int8{});
      continue;
    }
    // The offset makes the conversion, which cuts the fraction off, round to the nearest.
    const S inverse = 1 / scale;
    const S* values = from[row];
    for (Index c = 0; c < width; ++c)
      bytes[c] = static_cast<Int8>(static_cast<int>(values[c] * inverse + S{128.5}) - 128);
  }
}
