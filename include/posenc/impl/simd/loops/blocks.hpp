// Chooses the steps of the decoding kernel's products over a cache.

/// Calls use(step), with the one for a storage type. Keys of Int8 must fill whole steps, and their
/// width is padded only to a pair.
template <class S, class T, class Use>
POSENC_INLINE void with_step(Index key_width, const Use& use) {
  if constexpr (!std::same_as<T, Int8>) {
    use(PlainStep<S, T>());
  } else if constexpr (is_native && std::same_as<S, float>) {
    if constexpr (may_extend_integers) {
      using Extended = IntegerStep<S, true>;
      if (extends_integers() && round_up(key_width, 2) % Extended::depth == 0)
        return use(Extended());
    }
    use(IntegerStep<S, false>());
  } else {
    use(ConvertingStep<S>());
  }
}

template <class S, class T>
void score_slots(const SlotStream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                 S* scratch) {
  with_step<S, T>(keys.width, [&]<class Step>(Step) {
    KeyProducts<Step>::score(keys, queries, rows, scores, scratch);
  });
}

template <class S, class T>
void weigh_slots(const SlotStream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
  with_step<S, T>(
      0, [&]<class Step>(Step) { ValueProducts<Step>::weigh(values, weights, rows, sums); });
}
