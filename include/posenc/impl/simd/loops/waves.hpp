// Sines and cosines of position x frequency, and rotation by them. policy/waves.hpp says why they
// stay exact.

/// How many waves of the block at `first` to work on, in whole vectors.
template <class S>
POSENC_INLINE Index padded_waves(const WaveTable<S>& table, Index first) {
  return round_up(std::min(waves_per_block, table.waves - first), Vec<S>::size);
}

/// In double, so that a float is rounded only once.
template <class S>
void evaluate_waves(const WaveTable<S>& table, Index first, const double* position,
                    WaveBlock<S>& block, double amplitude = 1) {
  using Wide = Vec<double>;
  const Index count = padded_waves(table, first);
  WaveBlock<double> exact;
  for (Index m = 0; m < count; m += Wide::size) {
    Wide coarse = Wide::all(0);
    Wide rest = coarse;
    for (Index axis = 0; axis < table.axes; ++axis) {
      // Only a whole number's product with the coarse part is exact.
      const Wide along = Wide::all(position[axis]), fraction = fraction_of(along);
      const Wide turns = Wide::load(table.coarse[axis] + first + m);
      coarse = fma((along - fraction).as_rounded(), turns, coarse);
      rest = fma(along, Wide::load(table.rest[axis] + first + m), fma(fraction, turns, rest));
    }
    fraction_of(fraction_of(coarse) + rest).store(exact.sine + m);
  }
  for (Index m = 0; m < count; m += Wide::size) {
    const SineCosine<double> wave = sine_cosine_of<S>(Wide::load(exact.sine + m));
    (wave.sine * Wide::all(amplitude)).store(exact.sine + m);
    (wave.cosine * Wide::all(amplitude)).store(exact.cosine + m);
  }
  for (Index m = 0; m < count; m += Vec<S>::size) {
    Vec<S>::load(exact.sine + m).store(block.sine + m);
    Vec<S>::load(exact.cosine + m).store(block.cosine + m);
  }
}

template <class S>
void waves_of_angles(const double* angles, Index count, WaveBlock<S>& block) {
  using Wide = Vec<double>;
  WaveBlock<double> exact;
  for (Index m = 0; m < round_up(count, Vec<S>::size); m += Wide::size) {
    // One pass may leave whole turns of an angle beyond 2^51.
    const Wide turns = Wide::load(angles + m) * Wide::all(0.5 * std::numbers::inv_pi);
    const SineCosine<double> wave = sine_cosine_of<S>(fraction_of(fraction_of(turns)));
    wave.sine.store(exact.sine + m);
    wave.cosine.store(exact.cosine + m);
  }
  for (Index m = 0; m < count; m += Vec<S>::size) {
    Vec<S>::load(exact.sine + m).store(block.sine + m);
    Vec<S>::load(exact.cosine + m).store(block.cosine + m);
  }
}

/// A block of waves, as a base that is yet to be rotated by a step from the table.
template <class S>
struct SteppedWaves {
  const WaveBlock<S>* base;
  const WaveBlock<S>* step;

  POSENC_INLINE SineCosine<S> at(Index m) const {
    using V = Vec<S>;
    const V sine = V::load(base->sine + m), cosine = V::load(base->cosine + m);
    const V by_sine = V::load(step->sine + m), by_cosine = V::load(step->cosine + m);
    return {fma(sine, by_cosine, cosine * by_sine), fma(cosine, by_cosine, -(sine * by_sine))};
  }

  POSENC_INLINE void store(Index count, WaveBlock<S>& to) const {
    for (Index m = 0; m < count; m += Vec<S>::size) {
      const SineCosine<S> wave = at(m);
      wave.sine.store(to.sine + m);
      wave.cosine.store(to.cosine + m);
    }
  }
};

/// One block of waves at one position after another. Neighbouring positions share a base, which is
/// evaluated once. The bits depend on the position alone.
template <class S>
class WaveSampler {
 public:
  POSENC_INLINE WaveSampler(const WaveTable<S>& table, Index first, double amplitude)
      : table_(table),
        steps_(table.steps + first / waves_per_block * table.axes * wave_steps),
        first_(first),
        amplitude_(amplitude) {
    std::fill_n(base_position_, max_axes, std::numeric_limits<double>::quiet_NaN());
  }

  /// The result may refer to `room`, or to that of an earlier call.
  POSENC_INLINE SteppedWaves<S> sample(const double* position, WaveBlock<S>& room) {
    if (table_.axes == 1) {
      if (step_ + 1 < wave_steps && *position == next_) {
        next_ += 1;
        return {base_, steps_ + ++step_};
      }
      if (split(0, *position))
        evaluate_waves(table_, first_, base_position_, *(base_ = &room), amplitude_);
      return {base_, steps_ + step_};
    }
    const WaveBlock<S>* steps[max_axes];
    bool moved = false;
    for (Index axis = 0; axis < table_.axes; ++axis) {
      moved |= split(axis, position[axis]);
      steps[axis] = steps_ + axis * wave_steps + step_;
    }
    if (moved) evaluate_waves(table_, first_, base_position_, shared_base_, amplitude_);
    SteppedWaves<S> waves{&shared_base_, steps[0]};
    for (Index axis = 1; axis < table_.axes; ++axis) {
      waves.store(padded_waves(table_, first_), room);
      waves = {&room, steps[axis]};
    }
    return waves;
  }

 private:
  /// Sets the base and the step on an axis, and says whether the base has moved. A fractional
  /// position is its own base.
  POSENC_INLINE bool split(Index axis, double position) {
    const auto whole = static_cast<Position>(std::abs(position) < 0x1p52 ? position : 0);
    const bool is_whole = static_cast<double>(whole) == position;
    step_ = is_whole ? whole & (wave_steps - 1) : 0;
    next_ = is_whole ? position + 1 : std::numeric_limits<double>::quiet_NaN();
    const double base = position - static_cast<double>(step_);
    return std::exchange(base_position_[axis], base) != base;
  }

  WaveBlock<S> shared_base_;
  double base_position_[max_axes];
  const WaveTable<S>& table_;
  const WaveBlock<S>* steps_;
  WaveBlock<S>* base_ = nullptr;
  Index first_;
  double amplitude_;
  Index step_ = wave_steps;
  double next_ = 0;
};

/// Cosines and sines in turn, as complex numbers.
template <class S>
struct alignas(cache_line) Phasors {
  S values[2 * waves_per_block];
};

template <class S>
POSENC_INLINE void interleave(SteppedWaves<S> waves, Index count, Phasors<S>& phasors) {
  for (Index m = 0; m < count; m += Vec<S>::size) {
    const SineCosine<S> wave = waves.at(m);
    Vec<S>::store_in_turn(wave.cosine, wave.sine, phasors.values + 2 * m);
  }
}

template <class S>
POSENC_INLINE void rotate_pair(S& x, S& y, S sine, S cosine) {
  const S old_x = x;
  x = old_x * cosine - y * sine;
  y = old_x * sine + y * cosine;
}

template <class S>
POSENC_INLINE void rotate_halves(S* x, S* y, SteppedWaves<S> waves, Index count) {
  using V = Vec<S>;
  Index m = 0;
  for (; m + V::size <= count; m += V::size) {
    const SineCosine<S> wave = waves.at(m);
    const V old_x = V::load(x + m);
    const V old_y = V::load(y + m);
    fma(old_x, wave.cosine, -(old_y * wave.sine)).store(x + m);
    fma(old_x, wave.sine, old_y * wave.cosine).store(y + m);
  }
  if (m == count) return;
  S sines[V::size], cosines[V::size];
  const SineCosine<S> wave = waves.at(m);
  wave.sine.store(sines);
  wave.cosine.store(cosines);
  for (Index i = 0; m + i < count; ++i) rotate_pair(x[m + i], y[m + i], sines[i], cosines[i]);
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

/// The tokens' waves are found once, a block at a time, and then serve every head.
template <class S>
void rotate(const WaveTable<S>& table, Rotation<S> rotation) {
  const Index waves = table.waves;
  for (Index first = 0; first < waves; first += waves_per_block) {
    const Index count = std::min(waves_per_block, waves - first);
    WaveBlock<S> rooms[Rotation<S>::max_tokens];
    SteppedWaves<S> sampled[Rotation<S>::max_tokens];
    Phasors<S> phasors[Rotation<S>::max_tokens];
    WaveSampler<S> sampler(table, first, rotation.amplitude);
    for (Index i = 0; i < rotation.tokens; ++i) {
      sampled[i] = sampler.sample(rotation.positions + i * table.axes, rooms[i]);
      if (rotation.adjacent) interleave(sampled[i], count, phasors[i]);
    }
    for (Index head = 0; head < rotation.heads; ++head) {
      // Heads may lie too far apart for the processor to foresee the next.
      const bool is_far = head + 1 < rotation.heads && rotation.tokens > 1;
      for (Index i = 0; i < rotation.tokens; ++i) {
        S* channels = rotation.rows[i] + head * rotation.head_stride;
        for (Index c = 0; is_far && c < 2 * waves; c += line_values<S>)
          prefetch(address_of(channels + rotation.head_stride + c));
        if (rotation.adjacent) {
          rotate_adjacent(channels + 2 * first, phasors[i], count);
        } else {
          rotate_halves(channels + first, channels + first + waves, sampled[i], count);
        }
      }
    }
  }
}

template <class S>
void rotate_given(GivenRotation<S> rotation) {
  using V = Vec<S>;
  const Index pairs = rotation.pairs;
  const Index step = rotation.adjacent ? 2 : 1, partner = rotation.adjacent ? 1 : rotation.half;
  for (Index head = 0; head < rotation.head_count; ++head) {
    Index m = 0;
    for (; V::size > 1 && m + V::size <= pairs; m += V::size) {
      const V cosine = V::load(rotation.cosines + m);
      const V sine = V::load(rotation.sines + m) * V::all(rotation.sign);
      S* x = rotation.heads[head] + step * m;
      if (rotation.adjacent) {
        Phasors<S> phasors;
        V::store_in_turn(cosine, sine, phasors.values);
        rotate_adjacent(x, phasors, V::size);
      } else {
        const V old_x = V::load(x), old_y = V::load(x + partner);
        fma(old_x, cosine, -(old_y * sine)).store(x);
        fma(old_x, sine, old_y * cosine).store(x + partner);
      }
    }
    for (; m < pairs; ++m) {
      S* x = rotation.heads[head] + step * m;
      rotate_pair(x[0], x[partner], rotation.sign * rotation.sines[m], rotation.cosines[m]);
    }
  }
}
