// How cost grows with size, in bytes and pages of memory and never in time.
#ifdef __linux__
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

#include <numeric>

#include "posenc/impl/cache/positions.hpp"
#include "support/means.hpp"
#include "support/threads.hpp"
#include "support/training.hpp"

namespace test::growth_test {

// `decoders` sequences decode one token over 256 keys, beside one long one.
std::size_t mixed_batch_bytes(Index decoders, Index queries, Index keys, Index threads) {
  std::vector<std::int64_t> offsets(decoders + 1), lengths(decoders, 256);
  std::iota(offsets.begin(), offsets.end(), 0);
  offsets.push_back(decoders + queries);
  lengths.push_back(keys);
  const std::vector<std::int32_t> table((decoders + 1) * keys / 256);
  float never_read = 0;
  const auto pool = pe::head_major(&never_read, {1, 8, 256, 128});
  return pe::workspace_size(pe::head_major(&never_read, {1, 32, offsets.back(), 128}), pool, pool,
                            pe::Rope<float>(128, pe::Pairing::halves),
                            {.mask = pe::Mask::causal(),
                             .query_sequences = pe::Sequences::packed(offsets),
                             .key_sequences = pe::Sequences::padded(lengths),
                             .pages = table,
                             .executor = on_threads(threads)});
}

TEST(Growth, ShortSequencesDoNotPayForTheLongOneBesideThem) {
  for (const Index threads : {1, 2, 8}) {
    for (const Index queries : {1, 512}) {
      EXPECT_LT(mixed_batch_bytes(255, queries, 32768, threads), 50'000'000U) << threads;
      EXPECT_LE(mixed_batch_bytes(2550, queries, 327680, threads),
                10 * mixed_batch_bytes(255, queries, 32768, threads));
    }
  }
}

TEST(Growth, AStepInAWindowNeedsTheSameMemoryWhateverTheCacheHolds) {
  for (const Index queries : {1, 64}) {
    const auto bytes = [&](Index capacity) {
      const pe::KvCache<Eigen::half> cache({1, 2, capacity, 16}, {.rolling = pe::Rolling{}});
      return pe::workspace_size(Tensor<float>({1, 4, queries, 16}).view(), cache,
                                pe::Alibi<float>(4), {.mask = pe::Mask::sliding(256)});
    };
    EXPECT_EQ(bytes(160'000), bytes(16'000));
  }
}

#ifdef __linux__

// The pages that the action is the first to touch.
template <class Action>
long pages_touched_by(const Action& action) {
  rusage before{}, after{};
  getrusage(RUSAGE_THREAD, &before);
  action();
  getrusage(RUSAGE_THREAD, &after);
  return after.ru_minflt - before.ru_minflt;
}

TEST(Growth, AnEmptyCacheAndItsCopyTouchLittleOfTheirMemory) {
  // 1 GiB, which is at least 512 pages even if they are huge ones.
  EXPECT_LT(pages_touched_by([] {
              const pe::KvCache<float> cache({1, 8, 131072, 128});
              EXPECT_EQ(pe::KvCache<float>(cache).capacity(), 131072);
            }),
            200);
}

// Memory that crashes the test if any but its last `readable` values are touched.
template <class T>
class Guarded {
 public:
  Guarded(Index size, Index readable) : bytes_(size * sizeof(T)) {
    values = {static_cast<T*>(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
              std::size_t(size)};
    const std::size_t page = sysconf(_SC_PAGESIZE);
    mprotect(values.data(), (size - readable) * sizeof(T) / page * page, PROT_NONE);
  }
  ~Guarded() { munmap(values.data(), bytes_); }

  std::span<T> values;

 private:
  std::size_t bytes_;
};

TEST(Growth, AStepInAWindowReadsNoIdOrPageBehindIt) {
  constexpr Index keys = 160'000, window = 256;
  for (const Index queries : {1, 20}) {
    const Guarded<Position> ids(keys, window + queries);
    const Guarded<std::int32_t> table(keys, window + queries);
    const Tensor<float> pool({1, 1, 1, 2}, 3);
    Tensor<float> out({1, 1, queries, 2});
    pe::attention(Tensor<float>(out.shape).view(), pool.view(), pool.view(), out.view(),
                  pe::Rope<float>(2, pe::Pairing::halves),
                  {.mask = pe::Mask::sliding(window),
                   .key_positions = pe::Positions::ids(ids.values),
                   .pages = table.values,
                   .pages_per_sequence = keys});
    EXPECT_TRUE(close(out, Vector(2 * queries, 3)));
  }
}

#endif

// Notes where the kernel adds up the gradients of each sequence of 15 keys.
struct NotesSums {
  static constexpr pe::Stage stages = pe::Stage::keys | pe::Stage::backward;
  std::vector<const float*>* starts;

  std::optional<pe::Fingerprint> key_fingerprint() const { return std::nullopt; }
  void encode_keys(pe::TokenTile<float>&) const {}
  void encode_keys_backward(pe::TokenTile<float>& tile) const {
    if (tile.tokens() == 15) starts->push_back(tile.row(0, 0).data());
  }
};

// A sequence clears and adds up its sums, so their size is its cost beside the products.
TEST(Growth, InAPackedBackwardPassAShortSequenceHasShortSums) {
  const auto values_for_each = [](Index longest) {
    const std::vector<std::int64_t> offsets{0, longest, longest + 15, longest + 30};
    const Problem<float> problem(
        {.heads = 1, .key_heads = 1, .queries = offsets.back(), .keys = offsets.back()});
    const pe::Executor in_turn(2, [](Index, const pe::Job& job) { job(0); });
    const pe::Sequences packed = pe::Sequences::packed(offsets);
    std::vector<const float*> starts;
    backward(problem, NotesSums{&starts}, problem.q,
             {.mask = pe::Mask::sliding(64),
              .query_sequences = packed,
              .key_sequences = packed,
              .executor = in_turn});
    return starts.at(1) - starts.at(0);
  };
  const auto beside_1024 = values_for_each(1024);
  EXPECT_GE(beside_1024, 15 * 16);
  EXPECT_EQ(values_for_each(10240), beside_1024);
}

// A row of NaN that is multiplied, if only by weights of zero, shows in the result. So this shows
// that the work on a table does not grow with the gap between the first keys and the window.
TEST(Growth, NoTableRowBetweenTheFirstKeysAndAWindowIsMultiplied) {
  constexpr Index keys = 4000;
  for (const Index queries : {1, 70}) {
    const Problem<float> problem(
        {.heads = 1, .key_heads = 1, .queries = queries, .keys = keys, .sliding = 64, .first = 4});
    Random random(1);
    const Eigen::MatrixXd table = random_matrix(keys, 16, random), u = random_matrix(1, 16, random);
    Eigen::MatrixXd poisoned = table;
    poisoned.middleRows(200, keys - 400).setConstant(not_a_number);
    const auto expect_same = [&](const auto& make) {
      const pe::AnyEncoding<float> clean = make(table);
      pe::AnyEncoding<float> dirty = clean;
      for (pe::Table<float>* own : pe::tables(dirty)) {
        if (own->rows() == keys) own->values() = poisoned.cast<float>();
      }
      EXPECT_TRUE(close(problem.fused(dirty), problem.reference(clean)));
      EXPECT_EQ(backward(problem, dirty, problem.q).all(),
                backward(problem, clean, problem.q).all());
    };
    expect_same(
        [&](const auto& rows) { return pe::TransformerXl<float>(rows, u, u, {.left = keys - 1}); });
    expect_same([&](const auto& rows) { return pe::Shaw<float>(keys - 1, 0, rows, rows); });
  }
}

TEST(Growth, ARollingCacheMovesEachIdAboutOnce) {
  constexpr Index capacity = 1000, steps = 10 * capacity;
  const std::vector<Position> prompt(capacity, 7);
  pe::detail::SequencePositions positions({.ids = prompt.data()}, capacity, {});
  Index moved = 0;
  for (Index step = 0; step < steps; ++step) {
    const double* first = positions.run().reals;
    positions.append({positions.next("test", 0)}, 1);
    positions.evict(4, 1);
    if (positions.run().reals != first + 1) moved += capacity;
  }
  EXPECT_LE(moved, steps);
  EXPECT_EQ(positions.next("test", 0), 8 + steps);
}

}  // namespace test::growth_test
