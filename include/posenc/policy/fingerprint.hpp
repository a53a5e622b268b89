// Identifies a transform of keys, so that a cache can refuse keys encoded in another way.
//
//   return Fingerprint("MyEncoding").with(dim_).with(base_);
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "posenc/policy/table.hpp"

namespace posenc {

class Fingerprint {
 public:
  explicit Fingerprint(std::string_view name) {
    for (const char letter : name) *this = with(static_cast<unsigned char>(letter));
  }

  /// Takes in any number or enumerator.
  template <class Number>
  [[nodiscard]] Fingerprint with(Number number) const {
    if constexpr (std::is_floating_point_v<Number>) {
      const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(number));
      return mixed(bits, (bits + (1U << (unsure_bits - 1))) >> unsure_bits);
    } else {
      return mixed(static_cast<std::uint64_t>(number), static_cast<std::uint64_t>(number));
    }
  }

  [[nodiscard]] Fingerprint with(Fingerprint other) const {
    Fingerprint print = mixed(other.hash_, other.portable_hash_);
    print.has_table_ |= other.has_table_;
    return print;
  }

  /// Takes in a table's shape and values, so that a cache notices when it has learned.
  template <class S>
  [[nodiscard]] Fingerprint with(const Table<S>& table) const {
    Fingerprint print = with(table.rows()).with(table.cols());
    for (Index i = 0; i < table.values().size(); ++i) print = print.with(table.values().data()[i]);
    print.has_table_ = true;
    return print;
  }

  friend bool operator==(Fingerprint, Fingerprint) = default;

 private:
  /// A power's last bits differ between platforms. So the hash that saved caches hold takes each
  /// real number at a float's precision. It is part of their format, and must never change.
  static constexpr int unsure_bits = 29;

  friend std::uint64_t portable_hash_of(Fingerprint self) { return self.portable_hash_; }
  friend bool has_table(Fingerprint self) { return self.has_table_; }

  static std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    hash = (hash ^ word) * golden_ratio;
    return (hash ^ (hash >> 32)) * golden_ratio + 1;
  }

  Fingerprint mixed(std::uint64_t word, std::uint64_t portable_word) const {
    Fingerprint result = *this;
    result.hash_ = mix(hash_, word);
    result.portable_hash_ = mix(portable_hash_, portable_word);
    return result;
  }

  std::uint64_t hash_ = 0;
  std::uint64_t portable_hash_ = 0;
  bool has_table_ = false;
};

}  // namespace posenc
