// Int8 caches: the kernels must agree with the format's own definition, and that with the truth.
#include <bit>

#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::int8_test {

// Sylvester's matrices, in blocks of 128 and then of ever smaller powers of two.
Vector rotated(const Vector& row) {
  Vector result(row.size());
  for (std::size_t first = 0, size = 0; first < row.size(); first += size) {
    size = std::min<std::size_t>(std::bit_floor(row.size() - first), 128);
    for (std::size_t i = 0; i < size; ++i) {
      for (std::size_t j = 0; j < size; ++j)
        result[first + i] += (std::popcount(i & j) % 2 ? -1 : 1) * row[first + j] / std::sqrt(size);
    }
  }
  return result;
}

// Decoding holds queries in 16 bits, which on Arm are two signed bytes.
#ifdef __aarch64__
constexpr int query_top = 127 * 256;
#else
constexpr int query_top = 32767;
#endif

// Replaces each row by one that the format holds exactly: whole bytes times a power of two.
template <class T>
void make_exact(Tensor<T>& x, Random& random, int top = 127) {
  for_each_row(x.shape, [&](Index b, Index h, Index t) {
    Vector bytes(x.shape.dim);
    for (double& byte : bytes) byte = double(random.between(1 - top, top - 1));
    bytes[t % x.shape.dim] = top - 0x1p-14;  // Rounding must not raise the scale.
    const double scale = 2.0 / double(random.pick({1, 2, 4}) * (top + 1));
    for (double& byte : bytes) byte *= scale;
    x.set(b, h, t, rotated(bytes));
  });
}

template <class T, class Encoding>
Tensor<T> through_int8(const Problem<T>& problem, const Encoding& encoding, pe::KeyStorage keys,
                       bool paged) {
  const Call& call = problem.call;
  Tensor<T> out(call.out_shape(), not_a_number);
  if (paged) {
    pe::PagedKvCache<pe::Int8> cache(call.k_shape(), {call.value_dim, keys, 16});
    cache.append(only(0, call.keys), problem.k.view(), problem.v.view(), encoding);
    pe::attention(problem.q.view(), cache, only(0, call.queries), out.view(), encoding,
                  call.options());
  } else {
    pe::KvCache<pe::Int8> cache(call.k_shape(), {call.value_dim, keys});
    cache.append(problem.k.view(), problem.v.view(), encoding);
    pe::attention(problem.q.view(), cache, out.view(), encoding, call.options());
  }
  return out;
}

TEST(Int8, EveryKernelAndEncodingIsExactOnRowsThatTheFormatHolds) {
  bool paged = false;
  for (const auto& [dim, value_dim] : {std::pair{64, 80}, {135, 7}}) {
    for (const Index queries : {1, 2, 9, 66}) {
      Problem<double> wide({.heads = 2,
                            .key_heads = 1,
                            .queries = queries,
                            .keys = queries < 9 ? 301 : 70,
                            .dim = dim,
                            .value_dim = value_dim,
                            .causal = true});
      make_exact(wide.k, wide.random);
      make_exact(wide.v, wide.random);
      make_exact(wide.q, wide.random, query_top);
      Problem<float> problem(wide.call);
      problem.q = wide.q.cast<float>();
      problem.k = wide.k.cast<float>();
      problem.v = wide.v.cast<float>();
      for (const Entry<float>& entry : catalogue<float>(wide.call)) {
        EXPECT_TRUE(
            close(through_int8(problem, entry.encoding, pe::KeyStorage::raw, paged = !paged),
                  wide.expected(entry.formula).out))
            << entry.name << ", " << wide.call;
      }
      const pe::AnyEncoding<double> none(pe::NoEncoding{});
      EXPECT_TRUE(close(through_int8(wide, none, pe::KeyStorage::raw, false),
                        wide.expected(formula::none).out, 1e-6));
    }
  }
}

// The integer products take rows in sixes, keys in blocks of 16 and groups of 256, and channels in
// pairs.
TEST(Int8, EveryRemainderOfRowsKeysAndChannels) {
  for (const Index heads : {1, 2, 3, 4, 7, 17}) {
    for (const auto& [dim, keys] : {std::pair{16, 1}, {33, 130}, {47, 3}, {576, 259}, {1030, 6}}) {
      Problem<float> problem({.heads = heads,
                              .key_heads = 1,
                              .queries = 1,
                              .keys = keys,
                              .dim = dim,
                              .value_dim = dim});
      make_exact(problem.k, problem.random);
      make_exact(problem.v, problem.random);
      make_exact(problem.q, problem.random, query_top);
      EXPECT_TRUE(close(through_int8(problem, pe::NoEncoding{}, pe::KeyStorage::automatic, false),
                        problem.expected(formula::none).out))
          << problem.call;
    }
  }
}

// A normal query's largest channel is near 3, so 16 bits leave each an error of 3 / 32767 /
// sqrt(12), or 2.6e-5. Scores inherit that, and outputs at most that times the spread of the
// values.
TEST(Int8, RoundingAnyQueryCostsLittle) {
  for (const Index keys : {3, 70, 3000}) {
    Problem<float> problem({.heads = 4, .key_heads = 1, .queries = 1, .keys = keys, .dim = 128});
    make_exact(problem.k, problem.random);
    make_exact(problem.v, problem.random);
    EXPECT_TRUE(close(through_int8(problem, pe::NoEncoding{}, pe::KeyStorage::automatic, false),
                      problem.expected(formula::none).out, 1e-4));
  }
}

// The other weights are below half a step of the first one's 16 bits, but add up to 1e-3.
TEST(Int8, SmallWeightsBesideAnAttentionSinkCount) {
  Problem<float> problem({.queries = 1, .keys = 128, .dim = 64, .value_dim = 64});
  for_each_row(problem.v.shape, [&](Index b, Index h, Index t) {
    problem.k.set(b, h, t, Vector(64, 0));
    problem.v.set(b, h, t, rotated(Vector(64, (t == 0 ? -1 : 1) * (127 - 0x1p-14) / 1024)));
  });
  const auto sink =
      pe::relative_bias([](Index, Position distance) { return distance == -127 ? 11.7 : 0; });
  const double rest = 127 * std::exp(-11.7);
  EXPECT_NEAR(through_int8(problem, sink, pe::KeyStorage::automatic, false).data[0],
              127.0 / 128 * (rest - 1) / (rest + 1), 2e-5);
}

// Equal small weights all round the same way, so their errors add up.
TEST(Int8, ManyEqualSmallWeightsCountBesideAnyShareOfLargeOnes) {
  const Vector of_large = rotated(Vector(64, -(127 - 0x1p-14) / 1024));
  const Vector of_small = rotated(Vector(64, (127 - 0x1p-14) / 1024));
  for (const Position period : {7, 20, 60, 500}) {
    // At 9.31, each is off by so little that their sum might pass for chance.
    for (const double lead : {9.3, 9.31, 10.4, 11.2, 13.0}) {
      Problem<float> problem({.queries = 1, .keys = 3000, .dim = 64, .value_dim = 64});
      double large = 0, small = 0;
      for_each_row(problem.v.shape, [&](Index b, Index h, Index t) {
        const bool leads = (2999 - t) % period == 0;
        problem.k.set(b, h, t, {0});
        problem.v.set(b, h, t, leads ? of_large : of_small);
        (leads ? large : small) += leads ? std::exp(lead) : 1;
      });
      const auto bias = pe::relative_bias(
          [=](Index, Position distance) { return distance % period == 0 ? lead : 0; });
      EXPECT_NEAR(through_int8(problem, bias, pe::KeyStorage::automatic, false).data[0],
                  127.0 / 128 * (small - large) / (small + large), 2e-5)
          << "one in " << period << " ahead by " << lead;
    }
  }
}

TEST(Int8, HugeAndTinyOperandsGiveWhatTheStoredRowsDo) {
  for (const auto& [of_q, of_k, of_v] :
       {std::array{1e37, 1e-37, 1.0}, {1e-37, 1e37, 1e30}, {1, 1, 1e-37}}) {
    Problem<float> problem({.queries = 1, .keys = 70, .dim = 64, .value_dim = 64});
    for (float& x : problem.q.data) x *= float(of_q);
    for (float& x : problem.k.data) x *= float(of_k);
    for (float& x : problem.v.data) x *= float(of_v);
    pe::KvCache<pe::Int8> cache(problem.k.shape);
    cache.append(problem.k.view(), problem.v.view(), pe::NoEncoding{});
    cache.read(problem.k.view(), problem.v.view());
    Tensor<float> out(problem.call.out_shape());
    pe::attention(problem.q.view(), cache, out.view(), pe::NoEncoding{});
    EXPECT_LT(relative_error(out, problem.expected(formula::none).out), 1e-4)
        << of_q << ' ' << of_v;
  }
}

TEST(Int8, JunkShowsOnlyWhereItIsSeen) {
  const pe::Shape one{.tokens = 1, .dim = 64}, all{.tokens = 7, .dim = 64};
  for (const bool in_key : {true, false}) {
    Tensor<float> q(one, 1.0), k(all, 0.0), v(all, 3.0), out(one);
    (in_key ? k : v).row(0, 0, 5)[9] = float(not_a_number);
    pe::KvCache<pe::Int8> cache(all);
    cache.append(k.view(), v.view(), pe::NoEncoding{});
    const auto attend = [&](const pe::Mask& mask) {
      pe::attention(q.view(), cache, out.view(), pe::NoEncoding{}, {.mask = mask});
      return out.data[0];
    };
    const std::vector<std::uint8_t> clean{1, 1, 1, 1, 1, 0, 1};
    EXPECT_NEAR(attend(pe::Mask::padding(clean)), 3, 0.02);
    EXPECT_TRUE(std::isnan(attend({})));
    q.data[3] = float(not_a_number);
    EXPECT_TRUE(std::isnan(attend(pe::Mask::padding(clean))));
  }
}

// One channel is 30 times the others, as in real keys. Without the rotation its scale would leave
// each of the others an error of 60 / 127 / sqrt(12), and so each score one of 0.16.
TEST(Int8, AnOutlyingChannelOfEncodedKeysCostsLittle) {
  for (const Index queries : {1, 70}) {
    Problem<float> problem({.queries = queries, .keys = 200, .dim = 128, .causal = true});
    for_each_row(problem.k.shape,
                 [&](Index b, Index h, Index t) { problem.k.row(b, h, t)[63] = 60; });
    const Entry<float> rope = entry_named<float>(problem.call, "rope");
    const Tensor<float> out = through_int8(problem, rope.encoding, pe::KeyStorage::automatic, true);
    EXPECT_LT(relative_error(out, problem.expected(rope.formula).out), 0.04);
  }
}

TEST(Int8, ZerosJunkAndOverflow) {
  pe::KvCache<pe::Int8> cache({.tokens = 4, .dim = 1}, {.rolling = pe::Rolling{}});
  feed(cache, {not_a_number, infinity, 0, 127});
  EXPECT_TRUE(close(means(cache, 1, pe::Mask::sliding(2)), {63.5}));
  EXPECT_TRUE(std::isnan(means(cache, 1, pe::Mask::sliding(3)).data[0]));
  feed(cache, {3e38});
  EXPECT_REFUSED("overflowed as it was stored", means(cache, 1));
}

TEST(Int8, SkippingAllowsForTheRounding) {
  Problem<float> problem({.heads = 8, .key_heads = 1, .queries = 1, .keys = 3000, .dim = 64});
  problem.q = Tensor<float>(problem.q.shape, 1.0);
  problem.k.set(0, 0, 2000, {64});  // It outweighs ALiBi's -500 in the first head.
  const Entry<float> alibi = entry_named<float>(problem.call, "alibi");
  const Tensor<float> out = through_int8(problem, alibi.encoding, pe::KeyStorage::automatic, true);
  EXPECT_TRUE(close(out.values(0, 0, 0), problem.v.values(0, 0, 2000), 0.03));
}

}  // namespace test::int8_test
