// Loops over rows of any length and alignment.

/// The vector at a column of a row. Lanes past the row's end are zero.
template <class S, class T>
POSENC_INLINE Vec<S> load_within(const T* row, Index column, Index width) {
  if (column + Vec<S>::size <= width) return Vec<S>::load(row + column);
  T values[Vec<S>::size] = {};
  for (Index c = column; c < width; ++c) values[c - column] = row[c];
  return Vec<S>::load(values);
}

/// Returns how many values it converted.
template <class S, class T>
POSENC_INLINE Index convert_in_twos(const T* from, S* to, Index width) {
  using V = Vec<S>;
  Index c = 0;
  for (V two[2]; c + 2 * V::size <= width; c += 2 * V::size) {
    V::load_two(from + c, two);
    two[0].store(to + c);
    two[1].store(to + c + V::size);
  }
  return c;
}

template <class From, class To>
void convert_rows(Rows<const From> from, Rows<To> to, Index rows, Index width) {
  using V = Vec<std::conditional_t<ComputeScalar<To>, To, From>>;
  for (Index row = 0; row < rows; ++row) {
    Index c = 0;
    if constexpr (V::template loads_in_twos<From>) c = convert_in_twos(from[row], to[row], width);
    // Unrolling pays only in the usual conversions, and the others are long.
    constexpr bool unrolls = !is_fallback && sizeof(From) <= 4 && sizeof(To) <= 4;
    for (; unrolls && c + 4 * V::size <= width; c += 4 * V::size) {
      POSENC_UNROLL
      for (Index i = 0; i < 4 * V::size; i += V::size)
        V::load(from[row] + c + i).store(to[row] + c + i);
    }
    for (; c + V::size <= width; c += V::size) V::load(from[row] + c).store(to[row] + c);
    for (; c < width; ++c) to[row][c] = converted<To>(from[row][c]);
  }
}

template <class S>
S dot(const S* a, const S* b, Index count) {
  Vec<S> sums = Vec<S>::all(0);
  Index i = 0;
  for (; i + Vec<S>::size <= count; i += Vec<S>::size) {
    sums = fma(Vec<S>::load(a + i), Vec<S>::load(b + i), sums);
  }
  S total = sum(sums);
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

template <class S>
void scale_rows(Rows<S> rows, Index count, Index width, S factor) {
  using V = Vec<S>;
  for (Index i = 0; i < count; ++i) {
    S* row = rows[i];
    Index c = 0;
    for (; c + V::size <= width; c += V::size) (V::load(row + c) * V::all(factor)).store(row + c);
    for (; c < width; ++c) row[c] *= factor;
  }
}

template <class S>
void scale_columns(Rows<S> rows, Index count, Index width, const S* factors) {
  using V = Vec<S>;
  for (Index i = 0; i < count; ++i) {
    S* row = rows[i];
    Index c = 0;
    for (; c + V::size <= width; c += V::size)
      (V::load(row + c) * V::load(factors + c)).store(row + c);
    for (; c < width; ++c) row[c] *= factors[c];
  }
}

template <class S>
void add_rows(Rows<S> to, Rows<const S> from, Index count, Index width) {
  using V = Vec<S>;
  for (Index i = 0; i < count; ++i) {
    S* sums = to[i];
    const S* terms = from[i];
    Index c = 0;
    for (; c + V::size <= width; c += V::size)
      (V::load(sums + c) + V::load(terms + c)).store(sums + c);
    for (; c < width; ++c) sums[c] += terms[c];
  }
}

template <class S>
void add_column_sums(S* to, Rows<const S> from, Index count, Index width) {
  using V = Vec<S>;
  Index c = 0;
  for (; c + V::size <= width; c += V::size) {
    V total = V::all(0);
    for (Index i = 0; i < count; ++i) total = V::load(from[i] + c) + total;
    (V::load(to + c) + total).store(to + c);
  }
  for (; c < width; ++c) {
    S total = 0;
    for (Index i = 0; i < count; ++i) total += from[i][c];
    to[c] += total;
  }
}

template <class S>
S largest_of(const S* values, Index count, S least) {
  Vec<S> lanes = Vec<S>::all(least);
  Index i = 0;
  for (; i + Vec<S>::size <= count; i += Vec<S>::size) lanes = max(lanes, Vec<S>::load(values + i));
  S found = largest(lanes);
  for (; i < count; ++i) found = std::max(found, values[i]);
  return found;
}

/// Zero times a number is zero only if the number is finite.
template <class S>
bool all_finite(Rows<const S> rows, Index count, Index width) {
  using V = Vec<S>;
  V vector_zero = V::all(0);
  S zero = 0;
  for (Index row = 0; row < count; ++row) {
    V row_zero = V::all(0);
    Index c = 0;
    for (; c + V::size <= width; c += V::size) {
      row_zero = fma(V::load(rows[row] + c), V::all(0), row_zero);
    }
    for (; c < width; ++c) zero += rows[row][c] * 0;
    vector_zero = vector_zero + row_zero;
  }
  return zero + sum(vector_zero) == 0;
}

template <class S>
Index first_outside(const S* values, Index count, S least, S limit) {
  using V = Vec<S>;
  constexpr Index block = 8 * V::size;
  const V zero = V::all(0), low = V::all(least), high = V::all(std::nextafter(limit, S{0}));
  Index i = 0;
  for (; i + block <= count; i += block) {
    V outside = zero;  // The sum of their sizes.
    POSENC_UNROLL
    for (Index c = 0; c < block; c += V::size) {
      const V size = abs(V::load(values + i + c));
      outside = outside + if_less(size, low, size, if_less(high, size, size, zero));
    }
    if (sum(outside) > 0) break;
  }
  for (; i < count; ++i) {
    const S size = std::abs(values[i]);
    if (size >= limit || (size > 0 && size < least)) break;
  }
  return i;
}

template <class S>
void bound_norms(Rows<const S> rows, Index count, Index width, S* norms) {
  using V = Vec<S>;
  const S lost = static_cast<S>(width) * std::numeric_limits<S>::min();
  // Four rows at once hide the latency of their sums. The last row stands in for any that are
  // missing.
  for (Index first = 0; first < count; first += 4) {
    const S* four[4];
    V sums[4];
    POSENC_UNROLL
    for (int i = 0; i < 4; ++i) four[i] = rows[std::min(first + i, count - 1)], sums[i] = V::all(0);
    Index c = 0;
    for (; c + V::size <= width; c += V::size) {
      POSENC_UNROLL
      for (int i = 0; i < 4; ++i)
        sums[i] = fma(V::load(four[i] + c), V::load(four[i] + c), sums[i]);
    }
    S squares[4];
    V::store_sums(sums, squares);
    for (Index i = 0; i < std::min<Index>(4, count - first); ++i) {
      S total = squares[i] + lost;
      for (Index rest = c; rest < width; ++rest) total += four[i][rest] * four[i][rest];
      norms[first + i] = total >= 0 ? std::sqrt(total) : infinity<S>;
    }
  }
}
