// libFuzzer target: any bytes either load as a cache that can be used, or are refused with
// posenc::Error and change nothing.
//
//   clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
//       -I. -Iinclude -isystem /usr/include/eigen3 tests/fuzz/cache_fuzzer.cpp -o cache_fuzzer
//   cp -r tests/fixtures/caches corpus
//   ./cache_fuzzer -max_total_time=600 -malloc_limit_mb=16 corpus
#include <cstdlib>
#include <posenc/posenc.hpp>
#include <sstream>

#include "tests/support/saved_bytes.hpp"

namespace {

namespace pe = posenc;

template <class Call>
bool succeeds(const Call& call) {
  try {
    call();
    return true;
  } catch (const pe::Error&) {
    return false;
  }
}

// A KvCache takes no id.
template <class Cache, class... Id>
void check(const std::string& bytes, Cache cache, Id... id) {
  static const pe::Rope<float> rope(6, pe::Pairing::halves);
  std::array<float, 12> input{1, 2, 3}, output{};
  const auto k = pe::head_major(input.data(), {1, 2, 1, 6});
  const auto v = pe::head_major(input.data(), {1, 2, 1, 4});
  const auto append = [&] { cache.append(std::array{pe::Chunk{id, 1}}..., k, v, rope); };
  const auto saved = [&] {
    std::ostringstream out;
    cache.save(id..., out);
    return out.str();
  };
  append();
  const std::string before = saved();
  std::istringstream in(bytes);
  if (!succeeds([&] { cache.load(id..., in); })) {
    if (saved() != before) std::abort();
    return;
  }
  std::istringstream again(saved());
  cache.load(id..., again);
  for (const pe::Mask& mask : {pe::Mask::none(), pe::Mask::sliding(2).with_first(1)}) {
    succeeds([&] {
      pe::attention(k, cache, std::array{pe::Chunk{id, 1}}...,
                    pe::head_major(output.data(), v.shape()), rope, {.mask = mask});
    });
    succeeds(append);
  }
  succeeds([&] { cache.truncate(id..., 1); });
}

template <class T>
void check_both_caches(const std::string& bytes) {
  constexpr pe::Shape shape{.heads = 2, .tokens = 12, .dim = 6};
  check(bytes, pe::KvCache<T>(shape, {.value_dim = 4, .rolling = pe::Rolling{1}}));
  check(bytes, pe::PagedKvCache<T>(shape, {.value_dim = 4, .page_size = 3, .window = {{2, 1, 0}}}),
        std::int64_t{0});
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(data, data + size);
  for (const std::string& file : {bytes, test::with_right_checksums(bytes)}) {
    check_both_caches<float>(file);
    check_both_caches<pe::Int8>(file);
  }
  return 0;
}
