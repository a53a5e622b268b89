// Sines and cosines of position x frequency, and rotation by them. policy/waves.hpp says why they
// stay exact.

template <class S>
void evaluate_waves(const WaveTable& table, Index first, const double* position, S amplitude,
                    WaveBlock<S>& block) {
  using V = Vec<S>;
  using Wide = Vec<double>;
  const Index count = round_up(std::min(WaveTable::waves_per_block, table.waves - first), V::size);
  alignas(cache_line) double turns[WaveTable::waves_per_block];
  for (Index m = 0; m < count; m += Wide::size) {
    Wide coarse = Wide::all(0);
    Wide rest = coarse;
    for (Index axis = 0; axis < table.axes; ++axis) {
      const Wide along = Wide::all(position[axis]);
      coarse = fma(along, Wide::load(table.coarse[axis] + first + m), coarse);
      rest = fma(along, Wide::load(table.rest[axis] + first + m), rest);
    }
    fraction_of(fraction_of(coarse) + rest).store(turns + m);
  }
  for (Index m = 0; m < count; m += V::size) {
    const SineCosine<S> wave = sine_cosine_of(V::load(turns + m));
    (wave.sine * V::all(amplitude)).store(block.sine + m);
    (wave.cosine * V::all(amplitude)).store(block.cosine + m);
  }
}

/// Cosines and sines in turn, as complex numbers.
template <class S>
struct alignas(cache_line) Phasors {
  S values[2 * WaveTable::waves_per_block];
};

template <class S>
POSENC_INLINE void interleave(const WaveBlock<S>& block, Index count, Phasors<S>& phasors) {
  using V = Vec<S>;
  for (Index m = 0; m < count; m += V::size) {
    V::store_in_turn(V::load(block.cosine + m), V::load(block.sine + m), phasors.values + 2 * m);
  }
}

template <class S>
POSENC_INLINE void rotate_pair(S& x, S& y, S sine, S cosine) {
  const S old_x = x;
  x = old_x * cosine - y * sine;
  y = old_x * sine + y * cosine;
}

template <class S>
POSENC_INLINE void rotate_halves(S* x, S* y, const WaveBlock<S>& block, Index count) {
  using V = Vec<S>;
  Index m = 0;
  for (; m + V::size <= count; m += V::size) {
    const V sine = V::load(block.sine + m);
    const V cosine = V::load(block.cosine + m);
    const V old_x = V::load(x + m);
    const V old_y = V::load(y + m);
    (old_x * cosine - old_y * sine).store(x + m);
    fma(old_x, sine, old_y * cosine).store(y + m);
  }
  for (; m < count; ++m) rotate_pair(x[m], y[m], block.sine[m], block.cosine[m]);
}

template <class S>
POSENC_INLINE void rotate_adjacent(S* x, const Phasors<S>& phasors, Index count) {
  using V = Vec<S>;
  Index c = 0;
  if constexpr (V::size > 1) {
    for (; c + V::size <= 2 * count; c += V::size) {
      V::load(x + c).complex_product(V::load(phasors.values + c)).store(x + c);
    }
  }
  for (; c < 2 * count; c += 2)
    rotate_pair(x[c], x[c + 1], phasors.values[c + 1], phasors.values[c]);
}

/// The tokens' sines and cosines are made once, a block at a time, and then serve every head.
template <class S>
void rotate(const WaveTable& table, Rotation<S> rotation) {
  const Index waves = table.waves;
  for (Index first = 0; first < waves; first += WaveTable::waves_per_block) {
    const Index count = std::min(WaveTable::waves_per_block, waves - first);
    WaveBlock<S> blocks[Rotation<S>::max_tokens];
    Phasors<S> phasors[Rotation<S>::max_tokens];
    for (Index i = 0; i < rotation.tokens; ++i) {
      const double* position = rotation.positions + i * table.axes;
      if (i > 0 && std::equal(position - table.axes, position, position)) {
        blocks[i] = blocks[i - 1];
      } else {
        evaluate_waves(table, first, position, rotation.amplitude, blocks[i]);
      }
      if (rotation.adjacent) interleave(blocks[i], count, phasors[i]);
    }
    for (Index head = 0; head < rotation.heads; ++head) {
      // Heads may lie too far apart for the processor to foresee the next.
      const Index ahead = head + 1 < rotation.heads ? 2 * waves : 0;
      for (Index i = 0; i < rotation.tokens; ++i) {
        S* channels = rotation.rows[i] + head * rotation.head_stride;
        for (Index c = 0; c < ahead; c += line_values<S>)
          prefetch(address_of(channels + rotation.head_stride + c));
        if (rotation.adjacent) {
          rotate_adjacent(channels + 2 * first, phasors[i], count);
        } else {
          rotate_halves(channels + first, channels + first + waves, blocks[i], count);
        }
      }
    }
  }
}
