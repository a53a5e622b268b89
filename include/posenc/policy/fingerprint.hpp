// Identifies a transform of keys, so that a cache can refuse keys encoded in another way.
//
//   return Fingerprint("MyEncoding").with(dim_).with(base_);
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace posenc {

class Fingerprint {
 public:
  explicit Fingerprint(std::string_view name) {
    for (const char letter : name) mix(static_cast<std::uint64_t>(letter));
  }

  /// Takes in any number or enumerator.
  template <class Number>
  [[nodiscard]] Fingerprint with(Number number) const {
    if constexpr (std::is_floating_point_v<Number>) {
      return with(std::bit_cast<std::uint64_t>(static_cast<double>(number)));
    } else {
      return Fingerprint(*this).mix(static_cast<std::uint64_t>(number));
    }
  }

  [[nodiscard]] Fingerprint with(Fingerprint other) const {
    return Fingerprint(*this).mix(other.hash_);
  }

  friend bool operator==(Fingerprint, Fingerprint) = default;

 private:
  Fingerprint& mix(std::uint64_t word) {
    constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    hash_ = (hash_ ^ word) * golden_ratio;
    hash_ = (hash_ ^ (hash_ >> 32)) * golden_ratio + 1;
    return *this;
  }

  std::uint64_t hash_ = 0;
};

}  // namespace posenc
