// The steps of products in whole numbers on AArch64. x86.hpp describes their members.
//
// Neoverse multiplies 16-bit integers at half the rate of floats, and bytes at four times that rate
// with the dot product extension. So where it has that, a number of 16 bits is multiplied as two
// signed bytes: 256 times a high digit, plus a low one.

inline constexpr bool may_extend_integers = true;
inline constexpr bool has_plain_int16 = false;
inline bool extends_integers() { return tier_limit().extends_integers; }

/// Two signed bytes fall a little short of 32767. Processors without the extension keep to the same
/// range, so that they round alike.
inline constexpr float most_in_digits = 127 * 256;

/// Adds four products to each lane: those of its own bytes of b with the bytes of a.
POSENC_INLINE Floats with_dot_products(float a, Floats b, Floats sums) {
#ifdef __ARM_FEATURE_DOTPROD
  __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(b), "w"(a));
#else
  // Assemblers refuse an instruction that the flags leave out, so this spells out its bits, from
  // symbols that have the registers' numbers. It then needs no tier of its own.
  __asm__ volatile(
      ".ifndef .Lposenc_v0\n"
      ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,"
      "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".set .Lposenc_v\\n, \\n\n"
      ".endr\n"
      ".endif\n"
      ".inst 0x4F80E000 | .Lposenc_%0 | (.Lposenc_%1 << 5) | (.Lposenc_%2 << 16)"
      : "+w"(sums)
      : "w"(b), "w"(a));
#endif
  return sums;
}

/// Without the extension, it serves only for Int8, whose bytes would cost more to convert.
template <class S, bool by_extension>
struct MultiplyIntegers {
  using V = Vec<S>;
  using P = Pairs<S>;
  using Factor = Shorts;
  using Sum = V;

  static constexpr int words = 1;
  static constexpr S most = most_in_digits;

  POSENC_INLINE static V in_order(V first, V second) {
    return P::of(vreinterpretq_s32_s16(
        vuzp1q_s16(vreinterpretq_s16_f32(first.lanes), vreinterpretq_s16_f32(second.lanes))));
  }

  POSENC_INLINE static void clear(V& sum) { sum = V::all(0); }
  POSENC_INLINE static Shorts factor(const S* a, Index) {
    return vreinterpret_s16_f32(vdup_n_f32(*a));
  }

  /// The first bytes of the pairs, and then the second ones.
  POSENC_INLINE static V load(const std::byte* b, Index) {
    const int8x8_t places = {0, 2, 4, 6, 1, 3, 5, 7};
    const int8x8_t apart = vtbl1_s8(vreinterpret_s8_s16(load_shorts(b)), places);
    return P::of(shorts_from_bytes(vreinterpret_s16_s8(apart)));
  }

  POSENC_INLINE static void add(Shorts a, V b, V& sum) {
    const int16x8_t apart = vreinterpretq_s16_f32(b.lanes);
    const Words with_firsts = vmlal_lane_s16(P::words(sum), vget_low_s16(apart), a, 0);
    sum = P::of(vmlal_high_lane_s16(with_firsts, apart, a, 1));
  }

  POSENC_INLINE static V to_floats(V sum) { return P::to_floats(sum); }
};

/// A step has four numbers in two words, one with their high digits and one with their low ones.
template <class S>
struct MultiplyIntegers<S, true> {
  using V = Vec<S>;
  using P = Pairs<S>;

  /// Each has a register's room, or GCC would move two floats together through an integer.
  template <class T>
  struct Digits {
    alignas(V) T high;
    alignas(V) T low;
  };
  using Factor = Digits<S>;
  using Operand = Digits<V>;
  using Sum = Digits<V>;

  static constexpr int repeats = 1;
  static constexpr int words = 2;
  static constexpr S most = most_in_digits;

  POSENC_INLINE static V in_order(V first, V second) {
    const uint8x16x2_t both = {digits_of(first), digits_of(second)};
    const uint8x16_t places = {1, 5, 9, 13, 0, 4, 8, 12, 17, 21, 25, 29, 16, 20, 24, 28};
    return {vreinterpretq_f32_u8(vqtbl2q_u8(both, places))};
  }

  POSENC_INLINE static void store_step(const V (&wholes)[4], Rows<S> to) {
    const uint8x16x4_t all = {digits_of(wholes[0]), digits_of(wholes[1]), digits_of(wholes[2]),
                              digits_of(wholes[3])};
    const uint8x16_t lows = {0, 16, 32, 48, 4, 20, 36, 52, 8, 24, 40, 56, 12, 28, 44, 60};
    store_lanes(to[0], vreinterpretq_f32_u8(vqtbl4q_u8(all, lows + 1)));
    store_lanes(to[1], vreinterpretq_f32_u8(vqtbl4q_u8(all, lows)));
  }

  POSENC_INLINE static void clear(Sum& sum) { sum.high.lanes = sum.low.lanes = broadcast(S{0}); }
  POSENC_INLINE static Factor factor(const S* a, Index stride) { return {a[0], a[stride]}; }
  POSENC_INLINE static Operand load(const S* b, Index stride) {
    return {V::load(b), V::load(b + stride)};
  }

  /// Joins two rows of pairs, so that each lane has four bytes.
  POSENC_INLINE static V load(const std::byte* b, Index stride) {
    V joined;
    __asm__("zip1 %0.8h, %1.8h, %2.8h"
            : "=w"(joined.lanes)
            : "w"(load_shorts(b)), "w"(load_shorts(b + stride)));
    return joined;
  }

  POSENC_INLINE static void add(const Factor& a, V bytes, Sum& sum) {
    sum.high.lanes = with_dot_products(a.high, bytes.lanes, sum.high.lanes);
    sum.low.lanes = with_dot_products(a.low, bytes.lanes, sum.low.lanes);
  }

  /// It leaves out the product of the low digits, which is about 2^-16 of the largest at most.
  POSENC_INLINE static void add(const Factor& a, const Operand& b, Sum& sum) {
    add(a, b.high, sum);
    sum.low.lanes = with_dot_products(a.high, b.low.lanes, sum.low.lanes);
  }

  POSENC_INLINE static V to_floats(const Sum& sum) {
    return fma(P::to_floats(sum.high), V::all(256), P::to_floats(sum.low));
  }

  static constexpr S sum_unit = 256;

 private:
  /// In each lane's two lowest bytes. A negative low digit borrows from the high one.
  POSENC_INLINE static uint8x16_t digits_of(V wholes) {
    return vreinterpretq_u8_s32(plus(P::words(wholes), all_words(128)) ^ all_words(128));
  }
};
