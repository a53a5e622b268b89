// One JSON object of settings, in which every key must have the right type, and be read.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "c/src/boundary.hpp"
#include "posenc/impl/hf/value.hpp"

namespace posenc::c {

using hf::detail::Json;

class Settings {
 public:
  Settings(const Json& object, const char* name) : object_(object), name_(name) {
    require(object.is_object(), name, " must be a JSON object");
  }

  bool has(const char* key) const { return object_.contains(key); }

  const Json& at(const char* key) {
    require(has(key), name_, " needs the key \"", key, '"');
    read_.insert(key);
    return object_[key];
  }

  template <class T>
  T get(const char* key) {
    T value{};
    convert(at(key), key, value);
    return value;
  }

  /// Leaves the default where the key is missing.
  template <class T>
  void update(const char* key, T& value) {
    if (has(key)) convert(at(key), key, value);
  }

  /// The number of the word that the key has. With `is_optional`, a missing key has the first.
  std::size_t choice(const char* key, std::initializer_list<const char*> words,
                     bool is_optional = false) {
    if (is_optional && !has(key)) return 0;
    const Json& value = at(key);
    std::string all;
    for (const char* const& word : words) {
      if (value == word) return static_cast<std::size_t>(&word - words.begin());
      all += (all.empty() ? "\"" : ", \"") + std::string(word) + '"';
    }
    detail::fail('"', key, "\" in ", name_, " must be one of ", all);
  }

  void require_all_read() const {
    for (const auto& item : object_.items()) {
      require(read_.contains(item.key()), name_, " has the key \"", item.key().substr(0, 100),
              "\", which its type does not take");
    }
  }

 private:
  void require_kind(bool is_right, const char* key, const char* kind) const {
    require(is_right, '"', key, "\" in ", name_, " must be ", kind);
  }

  void convert(const Json& value, const char* key, bool& to) const {
    require_kind(value.is_boolean(), key, "true or false");
    to = value.get<bool>();
  }

  void convert(const Json& value, const char* key, double& to) const {
    require_kind(value.is_number(), key, "a number");
    to = value.get<double>();
  }

  template <std::signed_integral T>
  void convert(const Json& value, const char* key, T& to) const {
    const double number = value.is_number() ? value.get<double>() : 0.5;
    require_kind(std::abs(number) <= 0x1p53 && detail::is_whole(number), key, "a whole number");
    to = static_cast<T>(number);
  }

  void convert(const Json& value, const char* key, std::vector<double>& to) const {
    require_kind(value.is_array(), key, "an array of numbers");
    for (const Json& item : value) convert(item, key, to.emplace_back());
  }

  template <class T>
  void convert(const Json& value, const char* key, std::optional<T>& to) const {
    convert(value, key, to.emplace());
  }

  const Json& object_;
  const char* name_;
  std::set<std::string> read_;
};

}  // namespace posenc::c
