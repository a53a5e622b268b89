// Both caches, in each storage type.
#include <atomic>
#include <mutex>
#include <sstream>
#include <thread>
#include <variant>

#include "gil.hpp"
#include "options.hpp"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace binding {
namespace {

using Step = std::vector<std::pair<std::int64_t, Index>>;
using OptionalIndex = std::optional<Index>;

/// The threads that are using a cache, which a forked child would find locked for ever. A thread
/// joins them while it has the GIL, so none joins while Python waits to fork.
std::atomic<int> cache_users = 0;

struct LeavesCacheUsers {
  ~LeavesCacheUsers() { --cache_users; }
};

[[maybe_unused]] void wait_for_cache_users() {
  while (cache_users > 0) std::this_thread::yield();
}

/// Calls run without the GIL, so a lock keeps two threads from changing one cache.
template <template <class> class Kind>
class AnyCache {
 public:
  template <class CacheOptions>
  AnyCache(std::string_view dtype, const pe::Shape& shape, const CacheOptions& options)
      : cache_(make(dtype, shape, options)) {}

  template <class Use>
  auto use(const Use& use_cache) {
    ++cache_users;
    const WithoutGil released;
    const LeavesCacheUsers leaves;
    const std::lock_guard lock(mutex_);
    return std::visit(use_cache, cache_);
  }

 private:
  using Variant = std::variant<Kind<float>, Kind<double>, Kind<Eigen::half>, Kind<Eigen::bfloat16>,
                               Kind<pe::Int8>>;

  template <class CacheOptions>
  static Variant make(std::string_view dtype, const pe::Shape& shape, const CacheOptions& options) {
    if (dtype == "float32") return Kind<float>(shape, options);
    if (dtype == "float64") return Kind<double>(shape, options);
    if (dtype == "float16") return Kind<Eigen::half>(shape, options);
    if (dtype == "bfloat16") return Kind<Eigen::bfloat16>(shape, options);
    pe::require(dtype == "int8", "a cache's dtype is ", dtype,
                ", but must be float32, float64, float16, bfloat16 or int8");
    return Kind<pe::Int8>(shape, options);
  }

  Variant cache_;
  std::mutex mutex_;
};

template <class T>
using RingOf = pe::KvCache<T>;
template <class T>
using PagedOf = pe::PagedKvCache<T>;
using Ring = AnyCache<RingOf>;
using Paged = AnyCache<PagedOf>;

pe::KeyStorage storage(bool raw_keys) {
  return raw_keys ? pe::KeyStorage::raw : pe::KeyStorage::automatic;
}

std::vector<pe::Chunk> chunks_of(const Step& step) {
  std::vector<pe::Chunk> chunks;
  for (const auto& [sequence, tokens] : step) chunks.push_back({sequence, tokens});
  return chunks;
}

/// `sequence` is nothing for a KvCache.
template <class Cache, class... Sequence>
void bind_contents(nb::class_<Cache>& cache) {
  cache.def("save", [](Cache& self, Sequence... sequence, std::string_view label) {
    std::ostringstream out;
    self.use([&](auto& held) { held.save(sequence..., out, label); });
    const std::string bytes = std::move(out).str();
    return nb::bytes(bytes.data(), bytes.size());
  });
  cache.def("load",
            [](Cache& self, Sequence... sequence, const nb::bytes& bytes, std::string_view label) {
              std::istringstream in(std::string(bytes.c_str(), bytes.size()));
              self.use([&](auto& held) { held.load(sequence..., in, label); });
            });
  cache.def("read",
            [](Cache& self, Sequence... sequence, const Output& k, const Output& v, Index first) {
              const auto read = [&]<class T>(T) {
                self.use([&](auto& held) {
                  held.read(sequence..., view_of<T>(k, "k"), view_of<T>(v, "v"), first);
                });
              };
              holds<double>(k) ? read(double{}) : read(float{});
            });
}

/// `out` takes the results, or else the weights. `step` is nothing for a KvCache.
template <class S, class Cache, class... Steps>
void bind_attention(nb::class_<Cache>& bound) {
  bound.def("attention", [](Cache& self, const pe::AnyEncoding<S>& encoding, const Steps&... step,
                            const Input& queries, const Output& out, bool is_weights,
                            const nb::dict& given, Index threads) {
    const Options options(given, threads);
    const auto attend = [&](const auto& cache, const auto&... chunks) {
      with_type<S>(queries, [&]<class T>(T) {
        const auto q = view_of<const T>(queries, "q");
        const auto to = view_of<T>(out, "out");
        if (is_weights) return pe::attention_weights(q, cache, chunks..., to, encoding, *options);
        pe::attention(q, cache, chunks..., to, encoding, *options);
      });
    };
    self.use([&](const auto& cache) { attend(cache, chunks_of(step)...); });
  });
}

template <class S>
void bind_calls(nb::class_<Ring>& ring, nb::class_<Paged>& paged) {
  using Encoding = const pe::AnyEncoding<S>&;
  ring.def("append", [](Ring& self, Encoding encoding, const Input& k, const Input& v,
                        const nb::dict& given) {
    const Options options(given);
    self.use([&](auto& cache) {
      with_type<S>(k, [&]<class T>(T) {
        cache.append(view_of<const T>(k, "k"), view_of<const T>(v, "v"), encoding,
                     {.positions = (*options).key_positions, .key_data = (*options).key_data});
      });
    });
  });
  paged.def("append", [](Paged& self, Encoding encoding, const Step& step, const Input& k,
                         const Input& v, const std::vector<std::int64_t>& parents,
                         const nb::dict& given) {
    const Options options(given);
    const pe::AppendOptions extras{(*options).key_positions,
                                   parents.empty() ? pe::Integers() : parents, (*options).key_data};
    self.use([&](auto& cache) {
      with_type<S>(k, [&]<class T>(T) {
        cache.append(chunks_of(step), view_of<const T>(k, "k"), view_of<const T>(v, "v"), encoding,
                     extras);
      });
    });
  });
  ring.def("erase", [](Ring& self, Encoding encoding, Index first, Index count) {
    self.use([&](auto& cache) { cache.erase(first, count, encoding); });
  });
  paged.def("erase",
            [](Paged& self, Encoding encoding, std::int64_t sequence, Index first, Index count) {
              self.use([&](auto& cache) { cache.erase(sequence, first, count, encoding); });
            });
  bind_attention<S, Ring>(ring);
  bind_attention<S, Paged, Step>(paged);
}

}  // namespace

// The name of a cache's method, and a call of it, whatever the cache's storage type.
#define POSENC_METHOD(name) #name, [](auto& cache, auto... given) { return cache.name(given...); }

template <class... Arguments, class Cache, class Call>
void bind_method(nb::class_<Cache>& bound, const char* name, Call call) {
  bound.def(name, [call](Cache& self, Arguments... given) {
    return self.use([&](auto& cache) { return call(cache, given...); });
  });
}

void bind_caches(nb::module_& module) {
  using Id = std::int64_t;
#ifndef _WIN32
  pthread_atfork(&wait_for_cache_users, nullptr, nullptr);
#endif
  using Ids = const std::vector<Id>&;
  nb::class_<Ring> ring(module, "KvCache");
  ring.def("__init__",
           [](Ring* self, std::string_view dtype, Index batch, Index heads, Index tokens, Index dim,
              Index value_dim, bool raw_keys, OptionalIndex keep_first, OptionalIndex first_head) {
             pe::KvCacheOptions options{value_dim, storage(raw_keys), {}, first_head};
             if (keep_first) options.rolling = pe::Rolling{*keep_first};
             new (self) Ring(dtype, {batch, heads, tokens, dim}, options);
           })
      .def("reorder",
           [](Ring& self, Ids sources) { self.use([&](auto& cache) { cache.reorder(sources); }); });
  bind_method(ring, POSENC_METHOD(size));
  bind_method(ring, POSENC_METHOD(capacity));
  bind_method(ring, POSENC_METHOD(evicted));
  bind_method(ring, POSENC_METHOD(keys_encoded));
  bind_method<Index>(ring, POSENC_METHOD(fits));
  bind_method<Index>(ring, POSENC_METHOD(next_position));
  bind_method<Index>(ring, POSENC_METHOD(truncate));
  nb::class_<Paged> paged(module, "PagedKvCache");
  paged
      .def("__init__",
           [](Paged* self, std::string_view dtype, Index heads, Index tokens, Index dim,
              Index value_dim, bool raw_keys, Index page_size, OptionalIndex window,
              Index keep_first, Index rollback, OptionalIndex first_head) {
             pe::PagedKvCacheOptions options{
                 value_dim, storage(raw_keys), page_size, {}, first_head};
             if (window) options.window = pe::CacheWindow{*window, keep_first, rollback};
             new (self) Paged(dtype, {1, heads, tokens, dim}, options);
           })
      .def("fits",
           [](Paged& self, const Step& step) {
             return self.use([&](auto& cache) { return cache.fits(chunks_of(step)); });
           })
      .def("fork", [](Paged& self, const std::vector<std::pair<Id, Id>>& pairs) {
        std::vector<pe::Fork> forks(pairs.size());
        for (std::size_t i = 0; i < pairs.size(); ++i) forks[i] = {pairs[i].first, pairs[i].second};
        self.use([&](auto& cache) { cache.fork(forks); });
      });
  bind_method(paged, POSENC_METHOD(capacity));
  bind_method(paged, POSENC_METHOD(free_tokens));
  bind_method(paged, POSENC_METHOD(sequences));
  bind_method<Id>(paged, POSENC_METHOD(contains));
  bind_method<Id>(paged, POSENC_METHOD(size));
  bind_method<Id>(paged, POSENC_METHOD(keys_encoded));
  bind_method<Id>(paged, POSENC_METHOD(next_position));
  bind_method<Id, Index>(paged, POSENC_METHOD(truncate));
  bind_method<Id, Index>(paged, POSENC_METHOD(accept));
  bind_method<Id>(paged, POSENC_METHOD(remove));
  bind_contents<Ring>(ring);
  bind_contents<Paged, Id>(paged);
  bind_calls<float>(ring, paged);
  bind_calls<double>(ring, paged);
}

}  // namespace binding
