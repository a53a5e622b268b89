// The list of encodings, compiled once for all the benchmarks.
#include "benchmarks/common/encodings.hpp"

#include <algorithm>
#include <cmath>
#include <memory>

namespace bench {
namespace {

/// The output is as large as a model's embeddings, and attention overwrites it, so it stands in.
pe::View<float> embeddings_of(Prefill<>& work) {
  return pe::head_major(work.out.view().data(),
                        {.tokens = work.shape.tokens, .dim = work.shape.heads * work.shape.dim});
}

template <class Encoding>
Calls calls_of(const Encoding& encoding, Prefill<>& work, const pe::AttentionOptions& options,
               const pe::Positions& positions = {}) {
  const pe::View<float> embeddings = embeddings_of(work);
  return {.embed =
              [embeddings, encoding, positions] {
                pe::embed(embeddings, encoding, positions, {.executor = pe::Executor::serial()});
              },
          .attention = work.attention(encoding, options),
          .training = work.training(encoding, options),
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

/// The calls keep alive what their options borrow.
Calls holding(Calls calls, const std::shared_ptr<const void>& borrowed) {
  for (Call* call : {&calls.attention, &calls.training})
    *call = [borrowed, borrower = *call] { borrower(); };
  return calls;
}

template <class Encoding, class Id>
Calls on_ids(const Encoding& encoding, std::vector<Id> list, Index axes, Prefill<>& work) {
  const auto ids = std::make_shared<std::vector<Id>>(std::move(list));
  pe::AttentionOptions options = work.options;
  options.query_positions = options.key_positions = pe::Positions::ids(*ids, {.axes = axes});
  return holding(calls_of(encoding, work, options, options.key_positions), ids);
}

/// Gives the call a tensor of this width for each token and head. Its values are those of a forget
/// gate's logarithm, which suit every use.
template <class Encoding>
Calls with_tensor(const Encoding& encoding, pe::AnyTensor pe::AttentionOptions::*option,
                  Index width, Prefill<>& work, bool skips = true) {
  const pe::Shape shape{work.shape.batch, work.shape.heads, work.shape.tokens, width};
  const auto tensor = std::make_shared<Tensor<float>>(shape, 6);
  for (float& value : std::span(tensor->view().data(), tensor->bytes() / sizeof(float)))
    value = -std::abs(value) / 16;
  pe::AttentionOptions options = work.options;
  options.*option = tensor->view();
  options.skip_negligible = skips;
  return holding(calls_of(encoding, work, options), tensor);
}

/// `make` builds the encoding for a shape, on the squarest grid that its tokens fill.
template <class Make>
NamedEncoding on_patches(const char* name, Make make) {
  return {name, [make](Prefill<>& work) {
            auto rows = static_cast<Index>(std::sqrt(work.shape.tokens));
            while (work.shape.tokens % rows != 0) --rows;
            const pe::PatchGrid grid{rows, work.shape.tokens / rows};
            return on_ids(make(work.shape, grid), pe::grid_ids(grid), 2, work);
          }};
}

/// Each id lies 1 to 3 after the one before.
template <class Encoding>
Calls with_gaps(const Encoding& encoding, Prefill<>& work) {
  std::minstd_rand random;
  std::vector<pe::Position> ids{0};
  while (std::ssize(ids) < work.shape.tokens)
    ids.push_back(ids.back() + 1 + static_cast<pe::Position>(random() % 3));
  return on_ids(encoding, ids, 1, work);
}

/// Time stamps, each up to 2 after the one before.
template <class Encoding>
Calls in_seconds(const Encoding& encoding, Prefill<>& work) {
  std::minstd_rand random;
  std::vector<double> seconds{0};
  while (std::ssize(seconds) < work.shape.tokens)
    seconds.push_back(seconds.back() + std::uniform_real_distribution(0.0, 2.0)(random));
  return on_ids(encoding, seconds, 1, work);
}

Calls with_dropout(Prefill<>& work) {
  pe::AttentionOptions options = work.options;
  options.dropout = {.rate = 0.1, .seed = 0};
  return calls_of(pe::NoEncoding{}, work, options);
}

Eigen::MatrixXf table(Index rows, Index columns) { return Eigen::MatrixXf::Random(rows, columns); }

/// wav2vec 2.0's 128 taps and 16 groups.
Calls convolution(Prefill<>& work) {
  const Index width = work.shape.heads * work.shape.dim;
  const pe::PositionalConvolution<float> positions(table(width, width / 16 * 128), table(1, 128),
                                                   table(1, width));
  Calls calls = calls_of(pe::NoEncoding{}, work, work.options);
  calls.embed = [positions, x = embeddings_of(work)] {
    positions.add_to(x, {.executor = pe::Executor::serial()});
  };
  return calls;
}

/// On a video of 16 x 16 patches a frame. Axial RoPE reads only rows and columns.
template <class Encoding>
Calls on_grid(const Encoding& encoding, Index axes, Prefill<>& work) {
  std::vector<pe::Position> ids;
  for (Index axis = axes - 1; axis >= 0; --axis) {
    for (Index token = 0; token < work.shape.tokens; ++token) {
      ids.push_back((token >> (4 * axis)) % (axis == axes - 1 ? work.shape.tokens : 16));
    }
  }
  return on_ids(encoding, ids, axes, work);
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

/// FLUX's shares of the channels.
Calls ladders(Prefill<>& work) {
  const Index sixteenth = work.shape.dim / 16;
  return on_grid(
      pe::axial_rope<float>({2 * sixteenth, 7 * sixteenth, 7 * sixteenth}, pe::Pairing::adjacent),
      3, work);
}

Calls rope_mixed(Prefill<>& work) {
  const Eigen::MatrixXf frequencies = table(2 * work.shape.heads, work.shape.dim / 2);
  return on_grid(pe::LearnedRope<float>(frequencies, pe::Pairing::adjacent, {.axes = 2}), 2, work);
}

Calls own_angles(Prefill<>& work) {
  const auto angles = std::make_shared<Tensor<float>>(
      pe::Shape{work.shape.batch, work.shape.heads, work.shape.tokens, work.shape.dim / 2}, 6);
  pe::AttentionOptions options = work.options;
  options.query_data = options.key_data = angles->view();
  const pe::SelectiveRope encoding(work.shape.dim, pe::Pairing::halves, {.summed = false});
  return holding(calls_of(encoding, work, options), angles);
}

/// The paper's 32 units, c and threshold.
pe::Fire<float> fire(const pe::Shape& shape) {
  return {table(1, 32), table(1, 32), table(shape.heads, 32), table(1, shape.heads), 0.1, 512};
}

float log_distance(Index head, pe::Position distance) {
  return -std::log1p(std::abs(static_cast<float>(distance))) / static_cast<float>(head + 1);
}

}  // namespace

const std::vector<NamedEncoding>& all_encodings() {
  using S = const pe::Shape&;
  using G = const pe::PatchGrid&;
  using Options = pe::AttentionOptions;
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
      named("dual_chunk", [](S s) { return pe::DualChunk<float>(rope(s), 768, 128); }),
      named("table_rope",
            [](S s) {
              return pe::TableRope<float>(s.dim, pe::Pairing::halves, table(s.tokens, s.dim / 2),
                                          table(s.tokens, s.dim / 2));
            }),
      {"rope_ladders", ladders},
      {"rope_in_seconds", [](Prefill<>& work) { return in_seconds(rope(work.shape), work); }},
      {"alibi_in_seconds",
       [](Prefill<>& work) { return in_seconds(pe::Alibi<float>(work.shape.heads), work); }},
      named("learned_rope",
            [](S s) {
              return pe::LearnedRope<float>(table(s.heads, s.dim / 2), pe::Pairing::halves);
            }),
      {"rope_mixed", rope_mixed},
      {"selective_rope",
       [](Prefill<>& work) {
         return with_tensor(pe::SelectiveRope(work.shape.dim, pe::Pairing::halves),
                            &Options::key_data, work.shape.dim / 2, work);
       }},
      {"own_angles", own_angles},
      named("scalable_softmax",
            [](S s) { return pe::ScalableSoftmax<float>(table(1, s.heads) / 2); }),
      named("rope_norm_gain",
            [](S s) {
              return pe::Compose(rope(s), pe::QkNorm(),
                                 pe::QkGain<float>(table(1, s.dim), table(1, s.dim)));
            }),
      named("fire", fire),
      named("cope", [](S s) { return pe::Cope<float>(table(64, s.dim) / 8); }),
      // Gates that are nearly shut never reach the last row.
      named("cope_shut",
            [](S s) {
              return pe::Compose(pe::Cope<float>(table(64, s.dim) / 8),
                                 pe::relative_bias([](Index, pe::Position) { return -6; }));
            }),
      named("cope_512", [](S s) { return pe::Cope<float>(table(512, s.dim) / 8); }),
      named("deberta",
            [](S s) {
              return pe::Deberta<float>(s.heads, table(512, s.heads * s.dim),
                                        table(512, s.heads * s.dim));
            }),
      named("transformer_xl",
            [](S s) {
              return pe::TransformerXl<float>(table(2 * s.tokens - 1, s.heads * s.dim),
                                              table(s.heads, s.dim), table(s.heads, s.dim));
            }),
      named("kerple",
            [](S s) {
              return pe::Kerple<float>(Eigen::MatrixXf::Ones(s.heads, 2),
                                       pe::KerpleForm::logarithmic);
            }),
      on_patches("grid_bias",
                 [](S s, G g) {
                   return pe::GridBias<float>(
                       g, table((2 * g.rows - 1) * (2 * g.columns - 1), s.heads));
                 }),
      on_patches("grid_vectors",
                 [](S s, G g) {
                   return pe::GridVectors<float>(g, table(2 * g.rows - 1, s.dim),
                                                 table(2 * g.columns - 1, s.dim));
                 }),
      on_patches("grid_rope", [](S s, G g) { return pe::GridRope<float>(s.dim, g); }),
      on_patches("grid_sinusoidal",
                 [](S s, G g) {
                   return pe::GridSinusoidal<float>(s.heads * s.dim, g, pe::GridLayout::detr);
                 }),
      {"t5_with_gaps", [](Prefill<>& work) { return with_gaps(t5(work.shape), work); }},
      {"lambda_with_gaps",
       [](Prefill<>& work) { return with_gaps(pe::relative_bias(log_distance), work); }},
      {"gated_t5",
       [](Prefill<>& work) {
         return with_tensor(pe::GatedT5Bias<float>(table(320, work.shape.heads)),
                            &Options::query_data, 1, work);
       }},
      {"inkling",
       [](Prefill<>& work) {
         return with_tensor(pe::Inkling<float>(table(1024, 16)), &Options::query_data, 16, work);
       }},
      {"forgetting",
       [](Prefill<>& work) { return with_tensor(pe::Forgetting(), &Options::key_data, 1, work); }},
      {"forgetting_unskipped",
       [](Prefill<>& work) {
         return with_tensor(pe::Forgetting(), &Options::key_data, 1, work, false);
       }},
      {"dense_bias",
       [](Prefill<>& work) {
         return with_tensor(pe::NoEncoding{}, &Options::bias, work.shape.tokens, work);
       }},
      {"dropout", with_dropout},
      {"convolution", convolution},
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
