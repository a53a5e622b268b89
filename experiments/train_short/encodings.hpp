// The encodings that the experiment compares. To add your own, add a line to `candidates`.
#pragma once

#include <algorithm>
#include <posenc/posenc.hpp>
#include <string>
#include <vector>

#include "experiments/support/stretching.hpp"
#include "training.hpp"

namespace train_short {

namespace pe = posenc;
using Encoding = pe::AnyEncoding<float>;

// What an encoding is built for.
struct Setup {
  pe::Index head_dim() const { return dim / heads; }

  pe::Index dim = 0;
  pe::Index heads = 0;
  pe::Index layers = 0;
  pe::Index length = 0;  // in training
  // The distance past which Shaw, T5 and ReRoPE tell no keys apart. It is a quarter of the training
  // length for T5 in the ALiBi paper and for ReRoPE in its published results.
  pe::Index reach = 0;
  double factor = 1;  // the evaluation length over the training length
};

// Learned tables start at zero, so each of those models starts as the one with no encoding.
inline pe::RowMatrix<float> zeros(pe::Index rows, pe::Index columns) {
  return pe::RowMatrix<float>::Zero(rows, columns);
}

inline Encoding shaw(const Setup& setup) {
  const auto table = zeros(setup.reach + 1, setup.head_dim());
  return pe::Shaw<float>(setup.reach, 0, table, table);
}

inline Encoding t5(const Setup& setup) {
  return pe::T5Bias<float>(zeros(std::min<pe::Index>(setup.reach, 32), setup.heads),
                           pe::T5Direction::causal, {.max_distance = setup.reach});
}

inline pe::Rope<float> rope(const Setup& setup, const pe::Scaling& scaling = {}) {
  return {setup.head_dim(), pe::Pairing::halves, {.scaling = scaling}};
}

inline Encoding rerope(const Setup& setup) {
  return pe::ReRope<float>(rope(setup), setup.reach, {.log_n_length = setup.length});
}

// It starts as -ln(1 + slope * distance), which for near keys is ALiBi.
inline Encoding kerple(const Setup& setup) {
  const std::vector<double> slopes = pe::alibi_slopes(setup.heads);
  Eigen::MatrixX2d table = Eigen::MatrixX2d::Ones(setup.heads, 2);
  table.col(1) = Eigen::VectorXd::Map(slopes.data(), setup.heads);
  return pe::Kerple<float>(table, pe::KerpleForm::logarithmic);
}

// The paper's decay has a scale of 512, which is half of its training length.
inline Encoding xpos(const Setup& setup) {
  return pe::XPos<float>(setup.head_dim(), {.scale_base = static_cast<double>(setup.length) / 2});
}

// Each head starts from RoPE's frequencies.
inline Encoding learned_rope(const Setup& setup) {
  const std::vector<double> ladder = rope(setup).frequencies().values;
  const auto row = Eigen::RowVectorXd::Map(ladder.data(), std::ssize(ladder));
  return pe::LearnedRope<float>(row.replicate(setup.heads, 1), pe::Pairing::halves);
}

// At first, the last query of a training piece keeps its size.
inline Encoding scalable_softmax(const Setup& setup) {
  const auto s = Eigen::VectorXd::Constant(setup.heads, 1 / std::log(setup.length));
  return pe::Compose(rope(setup), pe::ScalableSoftmax<float>(s));
}

inline Encoding normed_rope(const Setup& setup) {
  const auto ones = Eigen::VectorXf::Ones(setup.head_dim());
  return pe::Compose(rope(setup), pe::QkNorm(), pe::QkGain<float>(ones, ones));
}

// The units' kinks start evenly spread, and their output at zero. The paper's code starts its
// threshold at a quarter of the training length.
inline Encoding fire(const Setup& setup) {
  constexpr pe::Index units = 32;
  return pe::Fire<float>(Eigen::VectorXf::Constant(units, -1),
                         Eigen::VectorXf::LinSpaced(units, 1.F / units, 1),
                         zeros(setup.heads, units), zeros(1, setup.heads), /*c=*/0.1,
                         static_cast<double>(setup.reach));
}

// Half of each head rotates, in whole pairs.
inline Encoding partial_rope(const Setup& setup) {
  return pe::Rope<float>(std::max<pe::Index>(setup.head_dim() / 4, 1) * 2, pe::Pairing::halves);
}

// Two sliding layers and then a global one, much as in Command A and Llama 4.
inline Layers hybrid_layers(const Setup& setup) {
  return {.window = setup.reach, .global_every = std::min<pe::Index>(setup.layers, 3)};
}

struct Candidate {
  std::string name;
  Encoding (*make)(const Setup&);
  std::string trained_as = name;  // another's name: evaluate that model, and train none
  bool extrapolates = true;
  bool is_fine_tuned = false;
  TableTraining tables = {};
  Layers (*layers)(const Setup&) = [](const Setup&) { return Layers(); };
};

inline Candidate scaled(const std::string& name, Encoding (*make)(const Setup&)) {
  return {.name = "rope+" + name, .make = make, .trained_as = "rope", .is_fine_tuned = true};
}

inline const std::vector<Candidate>& candidates() {
  namespace scaling = pe::scaling;
  using S = const Setup&;
  // clang-format off
  static const std::vector<Candidate> list = {
    {"none", [](S) -> Encoding { return pe::NoEncoding{}; }},
    {"absolute", [](S s) -> Encoding { return pe::Absolute<float>(zeros(s.length, s.dim)); },
     "absolute", /*extrapolates=*/false},
    {"sinusoidal", [](S s) -> Encoding { return pe::Sinusoidal<float>(s.dim); }},
    {"shaw", shaw},
    {"t5", t5},
    {.name = "rope", .make = [](S s) -> Encoding { return rope(s); }, .is_fine_tuned = true},
    scaled("linear", [](S s) -> Encoding { return rope(s, scaling::Linear{s.factor}); }),
    scaled("ntk", [](S s) -> Encoding { return rope(s, scaling::Ntk{s.factor}); }),
    scaled("yarn", [](S s) -> Encoding { return rope(s, scaling::Yarn{s.factor, s.length}); }),
    scaled("truncated", [](S s) -> Encoding { return rope(s, scaling::Truncated{s.length}); }),
    {"rope+rerope", rerope, "rope"},
    {"rope+selfextend", [](S s) -> Encoding { return support::self_extend(rope(s), s.length, s.factor); },
     "rope"},
    {"rope+dualchunk", [](S s) -> Encoding { return support::dual_chunk(rope(s), s.length); }, "rope"},
    {.name = "rope+window", .make = [](S s) -> Encoding { return rope(s); }, .trained_as = "rope",
     .layers = [](S s) { return Layers{.window = s.length}; }},
    {"partial_rope", partial_rope},
    {"large_base_rope", [](S s) -> Encoding { return pe::Rope<float>(s.head_dim(), pe::Pairing::halves, {.base = 1e6}); }},
    {.name = "hybrid", .make = [](S s) -> Encoding { return rope(s); }, .layers = hybrid_layers},
    {"xpos", xpos},
    {.name = "kerple", .make = kerple, .tables = {.are_lookups = false, .floor = 1e-4F}},
    {"forgetting", [](S) -> Encoding { return pe::Forgetting(); }},
    {.name = "learned_rope", .make = learned_rope, .tables = {.are_lookups = false}},
    {"selective_rope", [](S s) -> Encoding { return pe::SelectiveRope(s.head_dim(), pe::Pairing::halves); }},
    {.name = "scalable_softmax", .make = scalable_softmax, .tables = {.are_lookups = false}},
    {.name = "normed_rope", .make = normed_rope, .tables = {.are_lookups = false}},
    {.name = "fire", .make = fire, .tables = {.are_lookups = false}},
    {"cope", [](S s) -> Encoding { return pe::Cope<float>(zeros(s.reach + 1, s.head_dim())); }},
    {"alibi", [](S s) -> Encoding { return pe::Alibi<float>(s.heads); }},
  };
  // clang-format on
  return list;
}

}  // namespace train_short
