// A request's number is its sequence's id in every layer's cache. All layers have the same pages
// free, so the first answers for them all.
#include "serve.hpp"

#include <algorithm>

namespace llama {
namespace {

class Server {
 public:
  Server(const Model& model, const std::vector<Request>& requests, ServerLimits limits)
      : model_(model), requests_(requests), limits_(limits) {
    const pe::hf::Config& config = model.config;
    const pe::Shape pool{
        .heads = config.kv_heads(), .tokens = limits.pool_tokens, .dim = config.head_dim()};
    for (Index layer = 0; layer < config.layers(); ++layer) caches_.emplace_back(pool);
    for (const Request& request : requests) {
      require_known(model, request.prompt);
      if (request.count > 0) waiting_.push_back(std::ssize(texts_));
      texts_.push_back(request.prompt);
    }
  }

  Served run() {
    while (!waiting_.empty() || !running_.empty()) {
      std::vector<pe::Chunk> step = plan();
      while (!caches_[0].fits(step)) {
        preempt();
        step = plan_running();
      }
      advance(step);
    }
    for (std::size_t id = 0; id < texts_.size(); ++id)
      served_.replies.emplace_back(texts_[id].end() - requests_[id].count, texts_[id].end());
    return served_;
  }

 private:
  Index fed(Index id) const { return caches_[0].contains(id) ? caches_[0].size(id) : 0; }
  Index unfed(Index id) const { return std::ssize(texts_[id]) - fed(id); }

  // A request joins once the prompts before it are in the cache, where it can share them.
  std::vector<pe::Chunk> plan() {
    const bool all_decode = std::ranges::all_of(running_, [&](Index id) { return unfed(id) == 1; });
    if (all_decode && !waiting_.empty() && (!pool_is_tight_ || running_.empty())) admit();
    return plan_running();
  }

  std::vector<pe::Chunk> plan_running() const {
    std::vector<pe::Chunk> step;
    Index room = limits_.step_tokens;
    for (const Index id : running_) {
      step.push_back({.sequence = id, .tokens = std::min(unfed(id), room)});
      room -= step.back().tokens;
    }
    return step;
  }

  void admit() {
    const Index id = waiting_.front();
    waiting_.erase(waiting_.begin());
    const std::vector<Token>& text = texts_[id];
    Index longest = 0;
    for (const Index other : running_) {
      // The last token is fed in any case, for its logits.
      const auto end = text.begin() + std::min(fed(other), std::ssize(text) - 1);
      const Index same =
          std::mismatch(text.begin(), end, texts_[other].begin()).first - text.begin();
      if (same <= longest) continue;
      longest = same;
      for (auto& cache : caches_) {
        cache.fork(other, id);
        cache.truncate(id, same);
      }
    }
    served_.shared_tokens += longest;
    running_.push_back(id);
  }

  // The youngest request gives up its pages, and is fed anew once another has finished.
  void preempt() {
    const Index id = running_.back();
    pe::require(running_.size() > 1, "request ", id, " alone does not fit the pool of ",
                limits_.pool_tokens, " tokens");
    stop(id);
    waiting_.insert(waiting_.begin(), id);
    pool_is_tight_ = true;
  }

  void stop(Index id) {
    std::erase(running_, id);
    for (auto& cache : caches_) {
      if (cache.contains(id)) cache.remove(id);
    }
  }

  void advance(const std::vector<pe::Chunk>& step) {
    std::vector<Token> tokens;
    Index longest = 0;
    for (const auto [id, count] : step) {
      std::copy_n(texts_[id].begin() + fed(id), count, std::back_inserter(tokens));
      longest = std::max(longest, fed(id) + count);
    }
    const Matrix hidden =
        forward(model_, tokens, [&](Index index, Input q, Input k, Input v, pe::View<float> out) {
          const auto layer = model_.config.layer<float>(index, longest);
          caches_[index].append(step, k, v, layer.encoding);
          pe::attention(q, caches_[index], step, out, layer.encoding, layer.options);
        });
    Index end = 0;
    for (const auto [id, count] : step) {
      end += count;
      if (unfed(id) > 0) continue;
      logits(model_, hidden.row(end - 1)).row(0).maxCoeff(&texts_[id].emplace_back());
      if (std::ssize(texts_[id]) < std::ssize(requests_[id].prompt) + requests_[id].count) continue;
      stop(id);
      pool_is_tight_ = false;
    }
    ++served_.steps;
  }

  const Model& model_;
  const std::vector<Request>& requests_;
  ServerLimits limits_;
  std::vector<pe::PagedKvCache<float>> caches_;
  std::vector<std::vector<Token>> texts_;  // Each prompt, and its reply so far.
  std::vector<Index> waiting_;
  std::vector<Index> running_;
  bool pool_is_tight_ = false;
  Served served_;
};

}  // namespace

Served serve(const Model& model, const std::vector<Request>& requests, ServerLimits limits) {
  return Server(model, requests, limits).run();
}

}  // namespace llama
