// Chooses the steps of the decoding kernel's products over a cache.

/// Calls use(step), with the one for a storage type.
template <class S, class T, class Use>
POSENC_INLINE void with_step(const Use& use) {
  if constexpr (!std::same_as<T, Int8>) {
    use(PlainStep<S, T>());
  } else if constexpr (has_pairs && std::same_as<S, float>) {
    has_vnni() ? use(IntegerStep<S, true>()) : use(IntegerStep<S, false>());
  } else {
    use(ConvertingStep<S>());
  }
}

template <class S, class T>
void score_slots(const SlotStream& keys, Rows<const S> queries, Index rows, Rows<S> scores,
                 S* scratch) {
  with_step<S, T>(
      [&]<class Step>(Step) { KeyProducts<Step>::score(keys, queries, rows, scores, scratch); });
}

template <class S, class T>
void weigh_slots(const SlotStream& values, Rows<const S> weights, Index rows, Rows<S> sums) {
  with_step<S, T>(
      [&]<class Step>(Step) { ValueProducts<Step>::weigh(values, weights, rows, sums); });
}
