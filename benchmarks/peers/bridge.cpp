// posenc behind a C interface, so that Python can time it in one process with its peers.
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "benchmarks/common/timing.hpp"
#include "posenc/posenc.hpp"

namespace {

namespace pe = posenc;
using bench::Call;
using pe::Index;

/// Mirrors Request in with_posenc.py. Tables are row-major.
struct Request {
  const char* task;
  const char* encoding;
  Index batch, heads, kv_heads, queries, keys, dim, table_rows, half, causal;
  float *q, *k, *v, *out, *d_out, *d_q, *d_k, *d_v;
  float* tables[3];
  float* d_tables[2];

  pe::View<float> view(float* data, pe::Shape shape) const {
    const bool like_projections = std::string_view(task) == "layer";
    return like_projections ? pe::token_major(data, shape) : pe::head_major(data, shape);
  }
  pe::View<float> like_q(float* data) const { return view(data, {batch, heads, queries, dim}); }
  pe::View<float> like_k(float* data) const { return view(data, {batch, kv_heads, keys, dim}); }
  Eigen::Map<pe::RowMatrix<float>> table(float* data) const {
    return {data, table_rows, std::string_view(encoding) == "t5" ? heads : dim};
  }
};

pe::AttentionOptions options_of(const Request& r) {
  pe::AttentionOptions options;
  if (r.causal) options.mask = pe::Mask::causal();
  options.executor = pe::Executor::serial();
  return options;
}

template <class Encoding>
Call prefill(const Request& r, const Encoding& encoding) {
  return [r, encoding] {
    pe::attention(r.like_q(r.q), r.like_k(r.k), r.like_k(r.v), r.like_q(r.out), encoding,
                  options_of(r));
  };
}

/// Like ONNX Runtime's step, this one writes the newest tokens into the cache.
template <class T>
Call decode(const Request& r) {
  const pe::View<float> k = r.like_k(r.k), v = r.like_k(r.v);
  auto cache = std::make_shared<pe::KvCache<T>>(k.shape());
  cache->append(k, v, pe::NoEncoding{});
  return [r, k, v, cache] {
    const Index first = r.keys - r.queries;
    cache->truncate(first);
    cache->append(k.tokens(first, r.queries), v.tokens(first, r.queries), pe::NoEncoding{});
    pe::attention(r.like_q(r.q), *cache, r.like_q(r.out), pe::NoEncoding{}, options_of(r));
  };
}

template <class Encoding>
Call train(const Request& r, const Encoding& encoding) {
  return [r, encoding] {
    const pe::View<float> q = r.like_q(r.q), k = r.like_k(r.k), v = r.like_k(r.v);
    std::vector<float> log_sum_exp(static_cast<std::size_t>(r.heads * r.queries));
    pe::AttentionOptions options = options_of(r);
    options.log_sum_exp = log_sum_exp;
    pe::attention(q, k, v, r.like_q(r.out), encoding, options);

    pe::TableGradients<float> d_tables(encoding);
    const pe::Gradients<float> gradients{
        .q = r.like_q(r.d_q), .k = r.like_k(r.d_k), .v = r.like_k(r.d_v), .tables = &d_tables};
    pe::attention_backward(q, k, v, r.like_q(r.out), r.like_q(r.d_out), gradients, encoding,
                           options);
    for (int i = 0; i < 2 && r.d_tables[i] != nullptr; ++i) r.table(r.d_tables[i]) = d_tables[i];
  };
}

template <class Encoding>
Call encoder(const Request& r, const Encoding& encoding, std::vector<pe::Position> ids = {},
             std::optional<double> scale = {}) {
  return [=] {
    pe::AttentionOptions options = options_of(r);
    options.scale = scale;
    if (!ids.empty()) options.key_positions = pe::Positions::ids(ids, {.axes = 2});
    pe::attention(r.like_q(r.q), r.like_k(r.k), r.like_k(r.v), r.like_q(r.out), encoding, options);
  };
}

/// The layers that with_transformers.py runs.
Call model_layer(const Request& r, std::string_view name) {
  const auto table = [&](int i, Index rows, Index columns) {
    return pe::RowMatrix<float>::Map(r.tables[i], rows, columns);
  };
  const Index rows = r.table_rows, width = r.heads * r.dim;
  if (name == "deberta") {
    const pe::Deberta<float> deberta(r.heads, table(0, rows, width), table(1, rows, width));
    return encoder(r, deberta, {}, deberta.scale());
  }
  if (name == "conformer") {
    return encoder(r, pe::TransformerXl<float>(table(0, rows, width), table(1, r.heads, r.dim),
                                               table(2, r.heads, r.dim)));
  }
  const Index side = std::lround(std::sqrt(r.keys));
  const pe::PatchGrid grid{side, side};
  if (name == "swin")
    return encoder(r, pe::GridBias<float>(grid, table(0, rows, r.heads)), pe::grid_ids(grid));
  return encoder(r, pe::GridVectors<float>(grid, table(0, rows, r.dim), table(1, rows, r.dim)),
                 pe::grid_ids(grid));
}

Call prepare(const Request& r) {
  const std::string_view task = r.task, name = r.encoding;
  const auto either_pass = [&](const auto& encoding) {
    return task == "train" ? train(r, encoding) : prefill(r, encoding);
  };
  if (task == "decode") return r.half ? decode<Eigen::half>(r) : decode<float>(r);
  if (task == "layer") return model_layer(r, name);
  if (name == "none") return either_pass(pe::NoEncoding{});
  if (name == "alibi") return prefill(r, pe::Alibi<float>(r.heads));
  if (name == "t5") {
    return either_pass(pe::T5Bias<float>(r.table(r.tables[0]), pe::T5Direction::causal));
  }
  if (name == "shaw") {
    return either_pass(
        pe::Shaw<float>(r.table_rows - 1, 0, r.table(r.tables[0]), r.table(r.tables[1])));
  }
  const pe::Rope<float> rope(r.dim,
                             name == "rope_halves" ? pe::Pairing::halves : pe::Pairing::adjacent);
  if (task == "prefill") return prefill(r, rope);
  return [r, rope] {
    pe::encode_queries(r.like_q(r.out), rope, {}, {.executor = pe::Executor::serial()});
  };
}

}  // namespace

// An exception ends the process with its message, which is all that a benchmark could do with it.
extern "C" {
Call* bridge_prepare(const Request* request) noexcept { return new Call(prepare(*request)); }
void bridge_run(const Call* call) noexcept { (*call)(); }
void bridge_release(const Call* call) noexcept { delete call; }
const char* bridge_instruction_set() noexcept {
  static const std::string name(pe::active_instruction_set());
  return name.c_str();
}
}
