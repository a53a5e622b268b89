// Chooses among the decoding kernel's products over the caller's own tensors. Only StreamProducts
// heeds a stream's order, so it must take both the keys and the values, or neither.

/// With more rows than this, a strip is worth converting. AMD's processors would stream more rows
/// of 512 bits than Intel's, so those counts are a compromise.
template <class T>
inline constexpr Index most_streamed_rows = vector_registers == 16 ? 20
                                            : sizeof(T) == 2       ? 5
                                                                   : 12;

/// Strips serve every type with one product. Streams are compiled for each pair of types, so only
/// the usual pairs have them.
template <class S, class T>
inline constexpr bool has_streams =
    !is_fallback && std::same_as<S, double> == std::same_as<T, double>;

template <class S, class T>
void score_stream(const Stream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                  S* scratch) {
  if constexpr (has_streams<S, T>) {
    if (rows <= most_streamed_rows<T>)
      return StreamProducts<S, T>::score(keys, queries, rows, scores);
  }
  StripProducts<S>(keys, rows, sizeof(T), convert_strip<S, T, key_channels>)
      .score(queries, scores, scratch);
}

template <class S, class T>
void weigh_stream(const Stream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
  if constexpr (has_streams<S, T>) {
    if (rows <= most_streamed_rows<T>)
      return StreamProducts<S, T>::weigh(values, weights, rows, sums);
  }
  StripProducts<S>(values, rows, sizeof(T), convert_strip<S, T, value_channels>)
      .weigh(weights, sums);
}
