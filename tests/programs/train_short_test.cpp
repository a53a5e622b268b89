// The model of the extrapolation experiment: its gradients against finite differences, and its
// loss, optimiser and evaluation against values worked out by other means.
#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "experiments/train_short/perplexity.hpp"
#include "experiments/train_short/recall.hpp"
#include "experiments/train_short/training.hpp"

namespace train_short_test {

namespace pe = posenc;
using train_short::Batch;
using train_short::Bytes;
using train_short::Matrix;
using train_short::Model;
using train_short::Parameter;
using train_short::Random;

constexpr train_short::ModelSize size{.layers = 2, .dim = 8, .heads = 2};
const std::vector<std::uint8_t> text = {3, 200, 3, 7, 255, 0, 7, 7, 41, 3, 200, 9, 0};

const std::vector<std::uint8_t> weights = {1, 1, 8, 1, 2, 1, 1, 1, 1, 3, 1, 1};

Batch pieces_of(pe::Index length) {
  return {Bytes(text).first(12), Bytes(text).last(12), length, weights};
}

// Learned tables at the embedding, score and value stages, each shared by both layers.
pe::AnyEncoding<double> learned_encoding(Random& random) {
  const auto table = [&](pe::Index rows, pe::Index columns) {
    return train_short::normal_matrix<double>(rows, columns, 0.5, random);
  };
  return pe::Compose(pe::Absolute<double>(table(6, 8)),
                     pe::Shaw<double>(2, 0, table(3, 4), table(3, 4)));
}

void expect_gradients_with(const pe::AnyEncoding<double>& reader, train_short::Layers layers = {}) {
  Random random(1);
  Model<double> model(size, reader.token_data(), random, layers);
  // Gains start at 1, where a backward pass that forgot them would pass.
  model.for_each_layer_parameter([&](Parameter<double>& p) {
    p.value += train_short::normal_matrix<double>(p.value.rows(), p.value.cols(), 0.2, random);
  });
  pe::Compose encoding(learned_encoding(random), reader);
  pe::TableGradients<double> d_tables(encoding);
  const Batch batch = pieces_of(6);
  for (int pass = 0; pass < 2; ++pass) {  // the first must leave nothing behind
    model.forward(batch, encoding);
    model.backward(batch, encoding, d_tables);
  }

  int arrays = 0;
  const auto check = [&](auto&& value, const auto& gradient) {
    SCOPED_TRACE(testing::Message() << "array " << arrays++);
    EXPECT_GT(gradient.norm(), 1e-3);
    for (int trial = 0; trial < 4; ++trial) {
      const Matrix<double> original = value;
      const auto step =
          train_short::normal_matrix<double>(value.rows(), value.cols(), 1e-6, random);
      value = original + step;
      const double above = model.forward(batch, encoding);
      value = original - step;
      const double below = model.forward(batch, encoding);
      value = original;
      EXPECT_NEAR((above - below) / 2e-6, gradient.cwiseProduct(step).sum() / 1e-6, 1e-7);
    }
  };
  check(model.byte_table().value, model.byte_table().gradient);
  model.for_each_layer_parameter([&](Parameter<double>& p) { check(p.value, p.gradient); });
  const auto tables = pe::tables(encoding);
  for (std::size_t i = 0; i < tables.size(); ++i) check(tables[i]->values(), d_tables[i]);
  // A global layer computes no key data.
  EXPECT_EQ(arrays, 1 + 8 + (layers.is_global(1) ? 6 : 8) + 2 + 3);
}

TEST(TrainShort, EveryGradientMatchesFiniteDifferences) {
  expect_gradients_with(pe::Forgetting());
  expect_gradients_with(pe::Forgetting(), {.window = 4, .global_every = 2});
  expect_gradients_with(pe::SelectiveRope(4, pe::Pairing::halves));
}

TEST(TrainShort, AnglesStartAsRopeInEachHead) {
  train_short::KeyData<double> angles(1, 2, pe::SelectiveRope(4, pe::Pairing::halves).token_data());
  angles.forward(Eigen::Vector2d(5, -5));
  EXPECT_TRUE(angles.values().row(1).isApprox(Eigen::RowVector4d(1, 0.01, 1, 0.01)));
}

TEST(TrainShort, CrossEntropyOfKnownProbabilities) {
  Matrix<double> logits(2, 3);
  logits << 1000, 1000, 1000, std::log(1), std::log(2), std::log(5);
  const std::vector<std::uint8_t> targets = {0, 1};
  EXPECT_NEAR(train_short::cross_entropy(logits, targets), (std::log(3) + std::log(4)) / 2, 1e-12);
  logits.setZero();
  EXPECT_NEAR(train_short::cross_entropy(logits, targets, Bytes(weights).subspan(1, 2)),
              4.5 * std::log(3), 1e-12);
}

TEST(TrainShort, ForgetGatesStartAsAlibiAndAreLogSigmoids) {
  train_short::KeyData<double> gate(1, 1, pe::Forgetting().token_data());
  gate.forward(Eigen::Vector2d(5, -5));
  EXPECT_NEAR(gate.values()(1), -1.0 / 256, 1e-12);
  gate.for_each_parameter([](Parameter<double>& p) { p.value.setOnes(); });
  gate.forward(Eigen::Vector3d(-1, std::log(3) - 1, -2001));
  EXPECT_NEAR(gate.values()(0), std::log(0.5), 1e-12);
  EXPECT_NEAR(gate.values()(1), std::log(0.75), 1e-12);
  EXPECT_NEAR(gate.values()(2), -2000, 1e-12);
}

// Solves the recall task by rule: it predicts the byte that followed the one `distance` back.
struct Copier {
  const Matrix<float>& predict(Bytes inputs, pe::Index, pe::NoEncoding) {
    logits.setZero(std::ssize(inputs), size.vocabulary);
    for (pe::Index t = distance; t < logits.rows() - blind_end; ++t)
      logits(t, inputs[t - distance + 1]) = 1;
    return logits;
  }

  pe::Index distance = 0;
  pe::Index blind_end = 0;
  Matrix<float> logits = {};
};

TEST(TrainShort, RecallNeedsTheWholeKeyFromItsStatedDistance) {
  const std::vector<std::uint8_t> filler(300, 'a');
  const auto recall_of = [&](Copier copier) {
    return train_short::recall(copier, pe::NoEncoding(), filler, 200, 50);
  };
  EXPECT_EQ(train_short::test_distance(200), 184);
  EXPECT_EQ(recall_of({.distance = 184}), 1);
  EXPECT_EQ(recall_of({.distance = 183}), 0);
  EXPECT_EQ(recall_of({.distance = 185}), 0);
  EXPECT_EQ(recall_of({.distance = 184, .blind_end = 2}), 0);
}

TEST(TrainShort, TrainingPlantsEveryKeyAtEveryDistanceAndWeighsItsAnswer) {
  const std::vector<std::uint8_t> filler(300, 'a');
  train_short::Sampler sampler(32, 32, train_short::draw_text(filler, /*plants_keys=*/true),
                               Random(4));
  std::set<std::string> keys;
  std::set<std::size_t> distances;
  for (int step = 0; step < 5000; ++step) {
    const Batch batch = sampler.next();
    std::string piece(batch.inputs.begin(), batch.inputs.end());
    piece += static_cast<char>(batch.targets.back());
    const std::size_t plant = piece.find('\x01'), ask = piece.find('\x02');
    ASSERT_EQ(piece.substr(plant + 1, 4), piece.substr(ask + 1, 4));
    ASSERT_EQ(std::ranges::count(piece, 'a'), 33 - 10);
    for (std::size_t t = 0; t < 32; ++t)
      ASSERT_EQ(batch.weights[t], t >= ask && t < ask + 4 ? 32 : 1);
    keys.insert(piece.substr(ask + 1, 4));
    distances.insert(ask - plant);
  }
  EXPECT_EQ(keys.size(), 256U);
  EXPECT_EQ(distances.size(), 28U - 5 + 1);
}

// If a byte could see the next one, a prefix would score differently once more text follows it.
TEST(TrainShort, TheModelDoesNotLookAhead) {
  Random random(2);
  Model<double> model(size, pe::TokenData(), random);
  const auto encoding = learned_encoding(random);
  const auto first_loss_before = [&](std::uint8_t next) {
    const std::vector<std::uint8_t> inputs = {3, next};
    const std::vector<std::uint8_t> one = {5, 9};
    const std::vector<std::uint8_t> other = {6, 9};
    // The second byte's loss is the same in both, and cancels.
    return model.forward({inputs, one, 2}, encoding) - model.forward({inputs, other, 2}, encoding);
  };
  EXPECT_NEAR(first_loss_before(5), first_loss_before(77), 1e-12);
}

TEST(TrainShort, WindowsLimitTheReachOfAllButGlobalLayers) {
  const auto last_logits = [](train_short::Layers layers, Bytes inputs) {
    Random random(2);
    Model<double> model(size, pe::TokenData(), random, layers);
    const pe::Rope<double> rope(4, pe::Pairing::halves);
    return Matrix<double>(model.predict(inputs, std::ssize(inputs), rope).bottomRows(1));
  };
  const auto sees_past = [&](train_short::Layers layers, std::size_t tokens) {
    return !last_logits(layers, text).isApprox(last_logits(layers, Bytes(text).last(tokens)), 1e-9);
  };
  // Each of the two layers reaches 3 tokens further back.
  EXPECT_TRUE(sees_past({.window = 4}, 6));
  EXPECT_FALSE(sees_past({.window = 4}, 7));
  EXPECT_TRUE(sees_past({.window = 4, .global_every = 2}, 12));

  // With windows of one token, only an encoding in the global layer could tell the order.
  std::vector<std::uint8_t> swapped = text;
  std::swap(swapped[0], swapped[1]);
  const train_short::Layers blind{.window = 1, .global_every = 2};
  EXPECT_TRUE(last_logits(blind, text).isApprox(last_logits(blind, swapped), 1e-9));
}

TEST(TrainShort, BothPerplexitiesScoreEachByteOnce) {
  Random random(3);
  Model<double> model(size, pe::TokenData(), random);
  const auto encoding = learned_encoding(random);
  // The loss of the byte at `place`, when it follows so many bytes of its piece.
  const auto loss = [&](std::size_t place, std::size_t context) {
    const auto total = [&](std::size_t count) {
      const Bytes piece = Bytes(text).subspan(place - context, count + 1);
      const auto length = static_cast<pe::Index>(count);
      return count == 0 ? 0
                        : length * model.forward({piece.first(count), piece.last(count), length},
                                                 encoding);
    };
    return total(context) - total(context - 1);
  };
  const auto expect = [&](pe::Index length, std::vector<std::size_t> late_contexts) {
    double mean = 0, late = 0;
    for (std::size_t i = 0; i < 6; ++i) {
      mean += loss(7 + i, i % length + 1) / 6;
      late += loss(7 + i, late_contexts[i]) / 6;
    }
    const auto found = train_short::perplexity(model, encoding, text, 6, length);
    EXPECT_NEAR(found.mean, std::exp(mean), 1e-9);
    EXPECT_NEAR(found.late, std::exp(late), 1e-9);
  };
  expect(6, {4, 5, 6, 4, 5, 6});
  expect(3, {3, 2, 3, 3, 2, 3});
}

// Expected: torch.optim.Adam(lr=0.1, betas=(0.9, 0.99)) after clip_grad_norm_(1).
TEST(TrainShort, AdamMatchesPyTorch) {
  Eigen::Vector2f value(1, -2);
  Eigen::Vector2f gradient;
  train_short::Adam adam;
  adam.add(value, gradient);
  for (const auto& next : {Eigen::Vector2f(3, -4), {0.1F, 0.2F}, {-0.5F, 0.25F}}) {
    gradient = next;
    adam.step(0.1F);
  }
  EXPECT_NEAR(value[0], 0.8153246, 1e-6);
  EXPECT_NEAR(value[1], -1.8367261, 1e-6);
}

}  // namespace train_short_test
