// Data for each token: in the caches, in skipping, and where it does not fit.
#include <posenc/check_encoding.hpp>
#include <sstream>

#include "support/catalogue.hpp"
#include "support/refusals.hpp"
#include "support/training.hpp"

namespace test::key_data_test {

const pe::Forgetting forgetting;

// Some tokens with their gates. A history is a list of them.
struct Tokens {
  Problem<double> all{{.queries = 300, .keys = 300, .dim = 4, .value_dim = 3}};
  Tensor<double> gates = random_log_gates({1, 4, 300, 1}, all.random);

  static Tensor<double> pick(const Tensor<double>& from, const std::vector<Index>& tokens) {
    Tensor<double> picked({1, from.shape.heads, std::ssize(tokens), from.shape.dim});
    for_each_row(picked.shape, [&](Index, Index h, Index t) {
      picked.set(0, h, t, from.values(0, h, tokens[t]));
    });
    return picked;
  }

  // The output of a history's last token, which sees those that `sees` lets it.
  Tensor<double> expected(const std::vector<Index>& history,
                          const std::function<bool(Index)>& sees = {}) const {
    Call call{.queries = 1, .keys = std::ssize(history), .dim = 4, .value_dim = 3};
    call.key_data = pick(gates, history);
    for (Index key = 0; sees && key < call.keys; ++key) call.padding.push_back(sees(key));
    Problem<double> problem(call);
    problem.q = pick(all.q, {history.back()});
    problem.k = pick(all.k, history);
    problem.v = pick(all.v, history);
    return problem.expected(formula::forgetting).out;
  }

  void append(pe::KvCache<double>& cache, const std::vector<Index>& tokens) const {
    cache.append(pick(all.k, tokens).view(), pick(all.v, tokens).view(), forgetting,
                 {.key_data = pick(gates, tokens).view()});
  }

  void append(pe::PagedKvCache<double>& cache, std::int64_t sequence,
              const std::vector<Index>& tokens, pe::Integers parents = {}) const {
    const pe::Chunk step[] = {{sequence, std::ssize(tokens)}};
    cache.append(step, pick(all.k, tokens).view(), pick(all.v, tokens).view(), forgetting,
                 {.parents = parents, .key_data = pick(gates, tokens).view()});
  }

  Tensor<double> attend(const pe::KvCache<double>& cache, Index token) const {
    Tensor<double> out({1, 4, 1, 3});
    pe::attention(pick(all.q, {token}).view(), cache, out.view(), forgetting);
    return out;
  }

  Tensor<double> attend(const pe::PagedKvCache<double>& cache, std::int64_t sequence,
                        const std::vector<Index>& tokens,
                        const pe::Mask& mask = pe::Mask::causal()) const {
    const pe::Chunk step[] = {{sequence, std::ssize(tokens)}};
    Tensor<double> out({1, 4, std::ssize(tokens), 3});
    pe::attention(pick(all.q, tokens).view(), cache, step, out.view(), forgetting, {.mask = mask});
    return out;
  }
};

std::vector<Index> run_of(Index first, Index end, const std::vector<Index>& then = {}) {
  std::vector<Index> tokens;
  for (Index token = first; token < end; ++token) tokens.push_back(token);
  tokens.insert(tokens.end(), then.begin(), then.end());
  return tokens;
}

TEST(KeyData, ARollingCacheCountsTheGatesOfDroppedTokens) {
  const Tokens tokens;
  for (const Index piece : {1, 3, 20}) {
    pe::KvCache<double> cache({1, 2, 9, 4}, {.value_dim = 3, .rolling = pe::Rolling{2}});
    for (Index end = piece; end <= 40; end += piece) {
      tokens.append(cache, run_of(end - piece, end));
      const auto is_held = [&](Index key) { return key < 2 || key >= end - 7; };
      EXPECT_TRUE(close(tokens.attend(cache, end - 1), tokens.expected(run_of(0, end), is_held)))
          << end << " in pieces of " << piece;
    }
  }
}

TEST(KeyData, SurvivesTruncatingCopyingAndSaving) {
  const Tokens tokens;
  pe::KvCache<double> cache({1, 2, 20, 4}, {.value_dim = 3});
  pe::KvCache<double> loaded = cache;
  tokens.append(cache, run_of(0, 12));
  cache.truncate(9);
  pe::KvCache<double> copy = cache;
  std::stringstream file;
  cache.save(file);
  pe::PagedKvCache<double> paged({1, 2, 20, 4}, {.value_dim = 3, .page_size = 4});
  paged.load(7, file);
  tokens.append(paged, 7, {50});
  EXPECT_TRUE(close(tokens.attend(paged, 7, {50}), tokens.expected(run_of(0, 9, {50}))));
  paged.save(7, file);
  loaded.load(file);
  tokens.append(copy, {50});
  for (const auto* each : {&copy, &loaded})
    EXPECT_TRUE(close(tokens.attend(*each, 50), tokens.expected(run_of(0, 9, {50}))));
}

TEST(KeyData, FollowsForksTreesAndErasedSpans) {
  const Tokens tokens;
  pe::PagedKvCache<double> cache({1, 2, 256, 4}, {.value_dim = 3, .page_size = 4});
  tokens.append(cache, 0, run_of(0, 70));
  cache.fork(0, 1);
  const std::vector<int> parents{-1, -1, 1, 0, 2};
  tokens.append(cache, 1, run_of(100, 105), parents);
  const Tensor<double> drafts = tokens.attend(cache, 1, run_of(100, 105));
  EXPECT_TRUE(close(drafts.tokens(3, 1), tokens.expected(run_of(0, 70, {100, 103}))));
  EXPECT_TRUE(close(drafts.tokens(4, 1), tokens.expected(run_of(0, 70, {101, 102, 104}))));
  cache.accept(1, 2);
  tokens.append(cache, 1, {200});
  tokens.append(cache, 0, {201});

  // The two share a prefix, which must not cost them their own sums.
  const pe::PagedKvCache<double> copy = cache;
  const pe::Chunk step[] = {{1, 1}, {0, 1}};
  Tensor<double> out({1, 4, 2, 3});
  pe::attention(Tokens::pick(tokens.all.q, {200, 201}).view(), copy, step, out.view(), forgetting,
                {.skip_negligible = false});
  EXPECT_TRUE(close(out.tokens(0, 1), tokens.expected(run_of(0, 70, {101, 102, 200}))));
  EXPECT_TRUE(close(out.tokens(1, 1), tokens.expected(run_of(0, 70, {201}))));

  cache.erase(0, 2, 63, forgetting);
  tokens.append(cache, 0, {202});
  EXPECT_TRUE(
      close(tokens.attend(cache, 0, {202}), tokens.expected({0, 1, 65, 66, 67, 68, 69, 201, 202})));
}

TEST(KeyData, OutlastsAWindow) {
  const Tokens tokens;
  pe::PagedKvCache<double> cache(
      {1, 2, 16, 4},
      {.value_dim = 3, .page_size = 2, .window = pe::CacheWindow{.keys = 4, .keep_first = 1}});
  for (Index token = 0; token < 30; ++token) tokens.append(cache, 0, {token});
  EXPECT_TRUE(
      close(tokens.attend(cache, 0, {29}, pe::Mask::sliding(4).with_first(1)),
            tokens.expected(run_of(0, 30), [](Index key) { return key == 0 || key > 25; })));

  pe::PagedKvCache<double> narrow({1, 2, 64, 4},
                                  {.value_dim = 3, .window = pe::CacheWindow{.keys = 1}});
  tokens.append(narrow, 0, {0});
  EXPECT_REFUSED("whose sum of key_data is needed", tokens.append(narrow, 0, {1}));
}

TEST(Forgetting, AConstantGateIsAlibi) {
  Call call{.heads = 1, .key_heads = 1, .queries = 100, .keys = 100, .causal = true};
  call.key_data = Tensor<double>({1, 1, 100, 1}, -0.25);
  const Problem<float> problem(call);
  EXPECT_TRUE(close(problem.fused(forgetting),
                    problem.expected([](Meeting& m) { m.bias += 0.25 * double(m.distance()); })));
}

TEST(Forgetting, StaysAccurateAfterItsSumsHaveGrownLarge) {
  for (const Index queries : {1, 70}) {
    Call call{.heads = 1, .key_heads = 1, .queries = queries, .keys = 200, .causal = true};
    Random random(1);
    call.key_data = random_log_gates({1, 1, 200, 1}, random);
    call.key_data->data[3] = -3e6;
    call.key_data->data[150] = -1e4;
    const Problem<float> problem(call);
    EXPECT_TRUE(close(problem.fused(forgetting), problem.expected(formula::forgetting))) << queries;
  }
}

// A skipped value is not read, so a NaN there shows whether it was.
TEST(Forgetting, SkipsKeysThatHaveFadedAndNoOthers) {
  for (const Index queries : {1, 32}) {
    Call call{.heads = 2, .key_heads = 1, .queries = queries, .keys = 3000, .causal = true};
    call.key_data = Tensor<double>({1, 2, 3000, 1}, -0.5);
    for (const bool fades : {true, false}) {
      if (!fades) std::fill_n(call.key_data->row(0, 1, 0), 2999, 0.0);
      Problem<float> problem(call);
      const Result<double> expected = problem.expected(formula::forgetting);
      if (fades) problem.v.set(0, 0, 1000, {not_a_number});
      pe::KvCache<float> cache(call.k_shape());
      cache.append(problem.k.view(), problem.v.view(), forgetting,
                   {.key_data = call.key_data->view()});
      Tensor<float> out(call.out_shape());
      pe::attention(problem.q.view(), cache, out.view(), forgetting, {.mask = pe::Mask::causal()});
      EXPECT_TRUE(close(out, expected.out)) << queries << " queries, fades: " << fades;
    }
  }
}

TEST(Forgetting, SumsAndGradientsRestartInEachPackedSequence) {
  Call call{.queries = 100, .keys = 100, .causal = true};
  Random random(1);
  call.key_data = random_log_gates({1, 4, 100, 1}, random);
  Call masked = call;
  masked.allowed_shape = {1, 1, 100, 100};
  masked.allowed.resize(100 * 100);
  for (Index pair = 0; pair < 97 * 100; ++pair)
    masked.allowed[pair] = (pair / 100 < 20) == (pair % 100 < 20);
  call.key_data->set(0, 0, 98, {not_a_number});
  const Problem<double> problem(call);
  const std::vector<int> offsets{0, 20, 97};
  pe::AttentionOptions options = problem.call.options();
  options.query_sequences = options.key_sequences = pe::Sequences::packed(offsets);
  const Tensor<double> d_out(call.out_shape(), Vector{1, -2, 0.5});
  EXPECT_TRUE(close(backward(problem, forgetting, d_out, options).all(),
                    backward(Problem<double>(masked), forgetting, d_out).all(), tolerance<double>));
}

TEST(TokenData, IsRefusedUnlessItIsWhatTheEncodingAsksFor) {
  Problem<float> problem({.queries = 3, .keys = 5});
  const pe::GatedT5Bias<float> gated(Eigen::MatrixXf::Zero(32, 4));
  EXPECT_REFUSED("needs key_data of shape", problem.fused(forgetting));
  EXPECT_REFUSED("needs query_data of shape", problem.fused(gated));
  EXPECT_REFUSED("only one part with token data", problem.fused(pe::Compose(gated, forgetting)));
  problem.call.key_data.emplace(pe::Shape{1, 2, 5, 1});
  EXPECT_REFUSED("key_data has the shape", problem.fused(forgetting));
  problem.call.key_data.emplace(pe::Shape{1, 4, 5, 1});
  EXPECT_REFUSED("the encoding reads none", problem.fused(pe::NoEncoding{}));
  for (const double gate : {0.5, -1e9, -infinity, not_a_number}) {
    problem.call.key_data->set(0, 2, 3, {gate});
    EXPECT_REFUSED("at token 3 of head 2", problem.fused(forgetting));
  }
}

TEST(TokenData, CachesRefuseToLoseOrMixIt) {
  const Tokens tokens;
  const auto k = tokens.all.k.view().tokens(0, 1), v = tokens.all.v.view().tokens(0, 1);
  const auto gates = tokens.gates.view().tokens(0, 1);
  pe::KvCache<double> cache({1, 2, 9, 4}, {.value_dim = 3});
  EXPECT_REFUSED("needs key_data", cache.append(k, v, forgetting));
  EXPECT_REFUSED("not a multiple", cache.append(k, v, forgetting, {.key_data = gates.heads(0, 3)}));
  cache.append(k, v, pe::NoEncoding{});
  EXPECT_REFUSED("does not hold the key_data", tokens.attend(cache, 0));
  EXPECT_REFUSED("holds 0 numbers", tokens.append(cache, {1}));
  cache.clear();
  cache.append(k, v, forgetting, {.key_data = gates.heads(0, 2)});
  EXPECT_REFUSED("the key_data of 2 heads", tokens.attend(cache, 0));
  EXPECT_REFUSED("holds 1 sums", cache.append(k, v, pe::NoEncoding{}));
  Tensor<double> out({1, 4, 1, 3});
  EXPECT_REFUSED("give it to append", pe::attention(tokens.all.q.view().tokens(0, 1), cache,
                                                    out.view(), forgetting, {.key_data = gates}));

  pe::PagedKvCache<double> paged({1, 2, 128, 4}, {.value_dim = 3});
  tokens.append(paged, 0, {0});
  std::stringstream file;
  cache.save(file);
  EXPECT_REFUSED("holds 2 sums", paged.load(1, file));
  EXPECT_TRUE(close(tokens.attend(paged, 0, {0}), tokens.expected({0})));
}

struct Undeclared {
  static constexpr pe::Stage stages = pe::Stage::scores;
  bool reads_data;

  void add_scores(pe::ScoreTile& tile) const {
    tile.add(reads_data ? tile.key_data(0) : double(tile.sequence()));
  }

  // Members that only share their names with hooks.
  int token_data = 0;
  static void chunk_size(int) {}
};

TEST(TokenData, AHookCannotReadWhatItsEncodingDoesNotDeclare) {
  const Problem<float> problem({.queries = 3, .keys = 5});
  EXPECT_REFUSED("must declare Stage::indices", problem.fused(Undeclared{false}));
  EXPECT_REFUSED("key_data, which needs a key_width", problem.fused(Undeclared{true}));
}

// Each sequence learns a gentle slope, and there are only so many.
struct SlopeBySequence {
  using Scalar = float;
  static constexpr pe::Stage stages = pe::Stage::scores | pe::Stage::indices | pe::Stage::check |
                                      pe::Stage::tables | pe::Stage::backward;
  pe::Table<float> slopes;

  pe::TableList<float> tables() { return {&slopes}; }
  void check(const pe::Call& call) const {
    call.require(call.sequences() <= slopes.rows(), "there are too many sequences");
  }
  void add_scores(pe::ScoreTile& tile) const {
    tile.add_by_distance(
        [&](Position d) { return -slopes.values()(tile.sequence(), 0) * double(std::abs(d)); });
  }
  void add_scores_backward(pe::ScoreGradientTile<float>& tile) const {
    auto gradient = tile.gradient(slopes);
    tile.for_each_distance(
        [&](Position d, float sum) { gradient(tile.sequence(), 0) -= sum * float(std::abs(d)); });
  }
};

TEST(TokenData, CheckEncodingPassesAGentleSlopeForEachSequence) {
  for (const Index rows : {1, 2}) {
    const SlopeBySequence encoding{pe::Table<float>(Eigen::VectorXf::Constant(rows, 0.004F))};
    const pe::CheckReport report = pe::check_encoding(encoding, {.heads = 2, .dim = 4});
    EXPECT_TRUE(report.passed()) << report;
    EXPECT_REFUSED("too many sequences",
                   Problem<float>({.batch = 3, .queries = 1, .keys = 1}).fused(encoding));
  }
}

TEST(TokenData, AnAxisThatThePositionsLackIsRefused) {
  const Problem<float> problem({.queries = 3, .keys = 5});
  const Eigen::MatrixXd table = Eigen::MatrixXd::Ones(32, 4), rows = Eigen::MatrixXd::Ones(7, 16);
  EXPECT_REFUSED("T5Bias reads axis 1",
                 problem.fused(pe::T5Bias<float>(table, pe::T5Direction::causal, {.axis = 1})));
  EXPECT_REFUSED("the axis is 1", problem.fused(Scrambled<float>(rows, rows, pe::Content::query)));
}

struct BoldBound : pe::Forgetting {
  static double score_bound(const pe::ScoreSpan& span) {
    return span.query_sum().min - span.key_sum().min;
  }
};

struct ForgetsItsOwnGate : pe::Forgetting {
  static void add_scores_backward(auto& tile) {
    tile.for_each_pair([&](Index, Index key, double d) { tile.key_sum_gradient(key) -= d; });
  }
};

TEST(TokenData, CheckEncodingFindsAWrongBoundAndAWrongGradient) {
  const auto failures = [](const auto& encoding) {
    std::string names;
    for (const auto& result :
         pe::check_encoding(encoding, {.heads = 2, .dim = 4, .tokens = 40}).results)
      names += result.passed() ? "" : result.name;
    return names;
  };
  EXPECT_EQ(failures(BoldBound{}), "score bound");
  EXPECT_EQ(failures(ForgetsItsOwnGate{}), "gradients of the data");
}

}  // namespace test::key_data_test
