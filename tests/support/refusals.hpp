// Assertions on errors. Tests that are also built without exceptions must not include this.
#pragma once

#include <functional>
#include <string_view>

#include <gtest/gtest.h>

#include "tensor.hpp"

namespace test {

// The call throws posenc::Error, and its message holds `cause`.
inline testing::AssertionResult refuses(const std::function<void()>& call, std::string_view cause) {
  if (std::ranges::count_if(cause, [](char c) { return c >= 'A'; }) < 3)
    return testing::AssertionFailure() << '"' << cause << "\" is too short to prove a cause";
  try {
    call();
  } catch (const pe::Error& error) {
    if (std::string_view(error.what()).find(cause) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << '"' << error.what() << "\" does not name " << cause;
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace test

#define EXPECT_REFUSED(cause, ...) EXPECT_TRUE(test::refuses([&] { (void)(__VA_ARGS__); }, cause))
