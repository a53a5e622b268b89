// The encoded copies of raw keys that a cache keeps for decoding.
#include <atomic>
#include <sstream>

#include "support/problem.hpp"
#include "support/threads.hpp"

namespace test::forms_test {

constexpr Index dim = 16;
const pe::Rope<float> rope(dim, pe::Pairing::halves);
const formula::Rotation turn{formula::frequencies(dim)};

// A user's own regions: keys from 20 tokens back are multiplied by a factor, and nearer ones by 2.
struct Fading {
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::regions;
  static constexpr std::array<Position, 1> only_cut{-19};
  float factor;
  std::atomic<Index>* encoded;

  std::span<const Position> cuts() const { return only_cut; }
  std::optional<pe::Fingerprint> form_fingerprint() const {
    return pe::Fingerprint("Fading").with(factor);
  }
  void encode_keys(pe::TokenTile<float>& tile) const {
    *encoded += tile.tokens();
    tile.scale([&](Position) { return tile.region() == 0 ? factor : 2; });
  }
  Formula formula() const {
    return [far_factor = factor](Meeting& m) {
      for (double& x : m.k) x *= m.distance() <= -20 ? far_factor : 2;
    };
  }
};

// The first tokens of a stream, with its queries.
Problem<float> start_of(const Problem<float>& stream, Index keys) {
  Problem<float> problem = stream;
  problem.call.keys = keys;
  problem.k = stream.k.tokens(0, keys);
  problem.v = stream.v.tokens(0, keys);
  return problem;
}

template <class T, class Encoding>
Tensor<float> attend(const Problem<float>& problem, const pe::KvCache<T>& cache,
                     const Encoding& encoding) {
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, out.view(), encoding,
                {.mask = problem.call.options().mask, .executor = pe::Executor::serial()});
  return out;
}

template <class T, class Encoding>
void feed(pe::KvCache<T>& cache, const Problem<float>& stream, Index count,
          const Encoding& encoding) {
  const Index first = cache.size();
  cache.append(stream.k.view().tokens(first, count), stream.v.view().tokens(first, count),
               encoding);
}

TEST(Forms, AStepEncodesOnlyTheKeysThatEnterARegion) {
  const Problem<float> stream({.queries = 1, .keys = 3005, .causal = true});
  std::atomic<Index> encoded = 0;
  const Fading fading{0.5F, &encoded};
  const pe::AnyEncoding<float> wrapped = pe::Compose(fading, pe::Needs{.mask = pe::Mask::causal()});
  pe::KvCache<Eigen::half> cache(stream.k.shape);
  feed(cache, stream, 3000, wrapped);
  attend(stream, cache, wrapped);
  while (cache.size() < 3005) {
    encoded = 0;
    feed(cache, stream, 1, wrapped);
    EXPECT_TRUE(close(attend(stream, cache, wrapped),
                      start_of(stream, cache.size()).expected(fading.formula()).out));
    EXPECT_EQ(encoded, 2);
  }
}

TEST(Forms, AnotherEncodingNeverMeetsTheOldOnes) {
  const Problem<float> stream({.queries = 2, .keys = 60, .causal = true});
  std::atomic<Index> encoded = 0;
  pe::KvCache<float> cache(stream.k.shape);
  feed(cache, stream, 40, Fading{1, &encoded});
  for (const float factor : {0.5F, 1.0F, 0.25F, 3.0F, 0.5F, 1.5F, 0.75F}) {
    const Fading fading{factor, &encoded};
    if (factor > 1) feed(cache, stream, 1, fading);
    EXPECT_TRUE(close(attend(stream, cache, fading),
                      start_of(stream, cache.size()).expected(fading.formula()).out))
        << factor;
  }
}

TEST(Forms, LongRopeEncodesItsKeysAgainOnceAndDynamicNtkKeepsNone) {
  const Problem<float> stream({.queries = 1, .keys = 40, .causal = true});
  std::atomic<Index> encoded = 0;
  pe::KvCache<float> cache(stream.k.shape);
  const Fading counter{2, &encoded};
  for (Index tokens = 1; tokens <= 40; ++tokens) {
    const pe::scaling::LongRope scaling{1, 12, tokens, Vector(dim / 2, 1), Vector(dim / 2, 4)};
    const pe::Compose both(pe::Rope<float>(dim, pe::Pairing::halves, {.scaling = scaling}),
                           counter);
    encoded = 0;
    feed(cache, stream, 1, both);
    const Formula rotation = formula::rope({formula::frequencies(dim, 1e4, tokens > 12 ? 4 : 1)});
    const Formula formula = formula::both(rotation, counter.formula());
    EXPECT_TRUE(close(attend(stream, cache, both), start_of(stream, tokens).expected(formula).out));
    EXPECT_EQ(encoded, tokens == 13 ? 13 : tokens > 20 ? 2 : 1) << tokens;
  }
  const pe::scaling::DynamicNtk changing{.factor = 2, .trained_length = 12, .tokens = 13};
  EXPECT_FALSE(pe::Rope<float>(dim, pe::Pairing::halves, {.scaling = changing}).form_fingerprint());
}

template <class T>
void expect_the_same_bits_whenever_filled(const pe::AnyEncoding<float>& encoding,
                                          const Formula& formula, double allowed) {
  const Problem<float> stream({.queries = 3, .keys = 150, .causal = true});
  Problem<float> others({.queries = 3, .keys = 150, .seed = 2});
  pe::KvCache<T> stepped(stream.k.shape), loaded(stream.k.shape);
  feed(stepped, stream, 50, encoding);
  feed(stepped, others, 90, encoding);
  attend(stream, stepped, encoding);
  for (stepped.truncate(50); stepped.size() < 150; attend(stream, stepped, encoding))
    feed(stepped, stream, 1, encoding);
  std::stringstream file;
  stepped.save(file);
  loaded.load(file);
  const Tensor<float> out = attend(stream, stepped, encoding);
  EXPECT_TRUE(same_bits(attend(stream, loaded, encoding), out));
  EXPECT_LT(relative_error(out, stream.expected(formula).out), allowed);
}

TEST(Forms, AResultDoesNotDependOnWhenTheyWereFilled) {
  const std::pair<pe::AnyEncoding<float>, Formula> both[] = {
      {pe::ReRope<float>(rope, 20), formula::rerope(turn, 20)},
      {pe::SelfExtend<float>(rope, 20, 4), formula::self_extend(turn, 20, 4)}};
  for (const auto& [encoding, formula] : both) {
    expect_the_same_bits_whenever_filled<float>(encoding, formula, 1e-6);
    expect_the_same_bits_whenever_filled<Eigen::half>(encoding, formula, 5e-4);
    expect_the_same_bits_whenever_filled<pe::Int8>(encoding, formula, 0.015);
  }
}

TEST(Forms, AKeyThatOverflowsOnceEncodedIsEncodedByEachCall) {
  Problem<float> problem({.queries = 1, .keys = 40, .causal = true});
  for (float& x : problem.q.data) x /= 65536;
  problem.k.set(0, 1, 37, {49152});
  std::atomic<Index> encoded = 0;
  const Fading fading{0.5F, &encoded};
  pe::KvCache<Eigen::half> cache(problem.k.shape);
  feed(cache, problem, 40, fading);
  EXPECT_TRUE(close(attend(problem, cache, fading), problem.expected(fading.formula()).out));
}

// A pool that steals work runs other calls while it waits for a call's jobs.
TEST(Forms, ACallMayRunInsideAnothersExecutor) {
  const Problem<float> stream({.queries = 1, .keys = 5000, .causal = true});
  std::atomic<Index> encoded = 0;
  const Fading outer{0.5F, &encoded}, inner{3, &encoded};
  pe::KvCache<float> cache(stream.k.shape);
  feed(cache, stream, 5000, outer);
  Tensor<float> out(stream.call.out_shape()), nested = out;
  const pe::Executor stealing(2, [&](Index count, const pe::Job& job) {
    for (Index i = 0; i < count; ++i) job(i);
    nested = attend(stream, cache, inner);
  });
  pe::attention(stream.q.view(), cache, out.view(), outer, {.executor = stealing});
  EXPECT_TRUE(close(out, stream.expected(outer.formula()).out));
  EXPECT_TRUE(close(nested, stream.expected(inner.formula()).out));
}

TEST(Forms, NearKeysThatWereLetGoComeBackAfterATruncation) {
  const Problem<float> stream({.queries = 7, .keys = 1400, .causal = true});
  const pe::ReRope<float> rerope(rope, 300);
  pe::KvCache<float> cache(stream.k.shape);
  for (const Index back : {0, 5, 200, 1000}) {
    for (; cache.size() < 1400; attend(stream, cache, rerope))
      feed(cache, stream, std::min<Index>(35, 1400 - cache.size()), rerope);
    cache.truncate(1400 - back);
    EXPECT_TRUE(close(attend(stream, cache, rerope),
                      start_of(stream, 1400 - back).expected(formula::rerope(turn, 300)).out));
  }
}

TEST(Forms, EachComputeTypeHasItsOwn) {
  const Problem<double> problem({.queries = 1, .keys = 40, .causal = true});
  const pe::ReRope<double> wide(pe::Rope<double>(dim, pe::Pairing::halves), 20);
  pe::KvCache<double> cache(problem.k.shape);
  cache.append(problem.k.view(), problem.v.view(), wide);
  Tensor<double> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, out.view(), pe::ReRope<float>(rope, 20));
  pe::attention(problem.q.view(), cache, out.view(), wide);
  EXPECT_TRUE(close(out, problem.expected(formula::rerope(turn, 20)).out));
}

TEST(Forms, SeveralThreadsMayAttendWhileTheyAreMissing) {
  const Problem<float> stream({.queries = 2, .keys = 400, .causal = true});
  std::atomic<Index> encoded = 0;
  pe::KvCache<float> cache(stream.k.shape);
  for (int step = 0; step < 4; ++step) {
    feed(cache, stream, 100, Fading{0.5F, &encoded});
    on_threads(4).run(4, [&](Index i) {
      const Fading fading{i % 2 == 0 ? 0.5F : 3, &encoded};
      EXPECT_TRUE(close(attend(stream, cache, fading),
                        start_of(stream, cache.size()).expected(fading.formula()).out));
    });
  }
}

}  // namespace test::forms_test
