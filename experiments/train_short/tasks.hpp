// Tasks that a model cannot solve without knowing where tokens are. One model learns them all, and
// tells them apart by their symbols. In these examples, ? is where an answer is due:
//
//   recall   a 7 b 2 c 5 b 2 c 5 a?        7, the value of that key among all the others
//   latest   x 4 y 1 x 9 y 3 y 0 x?        9, the last value that x was given
//   copy     < f c k >? f? c?              f c k
//   count    | . + . + | . + . . .?        1, the marks since the last bar
//
// Training asks wherever it can, so that a step teaches more. A test asks one question, at its end.
// The answers' weights give each task a like share of the loss.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "sampler.hpp"

namespace train_short {

inline Index between(Index least, Index most, Random& random) {
  return least + static_cast<Index>(random() % (most - least + 1));
}

inline std::vector<Index> shuffled(Index count, Random& random) {
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

struct Alphabet {
  constexpr Index end() const { return first + size; }
  constexpr Index operator[](Index symbol) const { return first + symbol; }
  Index draw(Random& random) const { return between(first, end() - 1, random); }

  Index first, size;
};

inline constexpr Alphabet values{0, 16};

// Multi-query associative recall. Nothing marks out the key that is asked for.
struct Recall {
  static constexpr Alphabet keys{values.end(), 16};

  static void train(Piece& piece, Index length, Random& random) {
    const std::vector<Index> key = shuffled(keys.size, random);
    std::vector<Index> value(between(2, keys.size, random), -1);
    for (Index at = 0; at < length; at += 2) {
      const Index which = between(0, std::ssize(value) - 1, random);
      const bool is_new = value[which] < 0;
      if (is_new) value[which] = values.draw(random);
      piece.add(keys[key[which]], value[which], is_new ? 0 : 2);
      piece.add(value[which]);
    }
  }

  // The key that is asked for stands once, at any depth. No other has its value.
  static void test(Piece& piece, Index length, Random& random) {
    const std::vector<Index> key = shuffled(keys.size, random);
    const std::vector<Index> value = shuffled(values.size, random);
    for (const Index place : shuffled((length - 1) / 2, random)) {
      const Index which = place == 0 ? 0 : between(1, keys.size - 1, random);
      piece.add(keys[key[which]]);
      piece.add(values[value[which]]);
    }
    piece.add(keys[key[0]], values[value[0]], 1);
  }

  static double chance(Index) { return 1.0 / values.size; }
};

struct Latest {
  static constexpr Alphabet variables{Recall::keys.end(), 8};

  static void train(Piece& piece, Index length, Random& random) {
    std::vector<Index> latest(variables.size, -1);
    for (Index at = 0; at < length; at += 2) {
      const Index which = between(0, variables.size - 1, random);
      piece.add(variables[which], std::max<Index>(latest[which], 0), latest[which] < 0 ? 0 : 2);
      latest[which] = values.draw(random);
      piece.add(latest[which]);
    }
  }

  // The variable that is asked for gets four different values, at any depths.
  static void test(Piece& piece, Index length, Random& random) {
    const std::vector<Index> name = shuffled(variables.size, random);
    const std::vector<Index> value = shuffled(values.size, random);
    Index latest = 0;
    for (const Index place : shuffled((length - 1) / 2, random)) {
      const bool is_asked = place < 4;
      if (is_asked) latest = values[value[place]];
      piece.add(variables[name[is_asked ? 0 : between(1, variables.size - 1, random)]]);
      piece.add(is_asked ? latest : values.draw(random));
    }
    piece.add(variables[name[0]], latest, 1);
  }

  static double chance(Index) { return 1.0 / values.size; }
};

struct Copy {
  static constexpr Alphabet symbols{Latest::variables.end(), 32};
  static constexpr Index open = symbols.end(), close = open + 1;

  static void add_string(Piece& piece, Index size, Random& random) {
    std::vector<Index> string(size);
    std::ranges::generate(string, [&] { return symbols.draw(random); });
    piece.add(open);
    for (const Index symbol : string) piece.add(symbol);
    Index previous = close;
    for (const Index symbol : string) piece.add(std::exchange(previous, symbol), symbol, 2);
  }

  static void train(Piece& piece, Index length, Random& random) {
    for (const Index end = piece.size() + length; piece.size() < end;)
      add_string(piece, between(1, (end - piece.size()) / 2 + 1, random), random);
  }

  static void test(Piece& piece, Index length, Random& random) {
    add_string(piece, (length - 1) / 2, random);
  }

  static double chance(Index length) {
    const Index size = (length - 1) / 2;
    return std::pow(symbols.size, -size);
  }
};

struct Count {
  static constexpr Alphabet noise{Copy::close + 1, 4}, counts{noise.end(), 8};
  static constexpr Index bar = counts.end(), mark = bar + 1;

  // The size is at least `counts.size`, and every total is as likely as any other.
  static void add_stretch(Piece& piece, Index size, Index weight, Random& random) {
    const Index total = between(0, counts.size - 1, random);
    piece.add(bar);
    Index count = 0;
    for (const Index place : shuffled(size - 1, random)) {
      count += place < total ? 1 : 0;
      piece.add(place < total ? mark : noise.draw(random), counts[count], weight);
    }
  }

  static void train(Piece& piece, Index length, Random& random) {
    for (const Index end = piece.size() + length; piece.size() < end;)
      add_stretch(piece, between(counts.size, length, random), 1, random);
  }

  // The marks of the first stretch must not be counted. The second fills half the piece or more.
  static void test(Piece& piece, Index length, Random& random) {
    const Index first = between(counts.size, length / 2, random);
    add_stretch(piece, first, 0, random);
    add_stretch(piece, length - first, 0, random);
    piece.weights.back() = 1;
  }

  static double chance(Index) { return 1.0 / counts.size; }
};

inline constexpr Index task_vocabulary = 88;
static_assert(Count::mark < task_vocabulary);

struct Task {
  template <class T>
  static Task of(const std::string& name) {
    return {name, T::train, T::test, T::chance};
  }

  std::string name;
  DrawPiece train;
  DrawPiece test;                  // At most `length` tokens. Its answer is those with a weight.
  double (*chance)(Index length);  // of a blind guess
};

inline const std::vector<Task>& tasks() {
  static const std::vector<Task> list = {Task::of<Recall>("recall"), Task::of<Latest>("latest"),
                                         Task::of<Copy>("copy"), Task::of<Count>("count")};
  return list;
}

inline const Task& find_task(const std::string& name) {
  return *std::ranges::find(tasks(), name, &Task::name);
}

// A piece of each task in turn.
inline DrawPiece draw_tasks(const std::vector<std::string>& names) {
  return [names, drawn = std::size_t{0}](Piece& piece, Index length, Random& random) mutable {
    find_task(names[drawn++ % names.size()]).train(piece, length, random);
  };
}

// The share of tests in which every token of the answer is the model's likeliest, so that greedy
// decoding would give it. All models of one seed get the same tests.
double accuracy(auto& model, const auto& encoding, const Task& task, Index length, Index trials,
                std::int64_t seed) {
  std::seed_seq seeds{seed, static_cast<std::int64_t>(length)};
  Random random(seeds);
  Index right = 0;
  for (Index trial = 0; trial < trials; ++trial) {
    Piece piece;
    task.test(piece, length, random);
    const auto& logits = model.predict(piece.inputs, piece.size(), encoding);
    bool whole = true;
    for (Index t = 0; t < piece.size() && whole; ++t) {
      if (piece.weights[t] == 0) continue;
      Index likeliest = 0;
      logits.row(t).maxCoeff(&likeliest);
      whole = likeliest == piece.targets[t];
    }
    right += whole ? 1 : 0;
  }
  return static_cast<double>(right) / static_cast<double>(trials);
}

}  // namespace train_short
