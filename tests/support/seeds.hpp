// The seeds of a random test: a fixed set, or more on request.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <string>

#include <gtest/gtest.h>

namespace test {

// From POSENC_RANDOM_SEED on, until both `least` seeds and POSENC_RANDOM_SECONDS are used up.
template <class Check>
void for_each_seed(std::int64_t least, const Check& check) {
  const auto setting = [](const char* name) -> std::uint64_t {
    const char* text = std::getenv(name);
    return text != nullptr ? std::stoull(text) : 0;
  };
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::seconds(setting("POSENC_RANDOM_SECONDS"));
  const std::uint64_t first = setting("POSENC_RANDOM_SEED");
  int done = 0;
  while (!testing::Test::HasFailure() && (done < least || Clock::now() < end))
    check(first + done++);
  testing::Test::RecordProperty("seeds", done);
}

}  // namespace test
