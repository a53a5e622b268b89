// Seeded random histories of a KvCache and of a caller's own pages, refused and failing operations
// included, each beside a plain list of tokens.
#include <deque>
#include <sstream>
#include <stdexcept>

#include "support/problem.hpp"
#include "support/refusals.hpp"

namespace test::cache_histories_test {

constexpr Index heads = 2, dim = 8;

struct Token {
  Vector k, v;  // [head][channel]
  Position position;
};

Token draw_token(Random& random, Position position) {
  const auto row = [&] { return random_tensor<double>({1, heads, 1, dim}, random).data; };
  return {row(), row(), position};
}

// Leaves keys as they are, but throws once it has seen a number of tiles.
struct Failing {
  static constexpr pe::Stage stages = pe::Stage::keys;
  Index* tiles_left;

  std::optional<pe::Fingerprint> key_fingerprint() const { return pe::Fingerprint("failing"); }
  void encode_keys(pe::TokenTile<float>&) const {
    if (*tiles_left >= 0 && (*tiles_left)-- == 0) throw std::domain_error("the hook failed");
  }
};

const pe::Rope<float> rope(dim, pe::Pairing::halves);

// The last `queries` of these tokens attend over them all.
Problem<float> problem_of(const std::vector<Token>& tokens, Index queries,
                          std::optional<Index> window, Random& random) {
  Call call{.heads = 2 * heads,
            .key_heads = heads,
            .queries = queries,
            .keys = std::ssize(tokens),
            .dim = dim,
            .value_dim = dim,
            .causal = true,
            .sliding = window,
            .seed = std::uint64_t(random.between(0, 1000))};
  for (const Token& token : tokens) call.key_ids.push_back(token.position);
  Problem<float> problem(call);
  for_each_row(call.k_shape(), [&](Index, Index h, Index t) {
    std::copy_n(tokens[t].k.begin() + h * dim, dim, problem.k.row(0, h, t));
    std::copy_n(tokens[t].v.begin() + h * dim, dim, problem.v.row(0, h, t));
  });
  return problem;
}

Tensor<double> expected_of(const Problem<float>& problem) {
  return problem.expected(formula::rope({formula::frequencies(dim)})).out;
}

class CacheHistory {
 public:
  explicit CacheHistory(std::uint64_t seed) : random_(seed) {}

  void step() {
    const Index choice = random_.between(0, 11);
    if (choice < 6) append(random_.pick({0, 1, 1, 1, 2, 5, 17, capacity_ + 3}));
    if (choice == 6) truncate();
    if (choice == 7) cache_ = pe::KvCache<float>(cache_);
    if (choice == 8) {
      pe::KvCache<float> other = std::move(cache_);
      cache_ = other;
    }
    if (choice == 9) {
      std::stringstream file;
      cache_.save(file);
      cache_.clear();
      cache_.load(file);
    }
    ASSERT_EQ(cache_.size(), std::ssize(held_));
    ASSERT_EQ(cache_.evicted(), std::ssize(dropped_));
    ASSERT_EQ(cache_.next_position(), next_position());
    if (!held_.empty()) attend();
  }

 private:
  Position next_position() const { return held_.empty() ? 0 : held_.back().position + 1; }

  void append(Index count) {
    const bool listed = random_.one_in(4);
    std::vector<Token> added;
    for (Position at = next_position(); std::ssize(added) < count; ++at)
      added.push_back(draw_token(random_, at += listed ? random_.between(-2, 9) : 0));
    const Problem<float> data = problem_of(added, 0, {}, random_);
    const auto run = [&] {
      cache_.append(data.k.view(), data.v.view(), encoding_,
                    listed ? pe::Positions::ids(data.call.key_ids) : pe::Positions());
    };
    EXPECT_EQ(cache_.fits(count), rolls_ || std::ssize(held_) + count <= capacity_);
    if (!cache_.fits(count)) {
      EXPECT_REFUSED("the cache is full", run());
      return;
    }
    tiles_left_ = random_.one_in(3) ? random_.between(0, 2) : -1;
    try {
      run();
      keep(added);
    } catch (const std::domain_error&) {
    }
    tiles_left_ = -1;
  }

  void keep(const std::vector<Token>& added) {
    held_.insert(held_.end(), added.begin(), added.end());
    for (; std::ssize(held_) > capacity_; held_.erase(held_.begin() + kept_)) {
      dropped_.push_back(held_[kept_]);
      for (Index i = 0; i < kept_; ++i)
        held_[i].position += held_[kept_ + 1].position - held_[kept_].position;
    }
  }

  void truncate() {
    const Index size =
        random_.one_in(9) ? random_.between(0, 1) : std::ssize(held_) - random_.between(-1, 4);
    if (size < 0 || size > std::ssize(held_) || (!dropped_.empty() && size > 0 && size < kept_)) {
      EXPECT_REFUSED("truncate: the length is", cache_.truncate(size));
      return;
    }
    cache_.truncate(size);
    held_.resize(size);
    if (size == 0) dropped_.clear();
  }

  // A window must give what the whole history gives, or be refused if it cannot.
  void attend() {
    const Index recent = std::ssize(held_) - (dropped_.empty() ? 0 : kept_);
    if (recent == 0) return;
    const Index queries = std::min(recent, random_.pick({1, 1, 2, 14}));
    std::optional<Index> window;
    if (random_.one_in(2)) window = random_.between(1, capacity_ + 2);
    std::vector<Token> tokens = held_;
    if (window)
      tokens.insert(tokens.begin() + (dropped_.empty() ? 0 : kept_), dropped_.begin(),
                    dropped_.end());
    const Problem<float> problem = problem_of(tokens, queries, window, random_);
    Tensor<float> out(problem.call.out_shape());
    const auto run = [&] {
      pe::attention(problem.q.view(), cache_, out.view(), encoding_,
                    {.mask = problem.call.options().mask, .executor = pe::Executor::serial()});
    };
    if (window && !dropped_.empty() && *window + queries - 1 > recent) {
      EXPECT_REFUSED("would do", run());
      return;
    }
    run();
    EXPECT_TRUE(close(out, expected_of(problem)));
  }

  Random random_;
  const bool rolls_ = !random_.one_in(4);
  const Index capacity_ = random_.pick({5, 24, 40, 300});
  const Index kept_ = rolls_ ? random_.pick({0, 0, 3}) : 0;
  pe::KvCache<float> cache_{
      {1, heads, capacity_, dim},
      {.keys = random_.one_in(4) ? pe::KeyStorage::raw : pe::KeyStorage::automatic,
       .rolling = rolls_ ? std::optional(pe::Rolling{kept_}) : std::nullopt}};
  Index tiles_left_ = -1;
  const pe::AnyEncoding<float> encoding_ = pe::Compose(rope, Failing{&tiles_left_});
  std::vector<Token> held_, dropped_;
};

// Sequences that grow and shrink in one pool, and free the pages behind their window.
class PagesHistory {
 public:
  explicit PagesHistory(std::uint64_t seed) : random_(seed) {
    for (std::int32_t page = 0; page < k_.shape.batch; ++page) free_.push_back(page);
  }

  void step() {
    std::vector<Problem<float>> problems;
    std::vector<std::int32_t> offsets{0}, lengths;
    bool lost = false;
    for (Index s = 0; s < sequences; ++s) {
      if (random_.one_in(4)) take_back(s, random_.between(0, 3));
      const Index count = random_.pick({0, 1, 1, 2, 15});
      if (std::ssize(tokens_[s]) + count > width_ * page_size_)
        take_back(s, std::ssize(tokens_[s]));
      for (Index i = 0; i < count; ++i) append(s);
      const Index size = std::ssize(tokens_[s]);
      problems.push_back(problem_of(tokens_[s], count, window_, random_));
      offsets.push_back(offsets.back() + std::int32_t(count));
      lengths.push_back(std::int32_t(size));
      for (Index t = std::max<Index>(0, size - count - window_ + 1); count > 0 && t < size; ++t)
        lost = lost || page_of(s, t) < 0;
    }
    Tensor<float> q({1, 2 * heads, offsets.back() + 2, dim}, not_a_number), out = q;
    for (Index s = 0; s < sequences; ++s)
      for_each_row(problems[s].q.shape, [&](Index, Index h, Index t) {
        q.set(0, h, offsets[s] + t, problems[s].q.values(0, h, t));
      });
    const auto run = [&] {
      pe::attention(q.view(), k_.view(), v_.view(), out.view(), rope,
                    {.mask = pe::Mask::sliding(window_),
                     .keys_encoded = true,
                     .query_sequences = pe::Sequences::packed(offsets),
                     .key_sequences = pe::Sequences::padded(lengths),
                     .pages = table_,
                     .pages_per_sequence = width_});
    };
    if (lost) {
      EXPECT_REFUSED("uses page -1", run());
      EXPECT_TRUE(same_bits(out, Tensor<float>(out.shape, not_a_number)));
      for (Index s = 0; s < sequences; ++s) take_back(s, std::ssize(tokens_[s]));
      return;
    }
    run();
    for (Index s = 0; s < sequences; ++s) {
      EXPECT_TRUE(
          close(out.tokens(offsets[s], problems[s].call.queries), expected_of(problems[s])));
      for (Index t = page_size_ - 1; t < std::ssize(tokens_[s]) - window_; t += page_size_)
        release(s, t);
    }
    EXPECT_TRUE(close(out.tokens(offsets.back(), 2), Vector(4 * heads * dim)));
  }

 private:
  static constexpr Index sequences = 3;

  std::int32_t& page_of(Index s, Index token) { return table_[s * width_ + token / page_size_]; }

  void release(Index s, Index token) {
    if (page_of(s, token) >= 0) free_.push_back(std::exchange(page_of(s, token), -1));
  }

  void append(Index s) {
    const Index t = std::ssize(tokens_[s]);
    tokens_[s].push_back(draw_token(random_, t));
    if (t % page_size_ == 0) {
      page_of(s, t) = free_.front();
      free_.pop_front();
    }
    const Index page = page_of(s, t);
    if (page < 0) return;  // The next call must notice.
    for (Index h = 0; h < heads; ++h) {
      std::copy_n(tokens_[s][t].k.begin() + h * dim, dim, k_.row(page, h, t % page_size_));
      std::copy_n(tokens_[s][t].v.begin() + h * dim, dim, v_.row(page, h, t % page_size_));
    }
    pe::encode_keys(k_.view().batch(page, 1).tokens(t % page_size_, 1), rope,
                    pe::Positions::starting_at(t));
  }

  void take_back(Index s, Index count) {
    for (; count > 0 && !tokens_[s].empty(); --count) {
      tokens_[s].pop_back();
      if (std::ssize(tokens_[s]) % page_size_ == 0) release(s, std::ssize(tokens_[s]));
    }
  }

  Random random_;
  const Index page_size_ = random_.pick({1, 4, 16}), width_ = 96 / page_size_,
              window_ = random_.pick({3, 20, 200});
  Tensor<float> k_{{sequences * width_, heads, page_size_, dim}, not_a_number}, v_ = k_;
  std::vector<std::int32_t> table_ =
      std::vector<std::int32_t>(sequences * width_ + random_.between(0, 4), -1);
  std::deque<std::int32_t> free_;
  std::array<std::vector<Token>, sequences> tokens_;
};

template <class History>
void run_histories(std::uint64_t count) {
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    History history(seed);
    for (int step = 0; step < 60; ++step) {
      history.step();
      ASSERT_FALSE(testing::Test::HasFailure()) << "seed " << seed << ", step " << step;
    }
  }
}

TEST(Histories, OfAKvCache) { run_histories<CacheHistory>(60); }
TEST(Histories, OfTheCallersOwnPages) { run_histories<PagesHistory>(40); }

}  // namespace test::cache_histories_test
