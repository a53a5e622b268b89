// Every encoding, set up as it was when tools/fixtures/real_tensors.py recorded its output.
// The demo and tests/encodings/real_tensors_test.cpp both go through this list.
#pragma once

#include <string>
#include <vector>

#include "examples/demo/encoder_cases.hpp"

namespace demo {

inline const Recording gpt2{"gpt2", "GPT-2"};
inline const Recording whisper{"whisper", "Whisper-tiny", /*causal=*/false};
inline const Recording t5_encoder{"t5_encoder", "T5-small", /*causal=*/false, 64, /*scale=*/1};
inline const Recording t5_decoder{"t5_decoder", "T5-small", /*causal=*/true, 64, /*scale=*/1};
inline const Recording smollm2{"smollm2", "SmolLM2-135M"};
inline const Recording bloom{"bloom", "BLOOM, seeded", /*causal=*/true, /*dim=*/16};
inline const Recording wav2vec2_bert{"wav2vec2_bert", "Wav2Vec2-BERT", /*causal=*/false};

template <class S>
std::vector<Case<S>> model_cases() {
  const auto table = [](const Recording& recording, const char* name) {
    return recording.open().matrix<S>(name);
  };
  const pe::Absolute<S> absolute(table(gpt2, "table"));
  const pe::Sinusoidal<S> sinusoidal(384, {.layout = pe::SinusoidalLayout::endpoint});
  const pe::T5Bias<S> t5_both_ways(table(t5_encoder, "table"), pe::T5Direction::bidirectional);
  const pe::T5Bias<S> t5_causal(table(t5_decoder, "table"), pe::T5Direction::causal);
  const auto keys = table(wav2vec2_bert, "key_table");
  const auto values = table(wav2vec2_bert, "value_table");
  // Whisper's checkpoint holds its sines rounded to float16, from angles formed in float32.
  constexpr double stored_sines = 4e-4;

  return {
      {"Absolute: embed", gpt2, "embedded", absolute},
      {"Absolute: attention", gpt2, "output", absolute},
      {"Sinusoidal: embed", whisper, "embedded", sinusoidal, Source::transformers, stored_sines},
      {"Sinusoidal: attention", whisper, "output", sinusoidal},
      {"Shaw, key term", wav2vec2_bert, "output", pe::Shaw<S>(64, 8, keys)},
      {"Shaw, both terms", wav2vec2_bert, "both_terms", pe::Shaw<S>(64, 8, keys, values),
       Source::formula},
      {"T5, bidirectional", t5_encoder, "output", t5_both_ways},
      {"T5, causal", t5_decoder, "output", t5_causal},
      {"ALiBi", bloom, "output", pe::Alibi<S>(6)},
  };
}

template <class S>
pe::Rope<S> smollm2_rope(pe::Scaling scaling = {}, pe::RopeAxes axes = {}) {
  return {64,
          pe::Pairing::halves,
          {.base = 1e5, .scaling = std::move(scaling), .axes = std::move(axes)}};
}

// All on SmolLM2's tensors, with the parameters of tools/fixtures/rope_variants.py.
template <class S>
std::vector<Case<S>> rope_cases() {
  namespace scaling = pe::scaling;
  constexpr double factor = 4;
  constexpr pe::Position trained = 64;
  constexpr pe::Position tokens = 200;
  constexpr pe::Position window = 48;
  const pe::Rope<S> rope = smollm2_rope<S>();
  scaling::LongRope long_rope{factor, trained, tokens, std::vector(32, 1.0)};
  for (int pair = 0; pair < 32; ++pair) long_rope.long_factor.push_back(1 + pair / 8.0);

  std::vector<Case<S>> cases;
  const auto add = [&](const char* name, const char* expected, pe::AnyEncoding<S> encoding,
                       Source source = Source::transformers) -> Case<S>& {
    cases.push_back({name, smollm2, expected, std::move(encoding), source});
    return cases.back();
  };
  add("No encoding", "none", pe::NoEncoding{});
  add("RoPE", "output", rope);
  add("RoPE, partial, adjacent", "partial", pe::Rope<S>(16, pe::Pairing::adjacent));
  add("RoPE, linear", "linear", smollm2_rope<S>(scaling::Linear{factor}));
  add("RoPE, NTK", "ntk", smollm2_rope<S>(scaling::Ntk{factor}));
  add("RoPE, dynamic NTK", "dynamic",
      smollm2_rope<S>(scaling::DynamicNtk{factor, trained, tokens}));
  add("RoPE, YaRN", "yarn", smollm2_rope<S>(scaling::Yarn{factor, trained}));
  add("RoPE, Llama 3", "llama3", smollm2_rope<S>(scaling::Llama3{factor, trained}));
  add("RoPE, LongRoPE", "longrope", smollm2_rope<S>(long_rope));
  add("RoPE, proportional", "proportional", smollm2_rope<S>(scaling::Proportional{0.25}));
  add("RoPE, truncated", "truncated", smollm2_rope<S>(scaling::Truncated{trained}),
      Source::formula);
  add("RoPE, power basis", "power", smollm2_rope<S>(scaling::Power{}), Source::formula);
  add("RoPE, stepped queries", "stepped", pe::Compose(rope, pe::SteppedQueryScale(trained, 0.1)));

  const auto sectioned = pe::RopeAxes::sectioned({8, 12, 12});
  const auto interleaved = pe::RopeAxes::interleaved({12, 10, 10});
  add("M-RoPE, sectioned", "sectioned", smollm2_rope<S>({}, sectioned)).axes = 3;
  add("M-RoPE, interleaved", "interleaved", smollm2_rope<S>({}, interleaved)).axes = 3;
  add("Axial RoPE", "axial", pe::axial_rope<S>(64, pe::Pairing::halves)).axes = 2;

  const pe::ReRope<S> leaky(rope, window, {.leak = 16, .log_n_length = trained});
  add("ReRoPE", "rerope", pe::ReRope<S>(rope, window), Source::formula);
  add("Leaky ReRoPE, log-n", "leaky_rerope", leaky, Source::formula);
  add("Self-Extend", "self_extend", pe::SelfExtend<S>(rope, window, 8), Source::formula);
  add("xPos", "xpos", pe::XPos<S>(64), Source::formula);
  return cases;
}

template <class S>
std::vector<Case<S>> all_cases() {
  std::vector<Case<S>> cases = model_cases<S>();
  for (const auto& more : {rope_cases<S>(), encoder_cases<S>(), seeded_cases<S>()})
    cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace demo
