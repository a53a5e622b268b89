// The ratios that need no other library. Unless a row says otherwise: float, causal, 8 heads
// of width 128, 2048 tokens, one thread.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "benchmarks/common/encodings.hpp"
#include "benchmarks/ratios/decoding.hpp"
#include "benchmarks/ratios/limits.hpp"
#include "benchmarks/ratios/serving.hpp"
#include "benchmarks/ratios/training.hpp"

namespace bench {
namespace {

Row cost(const std::string& encoding, Index tokens = 2048) {
  const std::string length = tokens == 2048 ? "" : "/" + std::to_string(tokens);
  return {"cost/" + encoding + length, "time / no encoding's", [=](const Run& run) {
            Prefill work(run.shape(8, tokens));
            return run.time_ratio(bind(encoding, work).attention, bind("none", work).attention);
          }};
}

/// The same with no mask, at a model's own shape.
Row encoder_cost(const std::string& encoding, pe::Shape shape) {
  const auto measure = [=](const Run& run) {
    const bool is_windows = shape.batch > 1;
    Prefill work({shape.batch / (is_windows ? run.shrink : 1), shape.heads,
                  shape.tokens / (is_windows ? 1 : run.shrink), shape.dim});
    work.options.mask = pe::Mask::none();
    return run.time_ratio(bind(encoding, work).attention, bind("none", work).attention);
  };
  return {"unmasked/" + encoding + "/" + name_of(shape), "time / no encoding's", measure};
}

Measurement weights_over_attention(const Run& run) {
  Prefill work(run.shape(8, 2048, 64));
  work.options.mask = {};
  Tensor<float> weights({1, 8, work.shape.tokens, work.shape.tokens}, 5);
  return run.time_ratio(
      [&] {
        pe::attention_weights(work.q.view(), work.k.view(), weights.view(), pe::NoEncoding{},
                              work.options);
      },
      bind("none", work).attention);
}

Row token_major(pe::Shape shape, const pe::Mask& mask) {
  const auto measure = [=](const Run& run) {
    Prefill work({shape.batch, shape.heads, shape.tokens / run.shrink, shape.dim});
    pe::Workspace workspace;
    work.options.mask = mask;
    work.options.workspace = &workspace;
    const auto call = [&](auto view_of) {
      return [&work, view_of] {
        pe::attention((work.q.*view_of)(), (work.k.*view_of)(), (work.v.*view_of)(),
                      (work.out.*view_of)(), pe::NoEncoding{}, work.options);
      };
    };
    return run.time_ratio(call(&Tensor<float>::token_major_view), call(&Tensor<float>::view));
  };
  return {"token_major/" + name_of(shape), "time / head-major's", measure};
}

Measurement alibi_growth(const Run& run) {
  Prefill longer(run.shape(8, 65536, 64));
  Prefill shorter(run.shape(8, 16384, 64));
  return run.time_ratio(bind("alibi", longer).attention, bind("alibi", shorter).attention);
}

Row rope_alone(const std::string& name, pe::Pairing pairing) {
  return {"rope_alone/" + name, "time in place / memcpy's", [=](const Run& run) {
            const pe::Shape shape = run.shape(32, 4096);
            // Three buffers, so that neither call finds its data cached by the other.
            Tensor<float> x(shape, 1), from(shape, 2), to(shape, 3);
            const pe::Rope<float> encoding(shape.dim, pairing);
            return run.time_ratio(
                [&] {
                  pe::encode_queries(x.view(), encoding, {}, {.executor = pe::Executor::serial()});
                },
                [&] {
                  std::memcpy(to.view().data(), from.view().data(), from.bytes());
                  benchmark::DoNotOptimize(to.view().data());
                });
          }};
}

Measurement float_over_bfloat16(const Run& run) {
  Prefill<float> wide(run.shape(8, 2048));
  Prefill<Eigen::bfloat16> narrow(wide.shape);
  return run.time_ratio(bind("none", wide).attention,
                        narrow.attention(pe::NoEncoding{}, narrow.options));
}

Row int16_gain(Index tokens) {
  return {"prefill/int16/" + std::to_string(tokens), "speed / float's", [=](const Run& run) {
            Prefill work(run.shape(8, tokens));
            const Call in_floats = work.attention(pe::NoEncoding{}, work.options);
            work.options.products = pe::Products::int16();
            return run.time_ratio(in_floats, work.attention(pe::NoEncoding{}, work.options));
          }};
}

Measurement largest_extra_memory(const Run& run) {
  Prefill work(run.shape(8, 8192));
  std::size_t most = 0;
  for (const NamedEncoding& encoding : all_encodings()) {
    most = std::max(most, encoding.bind(work).extra_bytes);
  }
  const double extra = static_cast<double>(most) / (1 << 20);
  const double keys = static_cast<double>(work.k.bytes()) / (1 << 20);
  return {{extra / keys}, extra, keys, "MiB"};
}

#ifdef _OPENMP
Row two_threads(const std::string& name, Index heads) {
  return {"threads/" + name, "speed on two / on one", [=](const Run& run) {
            Prefill work(run.shape(heads, 2048));
            const Call one = work.attention(pe::NoEncoding{}, work.options);
            omp_set_num_threads(2);
            work.options.executor = pe::Executor();
            return run.time_ratio(one, work.attention(pe::NoEncoding{}, work.options));
          }};
}

Measurement one_kv_head_on_two_threads(const Run& run) {
  Decoding<Eigen::half> one({8, 1}, 2048 / run.shrink), two({8, 1}, 2048 / run.shrink);
  omp_set_num_threads(2);
  two.options.executor = pe::Executor();
  // A thread that has gone to sleep would take longer to wake than a step takes.
  const auto steps = [](const Call& step) {
    return [step] {
      for (int i = 0; i < 100; ++i) step();
    };
  };
  return run.time_ratio(steps(one.step()), steps(two.step()));
}

// What the machine allows: two virtual cores may share one real core.
Measurement peak_on_two_threads(const Run& run) {
  omp_set_num_threads(2);
  const auto two_bursts = [](const pe::Executor& executor) {
    return [executor] { executor.run(2, [](Index) { fma_burst(); }); };
  };
  return run.time_ratio(two_bursts(pe::Executor::serial()), two_bursts(pe::Executor()));
}
#endif

std::vector<Row> rows() {
  const Heads llama, multi_head{32, 32}, narrow{9, 3, 64}, latent{16, 1, 576, 512};
  const pe::Shape speech{1, 8, 2048, 64};
  std::vector<Row> all{
      peak_share(512, 128),
      peak_share(2048, 128),
      peak_share(8192, 128),
      peak_share(2048, 64),
      peak_share(8192, 64),
      encoder({32, 12, 128, 64}),
      encoder({1, 12, 197, 64}),
      encoder({512, 3, 49, 32}),
      encoder({64, 12, 16, 32}),
      token_major({1, 8, 512, 128}, pe::Mask::causal()),
      token_major({1, 8, 2048, 128}, pe::Mask::causal()),
      token_major({32, 12, 128, 64}, {}),
      token_major({512, 3, 49, 32}, {}),
      {"prefill/bfloat16", "speed / float's", float_over_bfloat16},
      int16_gain(512),
      int16_gain(2048),
      int16_gain(8192),
      cost("none"),  // The same call twice, which shows the noise.
      cost("rope", 128),
      cost("rope", 512),
      cost("rope"),
      cost("yarn"),
      cost("m_rope"),
      cost("axial_rope"),
      cost("rope_stepped"),
      cost("t5"),
      cost("alibi"),
      cost("shaw"),
      cost("rerope"),
      cost("shaw", 512),
      cost("rerope_128", 512),
      cost("xpos", 512),
      encoder_cost("deberta", {1, 12, 512, 64}),
      encoder_cost("deberta", {1, 12, 2048, 64}),
      encoder_cost("transformer_xl", speech),
      encoder_cost("grid_vectors", {1, 12, 4096, 64}),
      encoder_cost("grid_vectors", {64, 12, 196, 64}),
      encoder_cost("grid_bias", {512, 3, 49, 32}),
      encoder_cost("dense_bias", speech),
      encoder_cost("gated_t5", speech),
      encoder_cost("inkling", speech),
      encoder_cost("t5_with_gaps", speech),
      encoder_cost("dropout", speech),
      cost("dense_bias"),
      cost("gated_t5"),
      cost("inkling"),
      cost("forgetting"),
      cost("forgetting_unskipped"),
      cost("t5_with_gaps"),
      cost("rope_in_seconds"),
      cost("alibi_in_seconds"),
      {"weights", "time / attention's", weights_over_attention},
      {"alibi_growth", "time at 65536 / at 16384", alibi_growth},
      decoding_share<float>("decode/float", llama, long_cache, 1),
      {"decode/half", "speed / float cache's", narrow_cache_gain<Eigen::half>},
      {"decode/bfloat16", "speed / float cache's", narrow_cache_gain<Eigen::bfloat16>},
      decoding_from_half(llama),
      decoding_from_half(narrow),
      decoding_from_half(latent),
      {"decode/int8", "speed / half cache's", int8_gain},
      decoding_share<pe::Int8>("decode/" + name_of<pe::Int8>(llama), llama, long_cache, 1),
      decoding_share<pe::Int8>("decode/" + name_of<pe::Int8>(narrow), narrow, long_cache, 1),
      over_rope<float>("rerope"),
      over_rope<Eigen::half>("rerope"),
      over_rope<pe::Int8>("rerope"),
      over_rope<Eigen::half>("self_extend"),
      over_rope<pe::Int8>("self_extend"),
      over_rope<Eigen::half>("long_rope"),
      over_rope<pe::Int8>("long_rope"),
      append_cost<float>(),
      append_cost<Eigen::half>(),
      append_cost<pe::Int8>(),
      {"decode/pages", "time / contiguous keys'", pages_over_contiguous},
      {"decode/padding", "time / no mask's", padding_over_unmasked},
      decoding_share<float>("16_queries/float", llama, chat_cache, 16),
      decoding_share<Eigen::half>("16_queries/half", llama, chat_cache, 16),
      decoding_share<pe::Int8>("16_queries/int8", llama, chat_cache, 16),
      largest_step<float>(llama),
      largest_step<Eigen::half>(llama),
      largest_step<float>(multi_head),
      largest_step<Eigen::half>(multi_head),
      largest_step<float>(narrow),
      largest_step<Eigen::half>(narrow),
      {"serve/8_sequences", "time / a KvCache's", paged_over_contiguous},
      {"serve/shared_prefix", "speed / unshared", shared_prefix_gain},
      {"serve/nested_prefixes", "speed / unshared", nested_prefix_gain},
      {"serve/old_window", "time at ten times the age / at one", window_age_growth},
      {"serve/tree", "time / a chain's", tree_over_chain},
      {"serve/bookkeeping", "time at ten times the pool / at one", bookkeeping_growth},
      rope_alone("halves", pe::Pairing::halves),
      rope_alone("adjacent", pe::Pairing::adjacent),
#ifdef _OPENMP
      two_threads("8_heads", 8),
      two_threads("1_head", 1),
      {"threads/decode_8_1x128", "speed on two / on one", one_kv_head_on_two_threads},
      {"threads/fma_peak", "speed on two / on one", peak_on_two_threads},
#endif
      {"memory", "most of any encoding / size of K", largest_extra_memory},
      training("none"),
      training("rope"),
      training("t5"),
      training("shaw"),
  };
  for (const char* learned :
       {"learned_rope", "rope_mixed", "selective_rope", "own_angles", "rope_ladders",
        "scalable_softmax", "rope_norm_gain", "fire", "cope", "cope_shut", "cope_512"})
    all.insert(all.end(), {cost(learned), training_cost(learned)});
  return all;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) { return bench::print_table(bench::rows(), argc, argv); }
