// A place in a JSON file. It may be absent; reading it as the wrong type or finding it out of range
// is an Error that names the file and the key.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "posenc/core/error.hpp"

namespace posenc::hf::detail {

using Json = nlohmann::json;
using posenc::detail::fail;

inline constexpr std::size_t max_file_bytes = std::size_t{16} << 20;
inline constexpr int max_nesting = 64;

/// Makes text from a file short and safe to print.
inline std::string excerpt(std::string_view text, std::size_t limit) {
  std::string shown(text.substr(0, limit));
  for (char& letter : shown) {
    if (letter < ' ' || letter > '~') letter = '?';
  }
  return text.size() > limit ? shown + "..." : shown;
}

/// Checks the nesting, and quotes the Infinity and NaN that Python writes but JSON lacks.
inline std::string as_strict_json(std::string_view text, const std::string& file) {
  std::string strict;
  std::size_t copied = 0;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    // The parser would take it for the end of the file.
    require(letter != '\0', file, ": holds a zero byte; it must be JSON in UTF-8");
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++i;
    } else if (letter == '{' || letter == '[') {
      require(++depth <= max_nesting, file, ": is nested more than ", max_nesting, " levels deep");
    } else if (letter == '}' || letter == ']') {
      --depth;
    } else if (letter == '-' || letter == 'I' || letter == 'N') {
      for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
        if (!text.substr(i).starts_with(word)) continue;
        strict.append(text.substr(copied, i - copied)).append("\"").append(word).append("\"");
        copied = i + word.size();
        i = copied - 1;
        break;
      }
    }
  }
  return strict.append(text.substr(copied));
}

inline Json parse_json(std::string_view text, const std::string& file) {
  require(text.size() <= max_file_bytes, file, ": is over 16 MB, which no config is");
  const std::string strict = as_strict_json(text, file);
  text = strict;
#ifdef __cpp_exceptions
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();  // It opens with an error code in brackets.
    fail(file, ": is not valid JSON:", excerpt(reason.substr(reason.find(']') + 1), 200));
  }
#else
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  require(!json.is_discarded(), file, ": is not valid JSON");
  return json;
#endif
}

/// The text for the messages of one reading. It is kept here so that a Value owns nothing, which
/// makes the hundreds of them much quicker to compile.
struct Names {
  std::string file;
  std::set<std::string> keys = {};
};

class Value {
 public:
  /// `key` is empty for the whole of a file. The other arguments are borrowed.
  EIGEN_DONT_INLINE Value(const Json* json, Names& names, const std::string& key)
      : json_(json && !json->is_null() ? json : nullptr),
        null_(json && json->is_null()),
        names_(&names),
        key_(&*names.keys.insert(key).first) {}

  /// Whether there is a value: one in the file that is not null, or a default.
  explicit operator bool() const { return json_ != nullptr; }

  /// Whether the file says null, which switches some settings off.
  bool is_null() const { return null_; }

  /// Whether the value is the family's, since the file has none.
  bool is_default() const { return defaulted_; }

  const std::string& key() const { return *key_; }

  const Json& json() const {
    check(json_ != nullptr, null_ ? "is null, but needs a value" : "is missing");
    return *json_;
  }

  EIGEN_DONT_INLINE Value operator[](std::string_view name) const {
    const std::string key = (key_->empty() ? "" : *key_ + ".") + excerpt(name, 60);
    if (!json_) return {nullptr, *names_, key};
    expect(json_->is_object(), "an object");
    const auto found = json_->find(std::string(name));
    return {found == json_->end() ? nullptr : &*found, *names_, key};
  }

  /// The keys of an object.
  std::vector<std::string> names() const {
    std::vector<std::string> all;
    if (!json_ || !json_->is_object()) return all;
    for (auto member = json_->begin(); member != json_->end(); ++member)
      all.push_back(member.key());
    return all;
  }

  /// This key, as if the file lacked it.
  Value ignored() const { return {nullptr, *names_, *key_}; }

  Value or_else(const Value& other) const { return *this || !other ? *this : other; }

  Value with_default(const Json& fallback) const {
    Value value = *this;
    value.defaulted_ = !json_ && !fallback.is_null();
    if (value.defaulted_) value.json_ = &fallback;
    return value;
  }

  double number(double min, double max) const {
    const double value = json().is_number() ? json_->get<double>() : std::nan("");
    expect(value >= min && value <= max, "a number from ", min, " to ", max);
    return value;
  }

  /// 4096, 4096.0 and 4.096e3 are all the same.
  Position integer(Position min, Position max) const {
    const double value = json().is_number() ? json_->get<double>() : std::nan("");
    expect(value >= static_cast<double>(min) && value <= static_cast<double>(max) &&
               value == std::floor(value),
           "a whole number from ", min, " to ", max);
    return static_cast<Position>(value);
  }

  /// Null is false, as in Python.
  bool flag(bool if_absent = false) const {
    if (null_ || !json_) return !null_ && if_absent;
    expect(json_->is_boolean(), "true or false");
    return json_->get<bool>();
  }

  const std::string& text() const {
    expect(json().is_string(), "a string");
    return json_->get_ref<const std::string&>();
  }

  /// One of a list of `count`.
  Value item(Index index, Index count, const char* one_for_each, bool may_have_more = false) const {
    expect(json().is_array(), "a list");
    check(may_have_more ? std::ssize(*json_) >= count : std::ssize(*json_) == count, "has ",
          json_->size(), " entries, but needs ", count, ", one for each ", one_for_each);
    return {&(*json_)[static_cast<std::size_t>(index)], *names_,
            *key_ + "[" + std::to_string(index) + "]"};
  }

  std::vector<Value> list(Index count, const char* one_for_each) const {
    std::vector<Value> items;
    for (Index index = 0; index < count; ++index) items.push_back(item(index, count, one_for_each));
    return items;
  }

  /// A list of any length up to `most`.
  std::vector<Value> items(Index most) const {
    expect(json().is_array() && std::ssize(*json_) <= most, "a list of at most ", most);
    return list(std::ssize(*json_), "entry");
  }

  /// Throws "<file>: <key> <parts>".
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(names_->file.c_str(), ": ", key_->empty() ? "the config" : key_->c_str(), " ", parts...);
  }

  template <class... Parts>
  void check(bool condition, const Parts&... parts) const {
    if (!condition) refuse(parts...);
  }

  /// Unless the condition holds, throws "<file>: <key> is <value>, but must be <parts>".
  template <class... Parts>
  void expect(bool condition, const Parts&... parts) const {
    if (!condition) refuse("is ", Shown{this}, ", but must be ", parts...);
  }

  std::string shown() const {
    if (null_ || !json_) return null_ ? "null" : "missing";
    if (json_->is_structured()) return json_->is_array() ? "a list" : "an object";
    return excerpt(json_->dump(), 60) + (defaulted_ ? " by default" : "");
  }

 private:
  struct Shown {
    friend std::ostream& operator<<(std::ostream& out, const Shown& self) {
      return out << self.value->shown();
    }
    const Value* value;
  };

  const Json* json_;
  bool null_;
  bool defaulted_ = false;
  Names* names_;
  const std::string* key_;
};

}  // namespace posenc::hf::detail
