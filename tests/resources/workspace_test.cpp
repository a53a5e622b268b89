// With a workspace a call allocates nothing. Without, its memory grows linearly with the length.
#include <atomic>
#include <cstdlib>
#include <sstream>

#include "support/catalogue.hpp"
#include "support/means.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"

namespace test::workspace_test {
std::atomic<std::size_t> bytes_allocated = 0;
thread_local int allocations_until_failure = -1;

inline bool may_allocate(std::size_t bytes) {
  bytes_allocated += bytes;
  return allocations_until_failure < 0 || allocations_until_failure-- > 0;
}
}  // namespace test::workspace_test

// Eigen calls malloc itself, so replacing operator new would not be enough. Sanitizers have their
// own malloc, which must stay.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define POSENC_TEST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define POSENC_TEST_SANITIZED
#endif
#endif

#if defined(__GLIBC__) && !defined(POSENC_TEST_SANITIZED)
extern "C" {
void* __libc_malloc(std::size_t bytes);
void* __libc_calloc(std::size_t count, std::size_t bytes);
void* __libc_memalign(std::size_t alignment, std::size_t bytes);

void* malloc(std::size_t bytes) noexcept {
  return test::workspace_test::may_allocate(bytes) ? __libc_malloc(bytes) : nullptr;
}
void* calloc(std::size_t count, std::size_t bytes) noexcept {
  return test::workspace_test::may_allocate(count * bytes) ? __libc_calloc(count, bytes) : nullptr;
}
void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  return test::workspace_test::may_allocate(bytes) ? __libc_memalign(alignment, bytes) : nullptr;
}
}
#endif

namespace test::workspace_test {

template <class Action>
std::size_t allocated_by(const Action& action) {
  const std::size_t before = bytes_allocated;
  action();
  return bytes_allocated - before;
}

class Allocation : public testing::Test {
 protected:
  void SetUp() override {
    if (bytes_allocated == 0) GTEST_SKIP() << "malloc is counted on glibc, without sanitizers";
  }

  // Several workers, without the allocations that starting threads would make.
  const pe::Executor in_turn{3, [](Index count, const pe::Job& job) {
                               for (Index i = 0; i < count; ++i) job(i);
                             }};
};

TEST_F(Allocation, NoneWithAWorkspaceOfTheStatedSize) {
  for (const Call& plain : {Call{.queries = 2, .keys = 2100}, Call{.queries = 70, .keys = 100}}) {
    for (const Variant& variant : variants(plain)) {
      const Problem<float> p(variant.call);
      Tensor<float> out(plain.out_shape());
      for (const Entry<float>& entry : catalogue<float>(plain)) {
        pe::AttentionOptions options = variant.call.options();
        options.executor = in_turn;
        const auto attend = [&] {
          pe::attention(p.q.view(), p.k.view(), p.v.view(), out.view(), entry.encoding, options);
        };
        pe::Workspace workspace(
            pe::workspace_size(p.q.view(), p.k.view(), p.v.view(), entry.encoding, options));
        if (variant.name == "causal") {
          EXPECT_GT(allocated_by(attend), 0U);
        }
        options.workspace = &workspace;
        EXPECT_EQ(allocated_by(attend), 0U) << entry.name << ", " << variant.name << ", " << plain;
      }
    }
  }
}

TEST_F(Allocation, NoneInBorrowedMemoryUntilThatIsOutgrown) {
  const Problem<float> p({.queries = 70, .keys = 100});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  pe::AttentionOptions options{.executor = in_turn};
  const std::size_t needed =
      pe::workspace_size(p.q.view(), p.k.view(), p.v.view(), rope, options) + 64;
  for (const std::size_t bytes : {needed, needed - 1, std::size_t{63}}) {
    std::vector<std::byte> memory(1 + bytes + 64, std::byte{7});
    pe::Workspace workspace = pe::Workspace::borrowing({memory.data() + 1, bytes});
    options.workspace = &workspace;
    Tensor<float> out(p.call.out_shape());
    const auto attend = [&] {
      pe::attention(p.q.view(), p.k.view(), p.v.view(), out.view(), rope, options);
    };
    EXPECT_EQ(allocated_by(attend) == 0, bytes == needed);
    EXPECT_TRUE(close(out, p.expected(formula::rope({formula::frequencies(16)})).out));
    EXPECT_EQ(std::count(memory.end() - 64, memory.end(), std::byte{7}), 64);
    EXPECT_EQ(memory[0], std::byte{7});
  }
}

TEST_F(Allocation, NoneForGridsDataABiasOrDropout) {
  for (Call plain : {Call{.queries = 2, .keys = 2100}, Call{.queries = 70, .keys = 100}}) {
    plain.bias.emplace(plain.weights_shape());
    plain.dropout = {.rate = 0.5, .seed = 0};
    for (const Entry<float>& entry : catalogue<float>(plain, Kind::fitted)) {
      const Problem<float> p(entry.call);
      Tensor<float> out(plain.out_shape());
      pe::AttentionOptions options = p.call.options();
      options.executor = in_turn;
      pe::Workspace workspace(
          pe::workspace_size(p.q.view(), p.k.view(), p.v.view(), entry.encoding, options));
      options.workspace = &workspace;
      const auto attend = [&] {
        pe::attention(p.q.view(), p.k.view(), p.v.view(), out.view(), entry.encoding, options);
      };
      EXPECT_EQ(allocated_by(attend), 0U) << entry.name << ", " << plain;
    }
  }
}

TEST_F(Allocation, AnEmptyCacheSizesAWorkspaceForEitherKernel) {
  const pe::Compose both(pe::Rope<float>(16, pe::Pairing::halves), pe::Alibi<float>(4));
  for (const Index queries : {13, 64, 128, 129}) {
    const Problem<Eigen::bfloat16> p({.queries = queries, .keys = 1100, .causal = true});
    pe::KvCache<Eigen::bfloat16> cache(p.k.shape);
    pe::AttentionOptions options{.mask = pe::Mask::causal(), .executor = in_turn};
    pe::Workspace workspace(pe::workspace_size(p.q.view(), cache, both, options));
    options.workspace = &workspace;
    cache.append(p.k.view(), p.v.view(), both);
    Tensor<float> wide(p.call.out_shape());
    Tensor<Eigen::bfloat16> narrow(p.call.out_shape());
    EXPECT_EQ(allocated_by([&] {
                pe::attention(p.q.view(), cache, wide.view(), both, options);
                pe::attention(p.q.view(), cache, narrow.view(), both, options);
              }),
              0U)
        << queries;
  }
}

TEST_F(Allocation, NoneAsAnInt8CacheRollsOverKeysWithAConstant) {
  Problem<float> p({.queries = 1, .keys = 300, .dim = 64});
  for (float& x : p.k.data) x += 20;
  pe::KvCache<pe::Int8> cache({1, 2, 40, 64}, {.value_dim = 16, .rolling = pe::Rolling{4}});
  const auto feed = [&](Index first, Index end) {
    for (Index t = first; t < end; ++t)
      cache.append(p.k.view().tokens(t, 1), p.v.view().tokens(t, 1), pe::NoEncoding{});
  };
  feed(0, 100);
  EXPECT_EQ(allocated_by([&] { feed(100, 300); }), 0U);
}

TEST_F(Allocation, NoneInADecodingLoopThatFillsAndRollsItsCache) {
  const Problem<float> p({.queries = 1, .keys = 100});
  Tensor<float> out(p.call.out_shape());
  for (const Entry<float>& entry : catalogue<float>(p.call)) {
    pe::KvCache<Eigen::half> cache({1, 2, 1250, 16}, {.rolling = pe::Rolling{4}});
    pe::AttentionOptions options{.executor = in_turn};
    pe::Workspace workspace(pe::workspace_size(p.q.view(), cache, entry.encoding, options));
    options.workspace = &workspace;
    const auto decode = [&] {
      for (int step = 0; step < 15; ++step) {
        cache.append(p.k.view(), p.v.view(), entry.encoding);
        pe::attention(p.q.view(), cache, out.view(), entry.encoding, options);
      }
    };
    EXPECT_EQ(allocated_by(decode), 0U) << entry.name;
  }
}

template <class Encoding>
std::size_t backward_bytes(const Call& call, const Encoding& encoding) {
  const Problem<float> p(call);
  Result<float> forward = p.fused(encoding);
  Tensor<float> d_q = p.q, d_k = p.k, d_v = p.v;
  pe::TableGradients<float> d_tables(encoding);
  pe::Workspace workspace(1 << 24);
  return allocated_by([&] {
    pe::attention_backward(p.q.view(), p.k.view(), p.v.view(), forward.out.view(), p.q.view(),
                           {d_q.view(), d_k.view(), d_v.view(), &d_tables}, encoding,
                           {.log_sum_exp = forward.log_sum_exp,
                            .executor = pe::Executor::serial(),
                            .workspace = &workspace});
  });
}

TEST_F(Allocation, TableGradientsGrowWithTheHeadsAndNotTheirSquare) {
  const auto with_shaw = [](Index heads) {
    const Eigen::MatrixXf table = Eigen::MatrixXf::Ones(heads * 33, 16);
    return backward_bytes({.heads = heads, .key_heads = heads, .queries = 40, .keys = 40},
                          pe::Shaw<float>(16, 16, table, table, {.heads = heads}));
  };
  const auto with_t5 = [](Index heads) {
    return backward_bytes(
        {.heads = heads, .key_heads = heads, .queries = 40, .keys = 40},
        pe::T5Bias<float>(Eigen::MatrixXf::Ones(32, heads), pe::T5Direction::causal));
  };
  EXPECT_LE(with_shaw(80), 11 * with_shaw(8));
  EXPECT_LE(with_t5(80), 11 * with_t5(8));
}

TEST_F(Allocation, AShortSequencePaysOnlyForTheTableRowsThatItReaches) {
  const auto with_clip = [](Index clip) {
    return backward_bytes({.batch = 9, .queries = 16, .keys = 16},
                          pe::Shaw<float>(clip, clip, Eigen::MatrixXf::Ones(2 * clip + 1, 16)));
  };
  EXPECT_EQ(with_clip(200), with_clip(20));
}

// Fails each allocation in turn, until the action needs no more.
template <class Action, class Check>
void with_each_allocation_failing(const Action& action, const Check& check_after_failure) {
  for (int spared = 0;; ++spared) {
    allocations_until_failure = spared;
    try {
      action();
      allocations_until_failure = -1;
      EXPECT_GT(spared, 0);
      return;
    } catch (const std::bad_alloc&) {
      check_after_failure();
    }
  }
}

TEST_F(Allocation, ACacheIsAsItWasAfterACopyOrAnAppendRunsOutOfMemory) {
  const Problem<float> p({.queries = 1, .keys = 400});
  const pe::Rope<float> rope(16, pe::Pairing::halves, {.axes = pe::RopeAxes::sectioned({4, 4})});
  const std::vector<Position> ids(800, 5);
  pe::KvCache<float> cache({1, 2, 300, 16}, {.rolling = pe::Rolling{2}}), other({1, 2, 500, 16});
  cache.append(p.k.view().tokens(0, 9), p.v.view().tokens(0, 9), rope);
  other.append(p.k.view(), p.v.view(), rope, pe::Positions::ids(ids, {.axes = 2}));
  const auto attend = [&](const pe::KvCache<float>& over) {
    Tensor<float> out(p.call.out_shape());
    pe::attention(p.q.view(), over, out.view(), rope);
    return out;
  };
  Tensor<float> before = attend(cache);
  const auto unchanged = [&] { EXPECT_TRUE(same_bits(attend(cache), before)); };
  with_each_allocation_failing(
      [&] { cache.append(p.k.view(), p.v.view(), rope, pe::Positions::ids(ids, {.axes = 2})); },
      unchanged);
  EXPECT_EQ(cache.evicted(), 109);
  before = attend(cache);
  with_each_allocation_failing([&] { cache = other; }, unchanged);
  EXPECT_TRUE(same_bits(attend(cache), attend(other)));
}

TEST_F(Allocation, ALoadThatRunsOutOfMemoryCanBeRepeated) {
  pe::PagedKvCache<float> pool({.tokens = 256, .dim = 1});
  std::stringstream file;
  for (const int id : {1, 2}) feed(pool, id, Vector(id, id)), pool.save(id, file);
  with_each_allocation_failing([&] { pool.load(3, file); },
                               [&] { EXPECT_FALSE(pool.contains(3)); });
  EXPECT_TRUE(close(means(pool, only(3, 1)), {1}));
}

// Each sequence is forked from the one before it, and is 64 tokens longer.
pe::PagedKvCache<float> nested_prefixes(Index depth, std::vector<pe::Chunk>& step) {
  pe::PagedKvCache<float> pool({.tokens = 192 * depth, .dim = 1});
  for (Index id = 0; id < depth; ++id) {
    if (id > 0) pool.fork(id - 1, id);
    feed(pool, id, Vector(64, double(id)));
    step.push_back({id, 1});
  }
  return pool;
}

TEST_F(Allocation, GrowsLinearlyWithTheDepthOfForks) {
  const auto at_depth = [](Index depth) {
    std::vector<pe::Chunk> step;
    const auto pool = nested_prefixes(depth, step);
    Tensor<float> out = column({});
    const std::size_t bytes = allocated_by([&] { out = means(pool, step); });
    for (Index id = 0; id < depth; ++id) EXPECT_NEAR(out.data[id], double(id) / 2, 1e-3);
    return bytes;
  };
  EXPECT_LE(at_depth(1000), 11 * at_depth(100));
}

TEST_F(Allocation, NoneInAPagedStep) {
  std::vector<pe::Chunk> step;
  auto pool = nested_prefixes(12, step);
  step[3].tokens = 20;
  Tensor<float> x = column(Vector(31)), out = x;
  const pe::NoEncoding none;
  pe::AttentionOptions options{.mask = pe::Mask::causal(), .executor = in_turn};
  pe::Workspace workspace(
      pe::workspace_size(x.view(), pe::PagedKvCache<float>({.tokens = pool.capacity(), .dim = 1}),
                         step, none, options));
  options.workspace = &workspace;
  const auto take_step = [&] {
    if (pool.fits(step)) pool.append(step, x.view(), x.view(), none);
    pe::attention(x.view(), pool, step, out.view(), none, options);
  };
  pool.append(step, x.view(), x.view(), none);  // A fork's list of pages has no room to spare.
  for (int i = 0; i < 10; ++i) EXPECT_EQ(allocated_by(take_step), 0U) << i;
  EXPECT_EQ(pool.size(3), 4 * 64 + 11 * 20);
}

TEST_F(Allocation, InAWindowDoesNotGrowWithTheAgeOfASequence) {
  const auto at_age = [](Index tokens) {
    pe::PagedKvCache<float> pool({.tokens = 4096, .dim = 1}, {.window = {{512, 4}}});
    const std::vector<int> parents{-1, -1, 1};
    for (Index t = 0; t < tokens; t += 256)  // The gaps make it list every position.
      feed(pool, 0, Vector(256), {pe::Positions::starting_at(2 * t)});
    return allocated_by([&] {
      pool.fork(0, 1);
      feed(pool, 1, {1, 2, 3}, {.parents = parents});
      pool.accept(1, 2);
    });
  };
  EXPECT_EQ(at_age(102'400), at_age(10'240));
}

TEST(Workspace, StaysUnderTwiceTheSizeOfK) {
  const pe::Shape shape{.heads = 8, .tokens = 8192, .dim = 128};
  float never_read = 0;
  const auto x = pe::head_major(&never_read, shape);
  const Call call{.heads = 8, .key_heads = 8, .keys = 8192, .dim = 128, .value_dim = 128};
  for (const Entry<float>& entry : catalogue<float>(call))
    EXPECT_LT(pe::workspace_size(x, x, x, entry.encoding, {.executor = pe::Executor::serial()}),
              2 * sizeof(float) * 8 * 8192 * 128)
        << entry.name;
}

TEST(Workspace, WhatAnEarlierCallLeftInItHasNoEffect) {
  pe::Workspace workspace;
  for (const Index queries : {3, 37}) {
    const Problem<float> problem({.queries = queries, .keys = 45, .dim = 9, .value_dim = 9});
    Problem<float> poisoned({.queries = 128, .keys = 300, .dim = 64, .value_dim = 64});
    poisoned.q = Tensor<float>(poisoned.q.shape, not_a_number);
    poisoned.k = poisoned.v = Tensor<float>(poisoned.k.shape, not_a_number);
    const pe::AttentionOptions reusing{.mask = pe::Mask::none(), .workspace = &workspace};
    const pe::ReRope<float> filler(pe::Rope<float>(64, pe::Pairing::halves), 9);
    for (const Entry<float>& entry : catalogue<float>(problem.call)) {
      poisoned.fused(filler, reusing);
      EXPECT_TRUE(
          same_bits(problem.fused(entry.encoding, reusing).out, problem.fused(entry.encoding).out))
          << entry.name;
      poisoned.fused(filler, reusing);
      EXPECT_TRUE(close(backward(problem, entry.encoding, problem.q, reusing).all(),
                        backward(problem, entry.encoding, problem.q).all(), 0))
          << entry.name;
    }
  }
}

TEST(Workspace, GradientsIgnoreWhatAWorkspaceHeld) {
  // The far region ends near key 256, where one task of preparing keys gives way to the next.
  const pe::Shape shape{1, 1, 400, 16};
  const pe::ReRope<float> encoding({16, pe::Pairing::halves}, 150);
  Random random(1);
  const Tensor<float> clean = random_tensor<float>(shape, random), garbage(shape, not_a_number);
  const auto gradient = [&](const Tensor<float>& x, const auto& with, pe::Workspace& workspace) {
    Tensor<float> out(shape), d_q(shape), d_k(shape), d_v(shape);
    std::vector<float> log_sum_exp(400);
    const pe::AttentionOptions options{.log_sum_exp = log_sum_exp, .workspace = &workspace};
    pe::attention(x.view(), x.view(), x.view(), out.view(), with, options);
    pe::attention_backward(x.view(), x.view(), x.view(), out.view(), x.view(),
                           {d_q.view(), d_k.view(), d_v.view()}, with, options);
    return d_q;
  };
  pe::Workspace fresh, used;
  gradient(garbage, pe::ReRope<float>({16, pe::Pairing::halves}, 1), used);
  EXPECT_TRUE(close(gradient(clean, encoding, used), gradient(clean, encoding, fresh), 0));
}

// The second call starts in the middle of the first, from its hook.
TEST(Workspace, ACallThatFindsItsWorkspaceInUseTakesItsOwn) {
  const Problem<float> outer({.queries = 70, .keys = 200}),
      inner({.queries = 90, .keys = 300, .seed = 2});
  pe::Workspace workspace;
  const pe::AttentionOptions shared{.executor = pe::Executor::serial(), .workspace = &workspace};
  std::optional<Result<float>> nested;
  int calls = 0;
  const auto interrupting = pe::relative_bias([&](Index, Position) {
    if (++calls == 200) nested = inner.fused(pe::NoEncoding{}, shared);
    return 0.0;
  });
  EXPECT_TRUE(close(outer.fused(interrupting, shared), outer.expected(formula::none)));
  EXPECT_TRUE(close(nested.value(), inner.expected(formula::none)));
}

}  // namespace test::workspace_test
