// The kernel of ai.posenc's Attention: self-attention under one of posenc's encodings. Users'
// models hold these inputs and attributes, so any change to them is a new `version`.
//
//   Input      Type   Shape
//   q, k       float  [batch, tokens, heads * dim], as the projections leave them
//   v          float  [batch, tokens, heads * value_dim], which is also the output's
//   padding    bool   [batch, tokens], optional. False hides a key.
//   positions  int64  [batch, tokens], optional. By default they count from 0.
//   tables...  float  Up to 8 matrices, which posenc_encoding_create takes for the encoding
//
//   Attribute     Type    Meaning
//   version       int     1
//   encoding      string  The JSON settings that posenc_encoding_create takes
//   heads         int
//   scale         float   Multiplies the products. It is positive.
//   causal        int     1 hides the keys after a query's own, and 0 does not.
//   pads_queries  int     1 hides every key from a padded query, as DeBERTa does, and 0 does not.
//
// A query from which these hide every key gives the mean of all values, as a softmax does over
// scores that are all the lowest float.
//
// Every attribute is required, because ONNX Runtime cannot list a node's attributes: an optional
// one with a wrong name or type would pass unnoticed.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "onnx_runtime/errors.hpp"

namespace posenc::onnx_runtime {

namespace input {
// The tables are not variadic, as ONNX would then demand a place for every input before them.
enum : std::size_t { q, k, v, padding, positions, first_table, count = first_table + 8 };
}  // namespace input

using Encoding = std::unique_ptr<posenc_encoding, decltype(&posenc_encoding_free)>;

struct Shape {
  explicit Shape(Ort::ConstValue value) : sizes(value.GetTensorTypeAndShapeInfo().GetShape()) {}

  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    out << '[';
    for (std::size_t i = 0; i < shape.sizes.size(); ++i) out << (i ? ", " : "") << shape.sizes[i];
    return out << ']';
  }

  std::vector<std::int64_t> sizes;
};

struct Attributes {
  explicit Attributes(Ort::ConstKernelInfo node) {
    const auto version = read<std::int64_t>(node, "version", "an int");
    require(version == 1, "the node is of version ", version, ", but this library reads only 1");
    encoding = read<std::string>(node, "encoding", "a string");
    heads = read<std::int64_t>(node, "heads", "an int");
    require(heads > 0, "heads is ", heads, ", but must be positive");
    scale = read<float>(node, "scale", "a float");
    require(scale > 0 && std::isfinite(scale), "scale is ", scale,
            ", but must be positive and finite");
    causal = flag(node, "causal");
    pads_queries = flag(node, "pads_queries");
  }

  std::string encoding;
  std::int64_t heads;
  float scale;
  bool causal;
  bool pads_queries;

 private:
  template <class T>
  static T read(Ort::ConstKernelInfo node, const char* name, const char* type) {
    std::optional<T> value;
    const Ort::Status status(status_of([&] { value = node.GetAttribute<T>(name); }));
    require(status.IsOK(), "the node needs the attribute ", name, ", as ", type);
    return *value;
  }

  static bool flag(Ort::ConstKernelInfo node, const char* name) {
    const auto value = read<std::int64_t>(node, name, "an int");
    require(value == 0 || value == 1, name, " is ", value, ", but must be 0 or 1");
    return value == 1;
  }
};

/// Nothing in it changes after it is made, so a session's runs may share it.
class Attention {
 public:
  explicit Attention(Ort::ConstKernelInfo node) : attributes_(node) {
    std::vector<Ort::ConstValue> tables;
    for (std::size_t i = input::first_table; i < node.GetInputCount(); ++i) {
      if (node.GetInputName(i).empty()) continue;
      int is_constant = 0;
      tables.push_back(node.GetTensorConstantInput(i, &is_constant));
      if (!is_constant) return;
    }
    constant_encoding_ = encoding_of(tables);
  }

  OrtStatus* ComputeV2(OrtKernelContext* context) const noexcept {
    return status_of([&] { compute(Ort::KernelContext(context)); });
  }

 private:
  void compute(Ort::KernelContext context) const {
    const posenc_tensor q = projection(context, input::q, "q");
    const posenc_tensor k = projection(context, input::k, "k");
    const posenc_tensor v = projection(context, input::v, "v");
    const auto [batch, heads, tokens, value_dim] = v.shape;
    require(std::ranges::equal(q.shape, k.shape) && std::equal(q.shape, q.shape + 3, v.shape),
            "q is ", Shape(context.GetInput(input::q)), ", k ", Shape(context.GetInput(input::k)),
            " and v ", Shape(context.GetInput(input::v)), ", but only v's width may differ");
    const auto padding = for_each_token(context, input::padding, "padding", POSENC_INT8, v);
    const auto positions = for_each_token(context, input::positions, "positions", POSENC_INT64, v);
    const Encoding own_encoding = constant_encoding_ ? no_encoding() : encoding_of(tables(context));
    const posenc_encoding* encoding = (own_encoding ? own_encoding : constant_encoding_).get();

    auto* result =
        context.GetOutput(0, {batch, tokens, heads * value_dim}).GetTensorMutableData<float>();
    posenc_tensor out = v;
    out.data = result;

    posenc_options options = on_threads_of(context);
    options.causal = attributes_.causal;
    options.scale = attributes_.scale;
    options.padding = padding ? &*padding : nullptr;
    options.key_positions = positions ? &*positions : nullptr;
    require_ok(posenc_attention_scratch(&q, &k, &v, encoding, &options, &options.scratch_bytes));
    Ort::Allocator arena = allocator_of(context);
    Ort::MemoryAllocation scratch = arena.GetAllocation(options.scratch_bytes);
    options.scratch = scratch.get();
    require_ok(posenc_attention(&q, &k, &v, &out, encoding, &options));

    for (std::int64_t row = 0; padding && row < batch; ++row) {
      average_for_blind_queries(static_cast<const bool*>(padding->data) + row * tokens, tokens,
                                static_cast<const float*>(v.data) + row * v.strides[0],
                                heads * value_dim, result + row * v.strides[0]);
    }
  }

  posenc_tensor projection(Ort::KernelContext context, std::size_t index, const char* name) const {
    const Ort::ConstValue value = context.GetInput(index);
    const Shape shape(value);
    const std::int64_t heads = attributes_.heads;
    require(shape.sizes.size() == 3 && shape.sizes[2] > 0 && shape.sizes[2] % heads == 0, name,
            " is ", shape, ", but must be [batch, tokens, ", heads, " heads * dim]");
    return posenc_token_major(value.GetTensorRawData(), POSENC_FLOAT32, shape.sizes[0], heads,
                              shape.sizes[1], shape.sizes[2] / heads);
  }

  static std::optional<posenc_tensor> for_each_token(Ort::KernelContext context, std::size_t index,
                                                     const char* name, std::int32_t type,
                                                     const posenc_tensor& v) {
    if (index >= context.GetInputCount() || !context.GetInput(index)) return {};
    const Ort::ConstValue value = context.GetInput(index);
    const Shape shape(value);
    const std::int64_t batch = v.shape[0], tokens = v.shape[2];
    require(shape.sizes == std::vector{batch, tokens}, name, " is ", shape, ", but must be [",
            batch, ", ", tokens, "]");
    return posenc_matrix(value.GetTensorRawData(), type, batch, tokens);
  }

  static std::vector<Ort::ConstValue> tables(Ort::KernelContext context) {
    std::vector<Ort::ConstValue> found;
    for (std::size_t i = input::first_table; i < context.GetInputCount(); ++i)
      if (const Ort::ConstValue table = context.GetInput(i)) found.push_back(table);
    return found;
  }

  static Encoding no_encoding() { return {nullptr, posenc_encoding_free}; }

  Encoding encoding_of(const std::vector<Ort::ConstValue>& tables) const {
    std::vector<posenc_tensor> matrices;
    for (const Ort::ConstValue& table : tables) {
      const Shape shape(table);
      require(shape.sizes.size() == 2, "a table is ", shape, ", but must be a matrix");
      matrices.push_back(
          posenc_matrix(table.GetTensorRawData(), POSENC_FLOAT32, shape.sizes[0], shape.sizes[1]));
    }
    std::vector<const posenc_tensor*> list;
    for (const posenc_tensor& matrix : matrices) list.push_back(&matrix);
    posenc_encoding* made = nullptr;
    require_ok(
        posenc_encoding_create(attributes_.encoding.c_str(), list.data(), list.size(), &made));
    return {made, posenc_encoding_free};
  }

  /// ONNX Runtime does not tell the size of its pool, so there is a job for each core. The jobs
  /// take their tasks from one queue, and those that a smaller pool starts late find it empty.
  posenc_options on_threads_of(Ort::KernelContext& context) const {
    posenc_options options{};
    options.size = sizeof options;
    options.threads = cores_;
    options.pool = &context;
    options.run = [](void* pool, std::size_t count, posenc_job job, void* work) {
      static_cast<Ort::KernelContext*>(pool)->ParallelFor(job, count, /*num_batch=*/0, work);
    };
    return options;
  }

  Ort::Allocator allocator_of(Ort::KernelContext context) const {
    // Ort::Allocator has no constructor that takes over a pointer.
    struct Owned : Ort::Allocator {
      explicit Owned(OrtAllocator* given) : Ort::Allocator(nullptr) { p_ = given; }
    };
    return Owned(context.GetAllocator(*memory_));
  }

  /// Takes one row of the batch, whose tokens each have `width` values.
  void average_for_blind_queries(const bool* is_real, std::int64_t tokens, const float* values,
                                 std::int64_t width, float* out) const {
    const std::int64_t first_real = std::find(is_real, is_real + tokens, true) - is_real;
    std::vector<double> mean;
    for (std::int64_t query = 0; query < tokens; ++query) {
      const bool sees_a_key = first_real < (attributes_.causal ? query + 1 : tokens);
      if (attributes_.pads_queries ? is_real[query] : sees_a_key) continue;
      if (mean.empty()) mean = mean_of_rows(values, tokens, width);
      std::ranges::transform(mean, out + query * width,
                             [](double x) { return static_cast<float>(x); });
    }
  }

  static std::vector<double> mean_of_rows(const float* values, std::int64_t rows,
                                          std::int64_t width) {
    std::vector<double> mean(static_cast<std::size_t>(width));
    for (std::int64_t row = 0; row < rows; ++row)
      std::transform(mean.begin(), mean.end(), values + row * width, mean.begin(), std::plus());
    for (double& sum : mean) sum /= static_cast<double>(rows);
    return mean;
  }

  Attributes attributes_;
  Encoding constant_encoding_ = no_encoding();  // Null if the graph computes a table in each run.
  std::int64_t cores_ = std::max(std::thread::hardware_concurrency(), 1U);
  Ort::MemoryInfo memory_ = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
};

}  // namespace posenc::onnx_runtime
