// Saved caches. The fixtures were written by another program, from the format's description.
#include <fstream>
#include <sstream>

#include "support/means.hpp"
#include "support/problem.hpp"
#include "support/refusals.hpp"
#include "support/saved_bytes.hpp"

namespace test::cache_files_test {

constexpr pe::Shape shape{.heads = 2, .tokens = 8, .dim = 6};
const pe::Rope<float> rope(6, pe::Pairing::halves);

std::string fixture(const std::string& name, int version = 1) {
  std::ostringstream bytes;
  bytes << std::ifstream(POSENC_FIXTURES "/caches/" + name + ".v" + std::to_string(version) + ".kv",
                         std::ios::binary)
               .rdbuf();
  return bytes.str();
}

// One query over some of the tokens of tools/fixtures/saved_caches.py.
Problem<float> over(const std::vector<Index>& tokens, const std::vector<Position>& ids) {
  Problem<float> problem(
      {.queries = 1, .keys = std::ssize(tokens), .dim = 6, .value_dim = 4, .key_ids = ids});
  for (Tensor<float>* x : {&problem.k, &problem.v}) {
    for_each_row(x->shape, [&](Index, Index h, Index t) {
      for (Index c = 0; c < x->shape.dim; ++c)
        x->row(0, h, t)[c] = float((7 * tokens[t] + 3 * h + 5 * c + x->shape.dim) % 11 - 5) / 4;
    });
  }
  return problem;
}

template <class Cache, class... Sequence>
std::string saved(const Cache& cache, Sequence... id) {
  std::ostringstream out;
  cache.save(id..., out);
  return out.str();
}

template <class Cache, class... Sequence>
void load(Cache& cache, const std::string& bytes, Sequence... id) {
  std::istringstream in(bytes);
  cache.load(id..., in);
}

template <class Cache, class... Step>
testing::AssertionResult attends(const Problem<float>& problem, const pe::Mask& mask,
                                 double allowed, const Cache& cache, const Step&... step) {
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, step..., out.view(), rope, {.mask = mask});
  return close(out, problem.expected(formula::rope({formula::frequencies(6)})).out, allowed);
}

template <class T>
void expect_fixture(const std::string& name, double allowed = tolerance<float>) {
  SCOPED_TRACE(name);
  const Problem<float> problem = over({0, 1, 2}, {5, 6, 7});
  pe::KvCache<T> cache(shape, {.value_dim = 4, .keys = pe::KeyStorage::raw});
  cache.append(problem.k.view(), problem.v.view(), rope, pe::Positions::starting_at(5));
  EXPECT_EQ(saved(cache), fixture(name, 2));
  for (const int version : {1, 2}) {
    cache.clear();
    load(cache, fixture(name, version));
    EXPECT_EQ(cache.next_position(), 8);
    EXPECT_TRUE(attends(problem, {}, allowed, cache));
  }
}

TEST(CacheFiles, EveryStorageTypeReadsAndWritesItsFixture) {
  expect_fixture<float>("float");
  expect_fixture<double>("double");
  expect_fixture<Eigen::half>("half");
  expect_fixture<Eigen::bfloat16>("bfloat16");
  expect_fixture<pe::Int8>("int8", 0.02);
}

TEST(CacheFiles, Int8KeysKeepTheirCentres) {
  pe::PagedKvCache<pe::Int8> cache(shape, {.value_dim = 4, .page_size = 3});
  const std::string file = fixture("centred", 2);
  load(cache, file, 0);
  EXPECT_EQ(saved(cache, 0), file);
  Problem<float> problem = over({0, 1, 2, 3}, {}), found = problem;
  for_each_row(problem.k.shape, [&](Index b, Index h, Index t) {
    problem.k.row(b, h, t)[h] += t == 0 ? 0.0F : t < 3 ? 500.0F : -300.0F;
  });
  cache.read(0, found.k.view(), found.v.view());
  for (std::size_t i = 0; i < found.k.data.size(); ++i)
    EXPECT_NEAR(found.k.data[i], problem.k.data[i], 0.02);

  // The file ends with a count, two first tokens, two centres of 12 floats and a checksum.
  const std::size_t count = file.size() - 4 - 2 * 12 * 4 - 3 * 8;
  for (const auto& [place, byte] :
       {std::pair{count, 0}, {count + 5, 1}, {count + 8, 3}, {count + 16, 4}}) {
    std::string damaged = file;
    damaged[place] = char(byte);
    EXPECT_REFUSED("centre", load(cache, with_right_checksums(damaged), 0));
  }
}

TEST(CacheFiles, AWindowedSequenceContinuesOnAnyPageSize) {
  for (const Index page_size : {1, 2, 64}) {
    pe::PagedKvCache<float> cache(shape, {.value_dim = 4, .page_size = page_size});
    load(cache, fixture("window"), 9);
    EXPECT_EQ(saved(cache, 9), fixture("window", 2));
    const Problem<float> problem = over({0, 4, 5, 6}, {0, 11, 1000, 1001});
    cache.append(only(9, 1), problem.k.view().tokens(3, 1), problem.v.view().tokens(3, 1), rope);
    EXPECT_TRUE(attends(problem, pe::Mask::sliding(3).with_first(1), 2e-5, cache, only(9, 1)));
    EXPECT_REFUSED("has freed its tokens from 1 up to 3",
                   attends(problem, {}, 0, cache, only(9, 1)));
  }
}

TEST(CacheFiles, AnOldSequenceKeepsOnlyTheIdsThatItNeedsUnderItsLabel) {
  pe::PagedKvCache<float> cache(shape, {.value_dim = 4});
  load(cache, fixture("old_window"), 0);
  std::stringstream file;
  cache.save(0, file, "layer 7");
  EXPECT_EQ(file.str(), fixture("old_window", 2));
  EXPECT_REFUSED("has the label \"layer 7\"", cache.load(0, file, "layer 8"));
  EXPECT_REFUSED("has the label \"layer 7\"", cache.load(0, file));
  cache.load(0, file, "layer 7");
  EXPECT_TRUE(attends(over({0, 5, 6}, {0, 1000, 1001}), pe::Mask::sliding(2).with_first(1), 2e-5,
                      cache, only(0, 1)));
}

TEST(CacheFiles, RealPositionsNeedVersionThree) {
  const std::string file = fixture("seconds", 3);
  pe::PagedKvCache<float> cache(shape, {.value_dim = 4, .page_size = 2});
  load(cache, file, 0);
  EXPECT_EQ(saved(cache, 0), file);

  // Counted in eighths, the positions are whole.
  const Problem<float> problem = over({0, 1, 2}, {-6, 20, 8001});
  Tensor<float> out(problem.call.out_shape());
  pe::attention(problem.q.view(), cache, only(0, 1), out.view(), rope);
  EXPECT_TRUE(close(out, problem.expected(formula::rope({formula::frequencies(6, 1e4, 8)})).out));

  std::string older = file, endless = file;
  older[8] = 2;
  EXPECT_REFUSED("contradicts itself", load(cache, with_right_checksums(older), 0));
  endless.replace(8 + 4 + 16 * 8 + 4 + 4 + 6, 2, "\xF8\x7F");
  EXPECT_REFUSED("the position nan", load(cache, with_right_checksums(endless), 0));
}

TEST(CacheFiles, StreamsThatThrowAreReadAndRefusedLikeOthers) {
  struct Unseekable : std::stringbuf {
    using std::stringbuf::stringbuf;
    pos_type seekoff(off_type, std::ios::seekdir, std::ios::openmode) override {
      throw std::ios::failure("no seeking");
    }
  } pipe(fixture("float") + fixture("float").substr(0, 200));
  std::iostream stream(&pipe);
  stream.exceptions(std::ios::failbit | std::ios::badbit);
  pe::KvCache<float> cache(shape, {.value_dim = 4});
  cache.load(stream);
  EXPECT_REFUSED("after 200 bytes", cache.load(stream));
  EXPECT_EQ(cache.size(), 3);
}

TEST(CacheFiles, ARolledCacheGoesOnRolling) {
  pe::KvCache<float> cache({1, 2, 3, 6}, {.value_dim = 4, .rolling = pe::Rolling{1}});
  load(cache, fixture("rolled"));
  EXPECT_EQ(saved(cache), fixture("rolled", 2));
  const Problem<float> problem = over({0, 4, 5}, {3, 4, 5});
  cache.append(problem.k.view().tokens(2, 1), problem.v.view().tokens(2, 1), rope);
  EXPECT_EQ(cache.evicted(), 3);
  EXPECT_TRUE(attends(problem, {}, 2e-5, cache));
}

TEST(CacheFiles, KeyDataGoesOnSumming) {
  pe::KvCache<float> cache(shape, {.value_dim = 4});
  load(cache, fixture("gates"));
  EXPECT_EQ(saved(cache), fixture("gates", 2));
  const Tensor<float> k({1, 2, 1, 6}), v({1, 2, 1, 4}), q({1, 4, 1, 6}), gates({1, 4, 1, 1}, -8);
  cache.append(k.view(), v.view(), pe::Forgetting(), {.key_data = gates.view()});
  Tensor<float> scores({1, 1, 1, 4});
  const std::vector<int> head{2};
  pe::attention_weights(q.view(), cache, scores.view(), pe::Forgetting(), {},
                        {.heads = head, .scores = true});
  EXPECT_TRUE(close(scores, {-9.5, -8.75, -8, 0}));
}

TEST(CacheFiles, ABatchWithIdsAndOverflowSurvives) {
  Problem<float> problem(
      {.batch = 2, .queries = 1, .keys = 5, .dim = 6, .value_dim = 4, .axes = 3});
  add_ids(problem.call, problem.random);
  problem.v.set(1, 1, 0, {1e6});
  const pe::KvCacheOptions options{.value_dim = 4};
  pe::KvCache<Eigen::half> cache(problem.k.shape, options), loaded(problem.k.shape, options);
  const pe::Rope<float> axial(6, pe::Pairing::halves, {.axes = {.of_pair = {0, 1, 2}, .count = 3}});
  cache.append(problem.k.view(), problem.v.view(), axial, problem.call.options().key_positions);
  load(loaded, saved(cache));
  const auto attend = [&](const pe::KvCache<Eigen::half>& over, const pe::Mask& mask) {
    Tensor<float> out(problem.call.out_shape());
    pe::attention(problem.q.view(), over, out.view(), axial, {.mask = mask});
    return out;
  };
  EXPECT_TRUE(same_bits(attend(loaded, pe::Mask::sliding(4)), attend(cache, pe::Mask::sliding(4))));
  EXPECT_EQ(loaded.next_position(1), cache.next_position(1));
  EXPECT_REFUSED("value of token 0 in head 1 of sequence 1", attend(loaded, {}));
}

TEST(CacheFiles, LayersShareAStreamAndCachesShareTheFormat) {
  pe::KvCache<float> empty(shape, {.value_dim = 4});
  std::istringstream in(fixture("float") + saved(empty) + fixture("window") + "rest");
  pe::PagedKvCache<float> cache({1, 2, 256, 6}, {.value_dim = 4});
  for (const int id : {0, 1, 2}) cache.load(id, in);
  EXPECT_EQ(Vector({double(cache.size(0)), double(cache.size(1)), double(cache.size(2))}),
            Vector({3, 0, 6}));
  EXPECT_EQ(in.get(), 'r');
}

TEST(CacheFiles, TheFingerprintIgnoresLastBitsButNoRealChange) {
  const auto attend_with = [](double factor) {
    pe::KvCache<float> cache({1, 2, 3, 6}, {.value_dim = 4, .rolling = pe::Rolling{1}});
    load(cache, fixture("rolled"));
    const pe::Rope<float> other(6, pe::Pairing::halves, {.scaling = pe::scaling::Linear{factor}});
    Tensor<float> q({1, 2, 1, 6}), out({1, 2, 1, 4});
    pe::attention(q.view(), cache, out.view(), other);
  };
  EXPECT_NO_THROW(attend_with(1 + 1e-14));
  EXPECT_REFUSED("encoded in another way", attend_with(1 + 1e-6));
}

TEST(CacheFiles, EveryCutAndEveryFlippedBitIsRefused) {
  pe::PagedKvCache<float> cache({1, 2, 128, 6}, {.value_dim = 4});
  load(cache, fixture("float"), 0);
  const std::string whole = fixture("window", 2);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    EXPECT_REFUSED("is cut short, after " + std::to_string(i) + " bytes",
                   load(cache, whole.substr(0, i), 0));
    std::string flipped = whole;
    flipped[i] = char(flipped[i] ^ 1 << i % 8);
    const char* cause = i < 8 ? "not a saved cache" : i > 8 && i < 12 ? "is newer" : "is corrupt";
    EXPECT_REFUSED(cause, load(cache, flipped, 1));
  }
  EXPECT_EQ(saved(cache, 0), fixture("float", 2));
  EXPECT_FALSE(cache.contains(1));
}

TEST(CacheFiles, ALoadThatFindsThePoolFullCanBeRepeated) {
  pe::PagedKvCache<float> cache({1, 2, 4, 6}, {.value_dim = 4, .page_size = 4});
  std::istringstream two_files(fixture("float") + fixture("float"));
  cache.load(0, two_files);
  EXPECT_THROW(cache.load(1, two_files), pe::PoolFull);
  cache.remove(0);
  cache.load(1, two_files);
  EXPECT_EQ(saved(cache, 1), fixture("float", 2));
  EXPECT_EQ(two_files.peek(), EOF);
}

TEST(CacheFiles, WhatDoesNotFitIsRefusedByName) {
  pe::KvCache<float> cache(shape, {.value_dim = 4});
  load(cache, fixture("float"));
  const auto with_field = [&](std::size_t field, std::int64_t value) {
    std::string bytes = fixture("float");
    std::memcpy(&bytes[12 + 8 * field], &value, 8);
    load(cache, with_right_checksums(bytes));
  };
  EXPECT_REFUSED("storage type half, but this one has float", load(cache, fixture("half")));
  EXPECT_REFUSED("is newer", with_field(0, 6));
  EXPECT_REFUSED("its batch is 2", with_field(1, 2));
  EXPECT_REFUSED("its number of heads is 1", with_field(2, 1));
  EXPECT_REFUSED("its first_kv_head is 2", with_field(3, 2));
  EXPECT_REFUSED("its key width is 8", with_field(4, 8));
  EXPECT_REFUSED("its value width is 6", with_field(5, 6));
  EXPECT_REFUSED("the capacity is 8", with_field(6, 1 << 30));
  EXPECT_REFUSED("contradicts itself", with_field(6, -1));
  EXPECT_REFUSED("contradicts itself", with_field(12, pe::max_position));
  EXPECT_REFUSED("contradicts itself", with_field(15, 4));
  EXPECT_REFUSED("only a PagedKvCache can load it", load(cache, fixture("window")));
  EXPECT_REFUSED("a rolling cache with keep_first = 1", load(cache, fixture("rolled")));
  EXPECT_EQ(saved(cache), fixture("float", 2));

  pe::KvCache<float> rolling(shape, {.value_dim = 4, .rolling = pe::Rolling{2}});
  EXPECT_REFUSED("the raw keys of only 0", load(rolling, fixture("float")));
  pe::PagedKvCache<float> paged({1, 2, 2, 6}, {.value_dim = 4, .page_size = 2});
  EXPECT_REFUSED("only a rolling KvCache", load(paged, fixture("rolled"), 0));
  EXPECT_REFUSED("the pool is full", load(paged, fixture("float"), 0));
  std::fstream missing("no such folder/cache");
  EXPECT_REFUSED("could not be written", cache.save(missing));
  EXPECT_REFUSED("could not be read", cache.load(missing));
}

}  // namespace test::cache_files_test
