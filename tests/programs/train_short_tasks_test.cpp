// The tasks of the extrapolation experiment, against solvers that read nothing but the inputs.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "experiments/train_short/tasks.hpp"

namespace train_short_tasks_test {

using train_short::Bytes;
using train_short::Copy;
using train_short::Count;
using train_short::find_task;
using train_short::Index;
using train_short::Piece;
using train_short::Random;

// Every place that a name stood before the last token, which is that name too.
std::vector<Index> earlier_places(Bytes inputs) {
  std::vector<Index> places;
  for (Index t = 0; t + 1 < std::ssize(inputs); ++t) {
    if (inputs[t] == inputs.back()) places.push_back(t);
  }
  return places;
}

Index last_place(Bytes inputs, Index token) {
  return std::find(inputs.rbegin(), inputs.rend(), token).base() - inputs.begin() - 1;
}

// The answer at the last token.
Index solve(const std::string& task, Bytes inputs) {
  if (task == "recall") return inputs[earlier_places(inputs).at(0) + 1];
  if (task == "latest") return inputs[earlier_places(inputs).back() + 1];
  if (task == "copy")
    return inputs[last_place(inputs, Copy::open) + std::ssize(inputs) -
                  last_place(inputs, Copy::close)];
  return Count::counts[std::ranges::count(inputs.subspan(last_place(inputs, Count::bar)),
                                          Count::mark)];
}

Piece test_of(const std::string& task, Index length, Random& random) {
  Piece piece;
  find_task(task).test(piece, length, random);
  return piece;
}

TEST(TrainShortTasks, EveryAnswerFollowsFromTheTokensUpToIt) {
  Random random(1);
  for (const auto& task : train_short::tasks()) {
    Index answers = 0;
    const auto check = [&](Bytes inputs, Bytes targets, Bytes weights) {
      for (std::size_t t = 0; t < inputs.size(); ++t) {
        ASSERT_LT(std::max(inputs[t], targets[t]), train_short::task_vocabulary);
        if (weights[t] == 0) continue;
        ASSERT_EQ(targets[t], solve(task.name, inputs.first(t + 1))) << task.name;
        ++answers;
      }
    };
    for (Index length = 16; length < 100; ++length) {
      const Piece test = test_of(task.name, length, random);
      EXPECT_TRUE(test.size() <= length && test.size() >= length - 1) << task.name;
      EXPECT_GT(test.weights.back(), 0);
      check(test.inputs, test.targets, test.weights);
      train_short::Sampler sampler(2 * length, 2 * length, task.train, Random(length));
      const train_short::Batch batch = sampler.next(4);
      ASSERT_EQ(batch.length, length / 2);
      const Index second = batch.length;
      check(batch.inputs.subspan(second, second), batch.targets.subspan(second),
            batch.weights.subspan(second));
    }
    EXPECT_GT(answers, 300) << task.name;
  }
}

TEST(TrainShortTasks, NoBlindGuessBeatsChance) {
  Random random(2);
  for (const char* task : {"recall", "latest", "count"}) {
    std::map<Index, double> shares;
    for (int trial = 0; trial < 4000; ++trial)
      shares[test_of(task, 32, random).targets.back()] += 1.0 / 4000;
    for (const auto& [answer, share] : shares)
      EXPECT_NEAR(share, find_task(task).chance(32), 0.02) << task;
  }
  EXPECT_EQ(find_task("copy").chance(8), 1.0 / (32 * 32 * 32));
}

TEST(TrainShortTasks, ALongTestNeedsFarTokensAndTheirOrder) {
  Random random(3);
  std::set<Index> depths;
  Index counts_that_a_bar_changes = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const Piece recall = test_of("recall", 256, random);
    const std::vector<Index> stated = earlier_places(recall.inputs);
    ASSERT_EQ(stated.size(), 1U);
    ASSERT_EQ(std::ranges::count(recall.inputs, recall.targets.back()), 1);
    depths.insert(stated[0] / 32);

    const Piece latest = test_of("latest", 256, random);
    std::set<Index> given;
    for (const Index place : earlier_places(latest.inputs)) given.insert(latest.inputs[place + 1]);
    ASSERT_EQ(given.size(), 4U);

    const Piece count = test_of("count", 256, random);
    ASSERT_LE(last_place(count.inputs, Count::bar), 128);
    counts_that_a_bar_changes +=
        Count::counts[std::ranges::count(count.inputs, Count::mark)] != count.targets.back();
  }
  EXPECT_EQ(depths.size(), 8U);
  EXPECT_GT(counts_that_a_bar_changes, 150);
}

// Copies by rule, but for one token of the answer.
struct Slipping {
  const train_short::Matrix<float>& predict(Bytes inputs, Index length, int /*encoding*/) {
    logits.setZero(length, train_short::task_vocabulary);
    for (Index t = last_place(inputs, Copy::close); t < length; ++t)
      logits(t, solve("copy", inputs.first(t + 1))) = t == slip ? -1 : 1;
    return logits;
  }

  Index slip = 0;
  train_short::Matrix<float> logits = {};
};

TEST(TrainShortTasks, OnlyAWholeAnswerCounts) {
  for (const Index slip : {15, 16, 23, 30}) {
    Slipping model{slip};
    EXPECT_EQ(train_short::accuracy(model, 0, find_task("copy"), 32, 10, 1), slip == 15 ? 1 : 0);
  }
}

}  // namespace train_short_tasks_test
