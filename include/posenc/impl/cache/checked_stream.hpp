// Bytes to and from a stream, under the CRC-32 of zlib and PNG.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <istream>
#include <ostream>
#include <vector>

#include "posenc/core/error.hpp"
#include "posenc/detail/function_ref.hpp"
#include "posenc/platform/compiler.hpp"

namespace posenc::detail {

class Checksum {
 public:
  /// Eight bytes at a time, each through a table of its own.
  void add(const void* data, Index count) {
    static const Tables tables = make_tables();
    const auto* bytes = static_cast<const unsigned char*>(data);
    for (; count >= 8; count -= 8, bytes += 8) {
      std::uint32_t next = 0;
      POSENC_UNROLL
      for (unsigned i = 0; i < 8; ++i)
        next ^= tables[7 - i][(bytes[i] ^ (i < 4 ? state_ >> 8 * i : 0)) & 0xFF];
      state_ = next;
    }
    for (; count > 0; --count) state_ = tables[0][(state_ ^ *bytes++) & 0xFF] ^ state_ >> 8;
  }

  std::uint32_t value() const { return ~state_; }

 private:
  using Tables = std::array<std::array<std::uint32_t, 256>, 8>;

  static Tables make_tables() {
    Tables tables{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t remainder = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1) * 0xEDB88320;
        table[byte] = remainder;
      }
    }
    return tables;
  }

  std::uint32_t state_ = ~std::uint32_t{0};
};

/// A stream may report a failure by throwing. Every such failure becomes a posenc::Error.
inline bool succeeds(FunctionRef<bool()> operation) {
#ifdef __cpp_exceptions
  try {
    return operation();
  } catch (...) {
    return false;
  }
#else
  return operation();
#endif
}

inline void require_little_endian(const char* call) {
  require(std::endian::native == std::endian::little, call,
          ": posenc saves and loads caches only on little-endian processors");
}

class CheckedOutput {
 public:
  CheckedOutput(const char* call, std::ostream& stream) : call_(call), stream_(stream) {
    require_little_endian(call);
  }

  template <class Value>
  void write(const Value* values, Index count) {
    const Index bytes = count * Index{sizeof(Value)};
    checksum_.add(values, bytes);
    require_written(
        [&] { return !stream_.write(reinterpret_cast<const char*>(values), bytes).fail(); });
  }

  /// Writes the checksum of all since the last one.
  void end_part() {
    const std::uint32_t sum = checksum_.value();
    write(&sum, 1);
    checksum_ = {};
    require_written([&] { return !stream_.flush().fail(); });
  }

 private:
  void require_written(FunctionRef<bool()> operation) const {
    require(succeeds(operation), call_, ": the stream could not be written");
  }

  const char* call_;
  std::ostream& stream_;
  Checksum checksum_;
};

class CheckedInput {
 public:
  CheckedInput(const char* call, std::istream& stream) : call_(call), stream_(stream) {
    require(!stream.fail(), call, ": the stream could not be read");
    require_little_endian(call);
    succeeds(
        [&] { return (start_ = stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in)) >= 0; });
  }

  CheckedInput(const CheckedInput&) = delete;

  /// A refused file can be loaded again, as when the pool has room, if the stream can seek.
  ~CheckedInput() {
    if (start_ == nowhere) return;
    succeeds([&] { return stream_.rdbuf()->pubseekpos(start_, std::ios::in) == start_; });
  }

  /// Leaves the stream after the file.
  void accept() { start_ = nowhere; }

  template <class Value>
  void read(Value* values, Index count) {
    const Index bytes = count * Index{sizeof(Value)};
    Index found = 0;
    // Reading from the buffer leaves the stream's state as it was, so the load can be repeated.
    const auto fetch = [&] {
      return (found = stream_.rdbuf()->sgetn(reinterpret_cast<char*>(values), bytes)) >= 0;
    };
    require(bytes == 0 || succeeds(fetch), call_, ": the stream could not be read");
    require(found == bytes, call_, ": the saved cache is cut short, after ", done_ + found,
            " bytes");
    checksum_.add(values, bytes);
    done_ += bytes;
  }

  /// The memory grows with what has arrived, so a count that is too large costs little.
  template <class Value>
  std::vector<Value> read_many(Index count) {
    std::vector<Value> values;
    for (Index done = 0; done < count; done = std::ssize(values)) {
      const Index size = std::min(count, 2 * done + 4096);
      values.reserve(static_cast<std::size_t>(size));
      values.resize(static_cast<std::size_t>(size));
      read(values.data() + done, size - done);
    }
    return values;
  }

  void end_part(const char* name) {
    const std::uint32_t expected = checksum_.value();
    std::uint32_t sum = 0;
    read(&sum, 1);
    checksum_ = {};
    require(sum == expected, call_, ": the saved cache is corrupt: the checksum of its ", name,
            " does not match");
  }

 private:
  static constexpr std::streamoff nowhere = -1;

  const char* call_;
  std::istream& stream_;
  std::streamoff start_ = nowhere;
  Checksum checksum_;
  Index done_ = 0;
};

}  // namespace posenc::detail
