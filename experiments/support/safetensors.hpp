// A strict reader of safetensors files: an 8-byte little-endian header length, a JSON header that
// gives each tensor's type, shape and byte range, then the tensors' bytes with no gap or overlap.
//
//   const support::Safetensors file("model.safetensors");
//   const auto weight = file.matrix<float>("lm_head.weight", vocabulary, width);
//
// Opening checks the whole header against the file's size; a tensor is read when it is asked for.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace support {

static_assert(std::endian::native == std::endian::little, "safetensors are little-endian");

class Safetensors {
 public:
  using Shape = std::vector<std::int64_t>;
  template <class T>
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

  static constexpr std::uint64_t max_header_bytes = 100'000'000;  // the format's own limit
  static constexpr int max_depth = 128;
  static constexpr std::int64_t max_elements = std::int64_t{1} << 48;

  // Throws std::runtime_error, naming the file and the fault, as every other member does.
  explicit Safetensors(const std::filesystem::path& path) : source_(path.string()) {
    if (!std::filesystem::is_regular_file(path)) fail("no such file");
    stream_ = std::make_unique<std::ifstream>(path, std::ios::binary);
    read_header();
  }

  // `source` stands for the stream in error messages.
  Safetensors(std::unique_ptr<std::istream> stream, std::string source)
      : source_(std::move(source)), stream_(std::move(stream)) {
    read_header();
  }

  [[nodiscard]] bool contains(const std::string& name) const { return tensors_.contains(name); }
  [[nodiscard]] const Shape& shape(const std::string& name) const { return find(name).shape; }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(tensors_.size());
    for (const auto& entry : tensors_) result.push_back(entry.first);
    return result;
  }

  [[nodiscard]] const std::string& metadata(const std::string& key) const {
    const auto entry = metadata_.find(key);
    if (entry == metadata_.end()) fail("has no metadata '", key, "'");
    return entry->second;
  }

  // The elements in row-major order. Floats convert to any floating T; I64 is read as integers.
  template <class T>
  [[nodiscard]] std::vector<T> values(const std::string& name) const {
    const std::string& type = find(name).type;
    if constexpr (std::is_integral_v<T>) {
      static_assert(std::is_same_v<T, std::int64_t>, "integers are read as std::int64_t");
      if (type == "I64") return read<std::int64_t, T>(name);
      fail("tensor '", name, "' holds ", type, ", not integers of 64 bits");
    } else {
      if (type == "F64") return read<double, T>(name);
      if (type == "F32") return read<float, T>(name);
      if (type == "F16") return read<Eigen::half, T>(name);
      if (type == "BF16") return read<Eigen::bfloat16, T>(name);
      fail("tensor '", name, "' holds ", type, ", not floating-point numbers of 16 bits or more");
    }
  }

  // The same, from a tensor that must have this shape.
  template <class T>
  [[nodiscard]] std::vector<T> values(const std::string& name, const Shape& expected) const {
    if (shape(name) != expected) {
      fail("tensor '", name, "' has shape ", Json(shape(name)), ", expected ", Json(expected));
    }
    return values<T>(name);
  }

  template <class T>
  [[nodiscard]] Matrix<T> matrix(const std::string& name, std::int64_t rows,
                                 std::int64_t columns) const {
    return Eigen::Map<const Matrix<T>>(values<T>(name, {rows, columns}).data(), rows, columns);
  }

  // A tensor with two axes, of whatever size.
  template <class T>
  [[nodiscard]] Matrix<T> matrix(const std::string& name) const {
    const Shape& found = shape(name);
    if (found.size() != 2) fail("tensor '", name, "' has shape ", Json(found), ", not a matrix's");
    return matrix<T>(name, found[0], found[1]);
  }

 private:
  using Json = nlohmann::json;

  struct Tensor {
    std::string type;
    Shape shape;
    std::uint64_t begin = 0;  // bytes from the header's end
    std::uint64_t end = 0;
  };

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    std::ostringstream message;
    ((message << source_ << ": ") << ... << parts);
    throw std::runtime_error(message.str());
  }

  [[nodiscard]] const Tensor& find(const std::string& name) const {
    const auto entry = tensors_.find(name);
    if (entry == tensors_.end()) fail("has no tensor '", name, "'");
    return entry->second;
  }

  void read_bytes(std::uint64_t offset, void* target, std::uint64_t count) const {
    stream_->seekg(static_cast<std::streamoff>(offset));
    stream_->read(static_cast<char*>(target), static_cast<std::streamsize>(count));
    if (!*stream_) fail("cannot read ", count, " bytes at offset ", offset);
  }

  template <class Stored, class T>
  [[nodiscard]] std::vector<T> read(const std::string& name) const {
    const Tensor& tensor = find(name);
    std::vector<Stored> stored((tensor.end - tensor.begin) / sizeof(Stored));
    read_bytes(data_start_ + tensor.begin, stored.data(), tensor.end - tensor.begin);
    return std::vector<T>(stored.begin(), stored.end());
  }

  void read_header() {
    if (!stream_->seekg(0, std::ios::end)) fail("cannot be opened");
    const auto file_bytes = static_cast<std::uint64_t>(stream_->tellg());
    std::uint64_t header_bytes = 0;
    if (file_bytes < sizeof header_bytes) fail("truncated: it has only ", file_bytes, " bytes");
    read_bytes(0, &header_bytes, sizeof header_bytes);
    if (header_bytes > max_header_bytes) {
      fail("not a safetensors file (a Git LFS pointer, perhaps): it announces a header of ",
           header_bytes, " bytes, and the limit is ", max_header_bytes);
    }
    data_start_ = sizeof header_bytes + header_bytes;
    if (data_start_ > file_bytes) {
      fail("truncated: the header ends at byte ", data_start_, ", the file at ", file_bytes);
    }

    std::string text(header_bytes, '\0');
    read_bytes(sizeof header_bytes, text.data(), header_bytes);
    parse_header(text);
    check_layout(file_bytes - data_start_);
  }

  void parse_header(const std::string& text) {
    // nlohmann/json would skip the mark, and would stop reading at a NUL.
    if (text.starts_with("\xEF\xBB\xBF")) fail("the header starts with a byte-order mark");
    if (const std::size_t nul = text.find('\0'); nul != std::string::npos) {
      fail("byte ", nul, " of the header is a NUL, but only spaces may pad it");
    }

    // Entries are taken as they end and then dropped, so that a large header never becomes a tree.
    using Event = Json::parse_event_t;
    std::string name;
    std::vector<std::set<std::string>> keys_of_open_objects;
    const auto take = [&](int depth, Event event, const Json& value) {
      if (depth == 0 && event != Event::object_start && event != Event::object_end) {
        fail("the header is not a valid JSON object");
      }
      if (depth >= max_depth) fail("'", name, "' is nested more than ", max_depth, " deep");
      if (event == Event::object_start) keys_of_open_objects.emplace_back();
      if (event == Event::object_end) keys_of_open_objects.pop_back();
      if (event == Event::key) {
        if (!keys_of_open_objects.back().insert(value.get<std::string>()).second) {
          fail("the header has the key ", value, " twice");
        }
        if (depth == 1) value.get_to(name);
        return true;
      }
      if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
      if (name == "__metadata__") {
        parse_metadata(value);
      } else {
        tensors_[name] = parse_tensor(name, value);
      }
      return false;
    };
    try {
      [[maybe_unused]] const Json emptied = Json::parse(text, take);
    } catch (const Json::exception& error) {
      fail("the header is not a valid JSON object: ", std::string(error.what()).substr(0, 200));
    }
  }

  void parse_metadata(const Json& entry) {
    if (entry.is_null()) return;
    if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(),
                                           [](const Json& value) { return value.is_string(); })) {
      fail("__metadata__ must map names to strings");
    }
    entry.get_to(metadata_);
  }

  [[nodiscard]] Shape parse_sizes(const std::string& name, const Json& entry,
                                  const char* key) const {
    const auto is_size = [](const Json& value) {
      return value.is_number_unsigned() && value.get<std::uint64_t>() <= max_elements;
    };
    const auto list = entry.find(key);
    if (list == entry.end() || !list->is_array() ||
        !std::all_of(list->begin(), list->end(), is_size)) {
      fail("tensor '", name, "' needs '", key, "', a list of integers from 0 to ", max_elements);
    }
    return list->get<Shape>();
  }

  [[nodiscard]] std::int64_t element_bits(const std::string& name, const std::string& type) const {
    static const std::map<std::string, std::int64_t> bits = {
        {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
        {"I8", 8},          {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
        {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},    {"BF16", 16},
        {"I32", 32},        {"U32", 32},    {"F32", 32},    {"C64", 64},    {"F64", 64},
        {"I64", 64},        {"U64", 64}};
    if (!bits.contains(type)) fail("tensor '", name, "' has the unknown type '", type, "'");
    return bits.at(type);
  }

  [[nodiscard]] Tensor parse_tensor(const std::string& name, const Json& entry) const {
    if (!entry.contains("dtype") || !entry["dtype"].is_string()) {
      fail("tensor '", name, "' needs 'dtype', a string");
    }
    const auto type = entry["dtype"].get<std::string>();

    const Shape shape = parse_sizes(name, entry, "shape");
    std::int64_t elements = 1;
    for (const std::int64_t extent : shape) {
      if (extent > 0 && elements > max_elements / extent) fail("tensor '", name, "' is too large");
      elements *= extent;
    }
    const std::int64_t bits = elements * element_bits(name, type);
    if (bits % 8 != 0) fail("tensor '", name, "' takes ", bits, " bits, which are not whole bytes");
    const Shape range = parse_sizes(name, entry, "data_offsets");
    if (range.size() != 2 || range[1] - range[0] != bits / 8) {
      fail("tensor '", name, "' of type ", type, " and shape ", Json(shape), " takes ", bits / 8,
           " bytes, but its data_offsets are ", Json(range));
    }
    return {type, shape, static_cast<std::uint64_t>(range[0]),
            static_cast<std::uint64_t>(range[1])};
  }

  void check_layout(std::uint64_t data_bytes) const {
    std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string>> ranges;
    ranges.reserve(tensors_.size());
    for (const auto& [name, tensor] : tensors_) ranges.emplace_back(tensor.begin, tensor.end, name);
    std::sort(ranges.begin(), ranges.end());

    std::uint64_t used = 0;
    for (const auto& [begin, end, name] : ranges) {
      if (begin < used) fail("tensor '", name, "' overlaps the one before it");
      if (begin > used) fail("a gap of ", begin - used, " bytes lies before tensor '", name, "'");
      used = end;
    }
    if (used > data_bytes) {
      fail("truncated: its tensors take ", used, " bytes, but only ", data_bytes, " are there");
    }
    if (used < data_bytes) fail(data_bytes - used, " bytes at the end belong to no tensor");
  }

  std::string source_;
  std::unique_ptr<std::istream> stream_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace support
