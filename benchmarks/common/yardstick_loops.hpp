// Included once for each instruction set, where Vec and vector_registers are that set's.

using V = Vec<float>;

/// Makes the compiler compute a result that nothing reads.
POSENC_INLINE void keep(V result) {
  float total = sum(result);
  benchmark::DoNotOptimize(total);
}

// More chains than latency times units (8 on x86, 16 on wide Arm cores), yet all in registers.
inline constexpr int fma_chains = vector_registers * 3 / 4;
inline constexpr int fma_steps = 1 << 21;

inline void fma_burst() {
  volatile float unknown = 0.5F;  // Keeps the compiler from folding the loop.
  const V half = V::all(unknown);
  V chains[fma_chains];
  for (V& chain : chains) chain = V::all(unknown);
  for (int step = 0; step < fma_steps; ++step) {
    POSENC_UNROLL
    for (int i = 0; i < fma_chains; ++i) chains[i] = fma(chains[i], half, half);
  }
  POSENC_UNROLL
  for (int i = 0; i < fma_chains; ++i) keep(chains[i]);
}

/// Reads memory as `streams` stretches side by side, prefetching `ahead` floats in front unless
/// that is 0. Its size is a whole multiple of `streams` cache lines.
template <Index streams, Index ahead>
void read(const float* memory, Index size) {
  const Index length = size / streams;
  V seen[streams];
  for (V& largest : seen) largest = V::all(0);
  for (Index at = 0; at < length; at += line_values<float>) {
    POSENC_UNROLL
    for (Index stream = 0; stream < streams; ++stream) {
      const float* from = memory + stream * length + at;
      if (ahead > 0 && at + ahead < length) prefetch_near(address_of(from + ahead));
      POSENC_UNROLL
      for (Index i = 0; i < line_values<float>; i += V::size)
        seen[stream] = max(V::load(from + i), seen[stream]);
    }
  }
  for (const V& largest : seen) keep(largest);
}

inline constexpr bench::Yardsticks yardsticks{
    .fma_burst = fma_burst,
    .fma_burst_flops = 2.0 * V::size * fma_chains * fma_steps,
    .reads = {read<1, 0>, read<2, 0>, read<4, 0>, read<8, 0>, read<1, 1024>, read<2, 512>,
              read<4, 256>, read<8, 128>}};
