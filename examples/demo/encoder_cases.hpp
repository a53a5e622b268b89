// The encodings of encoders, vision and speech, set up as they were when real_encoders.py and
// seeded_layers.py in tools/fixtures recorded their outputs.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "examples/demo/trial.hpp"

namespace demo {

inline constexpr double encoder_tolerance = 1e-5;

// From checkpoints.
template <class S>
std::vector<Case<S>> encoder_cases() {
  const Recording vit{"vit", "ViT-base"}, dinov2{"dinov2", "DINOv2-small"};
  const Recording detr{"detr", "DETR"}, wav2vec2{"wav2vec2", "wav2vec 2.0"};
  const Recording mpnet{"mpnet", "MPNet", /*causal=*/false};
  const Recording swin{"swin", "Swin-tiny", /*causal=*/false, /*dim=*/32};
  const Recording sam{"sam", "SAM-base", /*causal=*/false};
  const auto table = [](const Recording& recording, const char* name = "table") {
    return recording.open().matrix<S>(name);
  };
  const auto resampled = [&](const Recording& recording, pe::PatchGrid from, pe::PatchGrid to) {
    return pe::Absolute<S>(pe::resample_table(table(recording), from, to, pe::Resampling::cubic));
  };

  std::vector<Case<S>> cases;
  const auto add = [&](const char* name, const Recording& recording, const char* expected,
                       pe::AnyEncoding<S> encoding) -> Case<S>& {
    cases.push_back(
        {name, recording, expected, std::move(encoding), Source::transformers, encoder_tolerance});
    return cases.back();
  };
  add("Resampled to 18 x 11", vit, "embedded", resampled(vit, {14, 14, 1}, {18, 11, 1}));
  add("Resampled to 16 x 16", dinov2, "embedded", resampled(dinov2, {37, 37, 1}, {16, 16, 1}));
  const pe::PatchGrid features{3, 5}, small_window{7, 7}, large_window{14, 14};
  add("2-D sinusoids", detr, "embedded", pe::GridSinusoidal<S>(256, features, pe::GridLayout::detr))
      .grid = features;
  const pe::PositionalConvolution<S> convolution(
      table(wav2vec2, "direction"), table(wav2vec2, "magnitude"), table(wav2vec2, "bias"));
  add("Convolution", wav2vec2, "embedded", pe::NoEncoding{}).embed_otherwise =
      [convolution](pe::View<S> x) { convolution.add_to(x, {.executor = pe::Executor::serial()}); };
  add("T5, scaled", mpnet, "output", pe::T5Bias<S>(table(mpnet), pe::T5Direction::bidirectional));
  add("2-D table", swin, "output", pe::GridBias<S>(small_window, table(swin))).grid = small_window;
  add("2-D vectors", sam, "output",
      pe::GridVectors<S>(large_window, table(sam, "row_table"), table(sam, "column_table")))
      .grid = large_window;
  return cases;
}

// All on the same random q, k and v. The file also has their gradients.
template <class S>
std::vector<Case<S>> seeded_cases() {
  const support::Safetensors file = Recording{"seeded", ""}.open();
  const auto table = [&](const std::string& name) { return file.matrix<S>(name); };
  std::vector<Case<S>> cases;
  const auto add = [&](const char* name, const char* model, const std::string& key, bool causal,
                       pe::AnyEncoding<S> encoding) -> Case<S>& {
    cases.push_back({name,
                     {"seeded", model, causal, /*dim=*/8},
                     key + ".output",
                     std::move(encoding),
                     Source::transformers,
                     encoder_tolerance});
    return cases.back();
  };
  const auto add_deberta = [&](const char* name, const std::string& key,
                               pe::DebertaOptions options) {
    const pe::Deberta<S> deberta(2, table(key + ".position_keys"), table(key + ".position_queries"),
                                 options);
    add(name, "DeBERTa, seeded", key, false, deberta).recording.scale = deberta.scale();
  };
  add_deberta("DeBERTa v2 and v3", "deberta", {.max_distance = 60});
  add_deberta("DeBERTa v1", "deberta_v1", {.bucketed = false});
  add("Transformer-XL", "Parakeet, seeded", "conformer", false,
      pe::TransformerXl<S>(table("conformer.position_keys"), table("conformer.bias_u"),
                           table("conformer.bias_v")));

  const pe::PatchGrid oblong{8, 12}, with_class{5, 19, 1}, with_registers{7, 13, 5};
  add("2-D table, shifted", "Swin, seeded", "swin", false,
      pe::GridBias<S>(oblong, table("swin.table")))
      .grid = oblong;
  add("2-D table, class token", "BEiT, seeded", "beit", false,
      pe::GridBias<S>(with_class, table("beit.table")))
      .grid = with_class;
  add("2-D vectors, oblong", "SAM, seeded", "sam", false,
      pe::GridVectors<S>(oblong, table("sam.row_table"), table("sam.column_table")))
      .grid = oblong;
  add("RoPE on a grid", "DINOv3, seeded", "dinov3", false, pe::GridRope<S>(8, with_registers))
      .grid = with_registers;

  add("Gated T5", "WavLM, seeded", "wavlm", false,
      pe::GatedT5Bias<S>(table("wavlm.table"), {.max_distance = 70}));
  add("Inkling", "Inkling, seeded", "inkling", true,
      pe::Inkling<S>(table("inkling.table"), {.log_scaling_floor = 16}))
      .recording.scale = 1.0 / 8;
  add("RoPE from tables", "Llama, seeded", "table_rope", true,
      pe::TableRope<S>(8, pe::Pairing::halves, table("table_rope.cos"), table("table_rope.sin")));

  const auto add_formula = [&](const char* name, const char* key, bool causal,
                               pe::AnyEncoding<S> encoding) {
    add(name, "seeded", key, causal, std::move(encoding)).source = Source::formula;
  };
  add_formula("Dense bias", "dense_bias", false, pe::NoEncoding{});
  add_formula("KERPLE, logarithmic", "kerple_log", true,
              pe::Kerple<S>(table("kerple_log.table"), pe::KerpleForm::logarithmic));
  add_formula("KERPLE, power", "kerple_power", true,
              pe::Kerple<S>(table("kerple_power.table"), pe::KerpleForm::power));
  add_formula("Forgetting", "forgetting", true, pe::Forgetting());
  add_formula("Dual chunks", "dual_chunk", true, pe::DualChunk<S>({8, pe::Pairing::halves}, 24, 4));
  return cases;
}

}  // namespace demo
