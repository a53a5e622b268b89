// libFuzzer target: any bytes either load in full or are refused with std::runtime_error.
//
//   clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
//       -I. -isystem /usr/include/eigen3 tests/fuzz/safetensors_fuzzer.cpp -o safetensors_fuzzer
//   ./safetensors_fuzzer -max_total_time=600 FOLDER_OF_SMALL_SAFETENSORS_FILES
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>

#include "experiments/support/safetensors.hpp"

namespace {

std::size_t count_values(const support::Safetensors& file, const std::string& name) {
  try {
    return file.values<std::int64_t>(name).size();
  } catch (const std::runtime_error&) {
    if (file.shape(name).size() == 2)
      return static_cast<std::size_t>(file.matrix<double>(name).size());
    return file.values<double>(name).size();
  }
}

void check(const std::string& bytes) {
  std::optional<support::Safetensors> file;
  try {
    file.emplace(std::make_unique<std::istringstream>(bytes), "input");
  } catch (const std::runtime_error&) {
    return;
  }
  for (const std::string& name : file->names()) {
    const auto& shape = file->shape(name);
    const auto count =
        std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
    try {
      if (count_values(*file, name) != count) std::abort();
    } catch (const std::runtime_error& error) {
      // A valid file may hold types that the reader does not convert.
      if (std::string(error.what()).find("not floating-point") == std::string::npos) throw;
    }
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string bytes(data, data + size);
  check(bytes);

  // Most mutations of the JSON change its length, so try again with the length put right.
  const std::size_t last_brace = bytes.rfind('}');
  if (last_brace != std::string::npos && last_brace >= 8) {
    const std::uint64_t length = last_brace - 7;
    check(bytes.replace(0, 8, reinterpret_cast<const char*>(&length), 8));
  }
  return 0;
}
