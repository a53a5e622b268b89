// Threads: a caller's executor, and one encoding shared by many. Also built under ThreadSanitizer.
#include <stdexcept>

#include "support/catalogue.hpp"
#include "support/routes.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::threads_test {

const Call prefill{.queries = 130, .keys = 130, .dim = 8, .value_dim = 8, .causal = true};
const Call decoding{.queries = 1, .keys = 4500, .dim = 8, .value_dim = 8, .causal = true};

TEST(Threads, AnyCountGivesTheSameBits) {
  for (const Call& call : {prefill, decoding}) {
    const Problem<float> problem(call);
    pe::AttentionOptions options = call.options();
    for (const Entry<float>& entry : catalogue<float>(call)) {
      options.executor = pe::Executor::serial();
      const Result<float> serial = problem.fused(entry.encoding, options);
      for (const pe::Executor& executor : {pe::Executor(), on_threads(2), on_threads(7)}) {
        options.executor = executor;
        const Result<float> threaded = problem.fused(entry.encoding, options);
        EXPECT_TRUE(same_bits(threaded.out, serial.out)) << entry.name << ", " << call;
        EXPECT_EQ(threaded.log_sum_exp, serial.log_sum_exp) << entry.name << ", " << call;
      }
    }
  }
}

TEST(Threads, CachesPagesRaggedBatchesAndMergeGiveTheSameBits) {
  const Call long_cache{.batch = 2, .queries = 2, .keys = 2100, .dim = 8, .causal = true};
  for (const Call& call : {prefill, long_cache}) {
    const Problem<float> problem(call);
    const std::vector<Entry<float>> entries = catalogue<float>(call);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const Route route = routes[1 + i % (routes.size() - 1)];
      const auto on = [&](const pe::Executor& executor) {
        return Router(problem, entries[i].encoding, executor).by(route);
      };
      const Result<float> serial = on(pe::Executor::serial()), threaded = on(on_threads(3));
      EXPECT_TRUE(same_bits(threaded.out, serial.out)) << route << ", " << entries[i].name;
      EXPECT_EQ(threaded.log_sum_exp, serial.log_sum_exp) << route << ", " << entries[i].name;
    }
  }
}

// Applies change(view, options) on one thread and on three, which must all get work.
template <class T, class Change>
void expect_same_bits_on_threads(pe::Shape shape, const Change& change) {
  Random random(1);
  const Tensor<T> raw = random_tensor<T>(shape, random);
  Tensor<T> serial = raw, threaded = raw;
  Index jobs = 0;
  const pe::Executor counting(3, [&](Index count, const pe::Job& job) {
    jobs = count;
    on_threads(3).run(count, job);
  });
  change(serial.view(), {.executor = pe::Executor::serial()});
  change(threaded.view(), {.executor = counting});
  EXPECT_EQ(jobs, 3);
  EXPECT_FALSE(same_bits(serial, raw));
  EXPECT_TRUE(same_bits(threaded, serial));
}

template <class T>
void expect_encodings_alone_on_threads() {
  using Options = const pe::EncodeOptions&;
  const pe::Shape heads{2, 4, 401, 64}, embeddings{2, 1, 401, 256};
  const pe::Positions from = pe::Positions::starting_at(1000);
  const pe::Rope<float> rope(64, pe::Pairing::adjacent);
  Random random(2);
  const pe::Compose added(pe::Sinusoidal<float>(256),
                          pe::Absolute<float>(random_matrix(1401, 256, random)));
  expect_same_bits_on_threads<T>(
      embeddings, [&](pe::View<T> x, Options options) { pe::embed(x, added, from, options); });
  expect_same_bits_on_threads<T>(
      heads, [&](pe::View<T> q, Options options) { pe::encode_queries(q, rope, from, options); });
  expect_same_bits_on_threads<T>(
      heads, [&](pe::View<T> k, Options options) { pe::encode_keys(k, rope, from, options); });
  expect_same_bits_on_threads<T>(
      heads, [&](pe::View<T> k, Options options) { pe::shift_keys(k, rope, -77, options); });
}

TEST(Threads, EncodingsAloneGiveTheSameBits) {
  expect_encodings_alone_on_threads<float>();
  expect_encodings_alone_on_threads<Eigen::half>();
}

TEST(Threads, AnyCountGivesTheSameGradients) {
  Problem<float> problem({.batch = 2, .queries = 70, .keys = 140, .dim = 8, .causal = true});
  add_sinks(problem.call, problem.random);
  const auto d_out = random_tensor<float>(problem.call.out_shape(), problem.random);
  pe::AttentionOptions options = problem.call.options();
  for (const Entry<float>& entry : catalogue<float>(problem.call)) {
    options.executor = pe::Executor::serial();
    const Vector serial = backward(problem, entry.encoding, d_out, options).all();
    for (const Index threads : {2, 7}) {
      options.executor = on_threads(threads);
      EXPECT_TRUE(close(backward(problem, entry.encoding, d_out, options).all(), serial, 0))
          << entry.name << " on " << threads << " threads";
    }
  }
}

TEST(Threads, OneEncodingServesManyCallsAtOnce) {
  const Problem<float> problem(prefill);
  pe::AttentionOptions options = prefill.options();
  options.executor = pe::Executor::serial();
  for (const Entry<float>& entry : catalogue<float>(prefill)) {
    std::vector<Result<float>> results(3, Result<float>(prefill.out_shape()));
    on_threads(3).run(3, [&](Index i) { results[i] = problem.fused(entry.encoding, options); });
    const Result<float> alone = problem.fused(entry.encoding, options);
    for (const Result<float>& result : results)
      EXPECT_TRUE(same_bits(result.out, alone.out)) << entry.name;
  }
}

TEST(Threads, CallsAtOnceMayShareAWorkspace) {
  const Problem<float> problem(prefill);
  pe::Workspace workspace;
  const pe::AttentionOptions shared{.executor = pe::Executor::serial(), .workspace = &workspace};
  const pe::Rope<float> rope(8, pe::Pairing::halves);
  const Result<float> alone = problem.fused(rope, shared);
  on_threads(4).run(4, [&](Index) {
    for (int repeat = 0; repeat < 10; ++repeat)
      EXPECT_TRUE(same_bits(problem.fused(rope, shared).out, alone.out));
  });
}

TEST(Threads, OneHeadIsStillSharedOut) {
  for (const auto& [queries, keys] : {std::pair{512, 512}, {1, 16384}}) {
    Index most_jobs = 0;
    const pe::Executor counting(3, [&](Index count, const pe::Job& job) {
      most_jobs = std::max(most_jobs, count);
      for (Index i = 0; i < count; ++i) job(i);
    });
    const Problem<float> problem(
        {.heads = 1, .key_heads = 1, .queries = queries, .keys = keys, .dim = 64, .value_dim = 64});
    problem.fused(pe::NoEncoding{}, {.executor = counting});
    EXPECT_EQ(most_jobs, 3) << problem.call;
  }
}

TEST(Threads, AHooksExceptionReachesTheCaller) {
  const auto failing = pe::relative_bias([](Index head, Position /*distance*/) {
    if (head == 2) throw std::domain_error("no bias for this head");
    return 0.0F;
  });
  const Problem<float> problem(prefill);
  EXPECT_THROW(problem.fused(failing, {.executor = on_threads(3)}), std::domain_error);
  EXPECT_THROW(problem.fused(failing), std::domain_error);
}

TEST(Threads, AnExecutorThatSkipsOrRepeatsJobsStillGivesTheResult) {
  const Problem<float> problem({.queries = 130, .keys = 130});
  const pe::Rope<float> rope(16, pe::Pairing::halves);
  const auto idle = [](Index, const pe::Job&) {};
  const auto out_of_range = [](Index count, const pe::Job& job) {
    for (Index i = 1; i <= 2 * count; ++i) job(1000 * i);
  };
  for (const pe::Executor& executor : {pe::Executor(3, idle), pe::Executor(3, out_of_range)}) {
    EXPECT_TRUE(close(problem.fused(rope, {.executor = executor}),
                      problem.expected(formula::rope({formula::frequencies(16)}))));
    EXPECT_TRUE(close(backward(problem, rope, problem.q, {.executor = executor}).all(),
                      backward(problem, rope, problem.q).all(), 0));
  }
}

}  // namespace test::threads_test
