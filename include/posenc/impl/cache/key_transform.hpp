// How a cache's keys are stored: raw, or after one transform.
#pragma once

#include <cstdint>
#include <optional>

#include "posenc/policy/fingerprint.hpp"

namespace posenc::detail {

class KeyTransform {
 public:
  KeyTransform() = default;

  explicit KeyTransform(const std::optional<Fingerprint>& fingerprint) : exact_(fingerprint) {
    if (fingerprint) portable_ = portable_hash_of(*fingerprint);
  }

  /// Keys from a file, which may have been encoded on another platform.
  static KeyTransform saved(std::optional<std::uint64_t> portable_hash) {
    KeyTransform transform;
    transform.portable_ = portable_hash;
    return transform;
  }

  bool encodes() const { return portable_.has_value(); }
  const std::optional<std::uint64_t>& portable_hash() const { return portable_; }

  /// Raw keys suit any encoding.
  bool suits(const std::optional<Fingerprint>& other) const {
    if (!portable_) return true;
    return other && (exact_ ? exact_ == other : portable_ == portable_hash_of(*other));
  }

 private:
  std::optional<Fingerprint> exact_;
  std::optional<std::uint64_t> portable_;
};

}  // namespace posenc::detail
