// The safetensors reader, on files spelt out byte by byte.
#include "experiments/support/safetensors.hpp"

#include <gtest/gtest.h>

#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

namespace safetensors_test {

using support::Safetensors;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string file_of(const std::string& header, const std::string& data) {
  return bytes_of<std::uint64_t>({header.size()}) + header + data;
}

Safetensors open(const std::string& bytes) {
  return {std::make_unique<std::istringstream>(bytes), "weights"};
}

template <class Action>
testing::AssertionResult refuses(const Action& action, const std::string& words) {
  try {
    static_cast<void>(action());
  } catch (const std::runtime_error& error) {
    if (std::string(error.what()).find(words) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "'" << error.what() << "' lacks '" << words << "'";
  }
  return testing::AssertionFailure() << "accepted; expected '" << words << "'";
}

std::string every_type() {
  return file_of(
      R"({"__metadata__": {"format": "pt"},
          "brain":  {"dtype": "BF16", "shape": [2],    "data_offsets": [36, 40]},
          "double": {"dtype": "F64",  "shape": [],     "data_offsets": [24, 32]},
          "empty":  {"dtype": "F32",  "shape": [0, 3], "data_offsets": [24, 24]},
          "float":  {"dtype": "F32",  "shape": [2, 3], "data_offsets": [0, 24]},
          "half":   {"dtype": "F16",  "shape": [2],    "data_offsets": [32, 36]},
          "ids":    {"dtype": "I64",  "shape": [2],    "data_offsets": [40, 56]}}  )",
      bytes_of<float>({1, 2, 3, 4, 5, 6}) + bytes_of<double>({0.1}) +
          bytes_of<std::uint16_t>({0x3e00, 0x8001, 0x3fc0, 0xc2f7}) +
          bytes_of<std::int64_t>({-1, (std::int64_t{1} << 60) + 1}));
}

TEST(Safetensors, ReadsEveryType) {
  const Safetensors file = open(every_type());
  EXPECT_EQ(file.names().size(), 6U);
  EXPECT_EQ(file.metadata("format"), "pt");
  EXPECT_EQ(file.matrix<double>("float"), (Eigen::MatrixXd{{1, 2, 3}, {4, 5, 6}}));
  EXPECT_EQ(file.values<double>("double"), std::vector{0.1});
  EXPECT_EQ(file.values<float>("half"), (std::vector{1.5F, -0x1p-24F}));
  EXPECT_EQ(file.values<float>("brain"), (std::vector{1.5F, -123.5F}));
  EXPECT_EQ(file.values<std::int64_t>("ids")[1], (std::int64_t{1} << 60) + 1);
  EXPECT_EQ(file.matrix<float>("empty").cols(), 3);
}

TEST(Safetensors, RefusesAWrongRequest) {
  const Safetensors file = open(every_type());
  EXPECT_FALSE(file.contains("bias"));
  EXPECT_TRUE(refuses([&] { return file.shape("bias"); }, "weights: has no tensor 'bias'"));
  EXPECT_TRUE(refuses([&] { return file.metadata("seed"); }, "no metadata 'seed'"));
  EXPECT_TRUE(refuses([&] { return file.matrix<float>("float", 3, 2); }, "[2,3], expected [3,2]"));
  EXPECT_TRUE(refuses([&] { return file.matrix<float>("half"); }, "not a matrix"));
  EXPECT_TRUE(refuses([&] { return file.values<float>("ids"); }, "holds I64"));
  EXPECT_TRUE(refuses([&] { return file.values<std::int64_t>("half"); }, "holds F16"));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string whole = every_type();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refuses([&] { return open(whole.substr(0, size)); }, "weights: truncated")) << size;
  }
}

TEST(Safetensors, RefusesAnInconsistentHeader) {
  const auto tensor = [](const std::string& type, const std::string& shape,
                         const std::string& offsets) {
    return R"({"dtype": )" + type + R"(, "shape": )" + shape + R"(, "data_offsets": )" + offsets +
           "}";
  };
  const std::string f32 = R"("F32")";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {tensor(f32, "[3]", "[0, 8]"), "takes 12 bytes"},
      {tensor(f32, "[2]", "[8, 0]"), "takes 8 bytes"},
      {tensor(f32, "[2]", "[0]"), "takes 8 bytes"},
      {tensor(f32, "[1]", "[0, 4]"), "4 bytes at the end"},
      {tensor(f32, "[1]", "[4, 8]"), "a gap of 4 bytes"},
      {tensor(f32, "[2]", "[0, 8]") + R"(, "b": )" + tensor(f32, "[1]", "[4, 8]"), "'b' overlaps"},
      {tensor(f32, "[-2]", "[0, 8]"), "needs 'shape'"},
      {tensor(f32, "[2.0]", "[0, 8]"), "needs 'shape'"},
      {tensor(f32, "2", "[0, 8]"), "needs 'shape'"},
      {tensor(f32, "[4294967296, 4294967296]", "[0, 0]"), "too large"},
      {tensor(f32, "[2]", "[18446744073709551608, 0]"), "needs 'data_offsets'"},
      {tensor(R"("F8_E4M3")", "[8]", "[8, 0]"), "takes 8 bytes"},
      {tensor(R"("F4")", "[15]", "[0, 8]"), "60 bits, which are not whole bytes"},
      {tensor(R"("f32")", "[2]", "[0, 8]"), "unknown type 'f32'"},
      {tensor(f32, "[2]", "[0, 8]") + R"(, "a": )" + tensor(R"("I64")", "[]", "[0, 8]"),
       R"(key "a" twice)"},
      {tensor(f32, R"([1], "shape": [2])", "[0, 8]"), R"(key "shape" twice)"},
      {tensor(f32, "[1e999]", "[0, 8]"), "number overflow"},
      {"[]", "needs 'dtype'"},
      {"null", "needs 'dtype'"},
      {tensor("32", "[2]", "[0, 8]"), "needs 'dtype'"},
      {std::string(10000, '[') + std::string(10000, ']'), "'a' is nested more than 128 deep"},
      {tensor(f32, "[2]", "[0, 8]") + R"(, "__metadata__": {"seed": 1})", "names to strings"},
      {"", "not a valid JSON object"},
  };
  for (const auto& entry : cases) {
    const std::string bytes = file_of(R"({"a": )" + entry.first + "}", std::string(8, '\0'));
    EXPECT_TRUE(refuses([&] { return open(bytes); }, entry.second));
  }
}

TEST(Safetensors, ATypeThatIsNotReadMustStillHaveItsSize) {
  // How many elements of each type fill 24 bytes.
  const std::vector<std::pair<std::string, int>> types = {{"F4", 48}, {"F6_E2M3", 32}, {"BOOL", 24},
                                                          {"U8", 24}, {"F8_E4M3", 24}, {"I16", 12},
                                                          {"I32", 6}, {"C64", 3}};
  for (const auto& entry : types) {
    const std::string& type = entry.first;
    const auto with = [&](int count) {
      return open(file_of(R"({"odd": {"dtype": ")" + type + R"(", "shape": [)" +
                              std::to_string(count) +
                              R"(], "data_offsets": [0, 24]},
          "one": {"dtype": "F32", "shape": [1], "data_offsets": [24, 28]}})",
                          std::string(24, 'x') + bytes_of<float>({1})));
    };
    const Safetensors file = with(entry.second);
    EXPECT_EQ(file.values<float>("one"), std::vector<float>{1});
    EXPECT_TRUE(refuses([&] { return file.values<float>("odd"); }, "'odd' holds " + type));
    EXPECT_TRUE(refuses([&] { return file.values<std::int64_t>("odd"); }, "'odd' holds " + type));
    EXPECT_TRUE(refuses([&] { return with(2 * entry.second); }, "takes 48 bytes"));
  }
}

TEST(Safetensors, TheHeaderIsOneObjectAndWhiteSpace) {
  const std::string object = R"({"a": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]}})";
  const auto with = [](const std::string& header) {
    return open(file_of(header, bytes_of<float>({7})));
  };
  EXPECT_EQ(with(" " + object + "\r\n\t ").values<float>("a"), std::vector<float>{7});
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\xEF\xBB\xBF" + object, "byte-order mark"},
      {object + '\0', "byte 60 of the header is a NUL"},
      {object + '\0' + "junk", "is a NUL"},
      {object + "junk", "not a valid JSON object"},
      {object + object, "not a valid JSON object"},
      {"[" + object + "]", "not a valid JSON object"},
      {"null", "not a valid JSON object"},
      {"", "not a valid JSON object"},
      {"{\"\xE9" + object.substr(2), "UTF-8"},
  };
  for (const auto& entry : cases)
    EXPECT_TRUE(refuses([&] { return with(entry.first); }, entry.second));
}

TEST(Safetensors, AHeaderMayHaveAHundredMillionBytes) {
  const std::string note(std::size_t{17} << 20, 'x');
  const Safetensors file = open(file_of(R"({"__metadata__": {"note": ")" + note + "\"}}", ""));
  EXPECT_EQ(file.metadata("note").size(), note.size());
  const auto announcing = [](std::uint64_t size) { return open(bytes_of(std::vector{size})); };
  EXPECT_TRUE(refuses([&] { return announcing(100'000'000); }, "truncated"));
  EXPECT_TRUE(refuses([&] { return announcing(100'000'001); }, "the limit is 100000000"));
}

TEST(Safetensors, RefusesOtherFiles) {
  EXPECT_TRUE(refuses([] { return open("version 1\noid sha256:0a1b\n"); }, "not a safetensors"));
  EXPECT_TRUE(refuses([] { return Safetensors("absent.bin"); }, "absent.bin: no such file"));
  EXPECT_TRUE(refuses([] { return Safetensors(POSENC_FIXTURES); }, "no such file"));
}

}  // namespace safetensors_test
