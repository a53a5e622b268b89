// The paged cache.
#include "c/src/options.hpp"

struct posenc_cache {
  std::int64_t type;
  posenc::detail::CacheHandle<> handle;

  friend const posenc::detail::CacheHandle<>& handle_of(const posenc_cache& self) {
    return self.handle;
  }
};

namespace posenc::c {
namespace {

template <class Use>
auto with_storage(std::int64_t type, const Use& use) {
  return with_type<float, Eigen::half, Eigen::bfloat16, Int8>(type, "the cache", use);
}

std::span<const Chunk> step_of(const posenc_chunk* step, std::size_t chunks) {
  static_assert(sizeof(Chunk) == sizeof(posenc_chunk) &&
                offsetof(Chunk, tokens) == offsetof(posenc_chunk, tokens));
  return required(reinterpret_cast<const Chunk*>(step), chunks, "the step");
}

template <class Cache>
auto& handle_in(Cache* cache) {
  return required(cache, "the cache").handle;
}

}  // namespace

extern "C" posenc_status posenc_cache_create(const posenc_cache_settings* settings,
                                             posenc_cache** cache) {
  return guarded(__func__, [&] {
    posenc_cache*& result = required(cache, "the place for the cache");
    const posenc_cache_settings given = current(settings, "the settings");
    const detail::CacheSettings wanted{
        .type = with_storage(given.type, []<class T>(T*) { return detail::AnyView(View<T>()); }),
        .shape = {1, given.heads, given.tokens, given.dim},
        .value_dim = given.value_dim != 0 ? given.value_dim : given.dim,
        .first_kv_head = {},
        .rolling = {},
        .page_size = given.page_size != 0 ? given.page_size : PagedKvCacheOptions().page_size,
        .window = given.window != 0 ? std::optional(CacheWindow{given.window}) : std::nullopt};
    result = new posenc_cache{given.type, detail::CacheHandle<>(wanted)};
  });
}

extern "C" posenc_status posenc_cache_free(posenc_cache* cache) {
  return guarded(__func__, [&] { delete cache; });
}

extern "C" posenc_status posenc_cache_append(posenc_cache* cache, const posenc_chunk* step,
                                             std::size_t chunks, const posenc_tensor* k,
                                             const posenc_tensor* v, const posenc_tensor* positions,
                                             const posenc_encoding* encoding) {
  return guarded(__func__, [&] {
    AppendOptions options;
    if (positions) {
      options.positions = with_matrix<std::int32_t, std::int64_t, float>(
          positions, "the positions",
          [](auto ids, Index axes, Index) { return Positions::ids(ids, {.axes = axes}); });
    }
    detail::append_pass<float>("append", handle_in(cache).state("append"), step_of(step, chunks),
                               reals(k, "k"), reals(v, "v"), hooks_of(encoding), options);
  });
}

extern "C" posenc_status posenc_cache_attention(const posenc_cache* cache, const posenc_chunk* step,
                                                std::size_t chunks, const posenc_tensor* q,
                                                const posenc_tensor* out,
                                                const posenc_encoding* encoding,
                                                const posenc_options* options) {
  return guarded(__func__, [&] {
    const detail::CacheCall call("attention", reals(q, "q"), required(cache, "the cache"),
                                 step_of(step, chunks));
    const detail::AnyView to = reals(out, "out");
    const auto products = products_for(call.q, to, [&]<class Q>(Q*) {
      return with_storage(cache->type, []<class T>(T*) {
        return detail::StorageProducts<float>::of_cache<Q, T, Q>();
      });
    });
    detail::cached_forward_pass<float>(call, hooks_of(encoding), *Options(options), products, to);
  });
}

extern "C" posenc_status posenc_cache_scratch(const posenc_cache* cache, const posenc_chunk* step,
                                              std::size_t chunks, const posenc_tensor* q,
                                              const posenc_encoding* encoding,
                                              const posenc_options* options, std::size_t* bytes) {
  return guarded(__func__, [&] {
    const detail::CacheCall call("attention", reals(q, "q"), required(cache, "the cache"),
                                 step_of(step, chunks));
    required(bytes, "bytes") = scratch_for(
        detail::cached_forward_bytes<float>(call, hooks_of(encoding), *Options(options)));
  });
}

extern "C" posenc_status posenc_cache_fork(posenc_cache* cache, std::int64_t from,
                                           std::int64_t to) {
  return guarded(__func__, [&] {
    const Fork fork{from, to};
    handle_in(cache).fork("fork", {&fork, 1});
  });
}

extern "C" posenc_status posenc_cache_truncate(posenc_cache* cache, std::int64_t sequence,
                                               std::int64_t tokens) {
  return guarded(__func__, [&] { handle_in(cache).truncate("truncate", {sequence}, tokens); });
}

extern "C" posenc_status posenc_cache_remove(posenc_cache* cache, std::int64_t sequence) {
  return guarded(__func__, [&] { handle_in(cache).remove("remove", sequence); });
}

extern "C" posenc_status posenc_cache_size(const posenc_cache* cache, std::int64_t sequence,
                                           std::int64_t* tokens, std::int64_t* free_tokens) {
  return guarded(__func__, [&] {
    const detail::CacheHandle<>& handle = handle_in(cache);
    if (tokens) *tokens = handle.find(sequence).value_or(detail::SequenceFacts{}).size;
    if (free_tokens) *free_tokens = handle.facts().free_tokens;
  });
}

}  // namespace posenc::c
