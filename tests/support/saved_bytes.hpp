// Lets a changed saved cache pass its checksums, so that the checks behind them are reached.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

namespace test {

inline std::string with_right_checksums(std::string file) {
  // From version 2 on, the size of an empty label follows.
  const std::size_t header = 8 + 4 + 16 * 8 + (file.size() > 8 && file[8] > 1 ? 4 : 0);
  const auto seal = [&](std::size_t begin, std::size_t end) {
    std::uint32_t sum = 0xFFFFFFFF;
    for (std::size_t i = begin; i < end; ++i) {
      sum ^= static_cast<unsigned char>(file[i]);
      for (int bit = 0; bit < 8; ++bit) sum = sum % 2 ? sum / 2 ^ 0xEDB88320 : sum / 2;
    }
    sum = ~sum;
    std::memcpy(&file[end], &sum, 4);
  };
  if (file.size() < header + 8) return file;
  seal(0, header);
  seal(header + 4, file.size() - 4);
  return file;
}

}  // namespace test
