// The list of encodings, compiled once for all the benchmarks.
#include "benchmarks/common/encodings.hpp"

#include <algorithm>
#include <cmath>
#include <memory>

namespace bench {
namespace {

template <class Encoding>
Calls calls_of(const Encoding& encoding, Prefill<>& work, const pe::AttentionOptions& options) {
  // The output is as large as a model's embeddings, and attention overwrites it, so it stands in.
  const auto embeddings =
      pe::head_major(work.out.view().data(),
                     {.tokens = work.shape.tokens, .dim = work.shape.heads * work.shape.dim});
  return {.embed =
              [embeddings, encoding] {
                pe::embed(embeddings, encoding, {}, {.executor = pe::Executor::serial()});
              },
          .attention = work.attention(encoding, options),
          .extra_bytes = work.extra_bytes(encoding, options)};
}

/// `make` builds the encoding for a shape.
template <class Make>
NamedEncoding named(const char* name, Make make) {
  return {name, [make](Prefill<>& work) { return calls_of(make(work.shape), work, work.options); }};
}

Calls alibi_unskipped(Prefill<>& work) {
  pe::AttentionOptions options = work.options;
  options.skip_negligible = false;
  return calls_of(pe::Alibi<float>(work.shape.heads), work, options);
}

/// On a video of 16 x 16 patches a frame. Axial RoPE reads only rows and columns.
Calls on_grid(const pe::Rope<float>& encoding, Index axes, Prefill<>& work) {
  auto ids = std::make_shared<std::vector<pe::Position>>();
  for (Index axis = axes - 1; axis >= 0; --axis) {
    for (Index token = 0; token < work.shape.tokens; ++token) {
      ids->push_back((token >> (4 * axis)) % (axis == axes - 1 ? work.shape.tokens : 16));
    }
  }
  pe::AttentionOptions options = work.options;
  options.query_positions = options.key_positions = pe::Positions::ids(*ids, {.axes = axes});
  Calls calls = calls_of(encoding, work, options);
  calls.attention = [ids, borrower = calls.attention] { borrower(); };
  return calls;
}

Calls m_rope(Prefill<>& work) {
  const Index eighth = work.shape.dim / 16;  // Of the pairs, which Qwen2-VL shares out 2:3:3.
  const auto axes = pe::RopeAxes::sectioned({2 * eighth, 3 * eighth, 3 * eighth});
  return on_grid(pe::Rope<float>(work.shape.dim, pe::Pairing::halves, {.axes = axes}), 3, work);
}

Calls axial_rope(Prefill<>& work) {
  return on_grid(pe::axial_rope<float>(work.shape.dim, pe::Pairing::halves, {.base = 1e4}), 2,
                 work);
}

float log_distance(Index head, pe::Position distance) {
  return -std::log1p(std::abs(static_cast<float>(distance))) / static_cast<float>(head + 1);
}

}  // namespace

const std::vector<NamedEncoding>& all_encodings() {
  using S = const pe::Shape&;
  static const std::vector<NamedEncoding> list = {
      named("none", [](S) { return pe::NoEncoding{}; }),
      named("absolute",
            [](S s) {
              return pe::Absolute<float>(Eigen::MatrixXf::Random(s.tokens, s.heads * s.dim));
            }),
      named("sinusoidal", [](S s) { return pe::Sinusoidal<float>(s.heads * s.dim); }),
      named("shaw", shaw),
      named("t5", t5),
      named("lambda_bias", [](S) { return pe::relative_bias(log_distance); }),
      named("alibi", [](S s) { return pe::Alibi<float>(s.heads); }),
      {"alibi_unskipped", alibi_unskipped},
      named("rope", rope),
      named("rope_adjacent", [](S s) { return pe::Rope<float>(s.dim, pe::Pairing::adjacent); }),
      named("yarn",
            [](S s) {
              const pe::scaling::Yarn yarn{.factor = 8, .trained_length = 1024};
              return pe::Rope<float>(s.dim, pe::Pairing::halves, {.scaling = yarn});
            }),
      {"m_rope", m_rope},
      {"axial_rope", axial_rope},
      named("rope_stepped",
            [](S s) { return pe::Compose(rope(s), pe::SteppedQueryScale(1024, 0.1)); }),
      named("any_rope", [](S s) { return pe::AnyEncoding<float>(rope(s)); }),
      named("rerope", [](S s) { return pe::ReRope<float>(rope(s), 512); }),
      named("rerope_128", [](S s) { return pe::ReRope<float>(rope(s), 128); }),
      named("leaky_rerope", [](S s) { return pe::ReRope<float>(rope(s), 512, {.leak = 16}); }),
      named("self_extend", [](S s) { return pe::SelfExtend<float>(rope(s), 512, 8); }),
      named("xpos", [](S s) { return pe::XPos<float>(s.dim, {.centre = s.tokens / 2}); }),
  };
  return list;
}

Calls bind(const std::string& name, Prefill<>& work) {
  const auto& list = all_encodings();
  const auto found = std::ranges::find(list, name, &NamedEncoding::name);
  pe::require(found != list.end(), "no encoding is named ", name);
  return found->bind(work);
}

}  // namespace bench
