// What both caches are made of: a handle to the one engine in impl/cache.
#pragma once

#include <iosfwd>
#include <string_view>
#include <vector>

#include "posenc/arguments/cache_options.hpp"
#include "posenc/attention/passes.hpp"

namespace posenc::detail {

/// An argument that is an array, a braced list or a single item.
template <class T>
class Items : public std::span<const T> {
 public:
  Items() = default;
  Items(const T& one) : std::span<const T>(&one, 1) {}
  Items(std::initializer_list<T> list) : std::span<const T>(list.begin(), list.size()) {}

  template <std::convertible_to<std::span<const T>> Array>
  Items(const Array& array) : std::span<const T>(array) {}
};

struct CacheSettings {
  AnyView type;  // An empty tensor in the storage type.
  Shape shape;
  Index value_dim = 0;
  KeyStorage keys = KeyStorage::automatic;
  std::optional<Index> first_kv_head;
  std::optional<Rolling> rolling;
  std::optional<Index> page_size = {};  // Unset in a KvCache.
  std::optional<CacheWindow> window = {};
};

struct CacheFacts {
  Shape shape{0, 0, 0, 0};  // With the capacity for its tokens.
  Index page_size = 0;
  Index free_tokens = 0;
  bool rolls = false;
};

struct SequenceFacts {
  Index size = 0;
  Index evicted = 0;
  bool keys_encoded = false;
};

/// One sequence of a pool, or all the rows of a batch.
struct SequenceIds {
  std::int64_t first = 0;
  Index count = 1;
};

class CacheState;

/// Each `call` names the public function, for its errors. This is a template so that a program
/// compiles only the members that it uses.
template <class Unused = void>
class CacheHandle {
 public:
  explicit CacheHandle(const CacheSettings& settings);
  CacheHandle(const CacheHandle& other);
  CacheHandle(CacheHandle&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  CacheHandle& operator=(const CacheHandle& other) { return *this = CacheHandle(other); }
  CacheHandle& operator=(CacheHandle&& other) noexcept {
    CacheHandle taken(std::move(other));
    std::swap(state_, taken.state_);
    return *this;
  }
  ~CacheHandle();

  CacheState& state(const char* call) const {
    require(state_ != nullptr, call, ": the cache has been moved from; assign it another first");
    return *state_;
  }

  // To these two, a cache that has been moved from is empty.
  CacheFacts facts() const;
  std::optional<SequenceFacts> find(std::int64_t id) const;

  Position next_position(const char* call, std::int64_t id) const;
  std::vector<std::int64_t> sequences(const char* call) const;
  bool fits(const char* call, std::span<const Chunk> step) const;
  void fork(const char* call, std::span<const Fork> forks);
  void reorder(const char* call, std::span<const Chunk> step, const Integers& sources);
  void truncate(const char* call, SequenceIds ids, Index tokens);
  void accept(const char* call, std::int64_t id, Index last_draft);
  void remove(const char* call, std::int64_t id);
  void read(const char* call, SequenceIds ids, Index first, const AnyView& k,
            const AnyView& v) const;
  void save(const char* call, SequenceIds ids, std::ostream& out, std::string_view label) const;
  void load(const char* call, SequenceIds ids, std::istream& in, std::string_view label);

 private:
  CacheState* state_;
};

/// Attention over a cache. The step is empty for a KvCache.
struct CacheCall {
  template <class Cache>
  CacheCall(const char* call, const AnyView& queries, const Cache& keys,
            std::span<const Chunk> chunks = {})
      : name(call), q(queries), cache(handle_of(keys).state(call)), step(chunks) {}

  const char* name;
  AnyView q;
  const CacheState& cache;
  std::span<const Chunk> step;
};

// The passes over a cache, like those in passes.hpp.

template <class S>
void append_pass(const char* call, CacheState& cache, std::span<const Chunk> step, const AnyView& k,
                 const AnyView& v, const Hooks<S>& hooks, const AppendOptions& options);

template <class S>
void erase_pass(const char* call, CacheState& cache, SequenceIds ids, Index first, Index count,
                const Hooks<S>& hooks);

template <class S>
void cached_forward_pass(const CacheCall& call, const Hooks<S>& hooks,
                         const AttentionOptions& options, const StorageProducts<S>& products,
                         const AnyView& out);

/// The scratch memory of cached_forward_pass, however full the cache becomes.
template <class S>
std::size_t cached_forward_bytes(const CacheCall& call, const Hooks<S>& hooks,
                                 const AttentionOptions& options);

template <class S>
void cached_weights_pass(const CacheCall& call, const Hooks<S>& hooks,
                         const AttentionOptions& options, const WeightsOptions& choice,
                         const AnyView& out);

/// The type that keys stored as T are moved in.
template <class E, class T>
using ScalarToMove = ScalarOf<E, std::conditional_t<std::same_as<T, double>, double, float>>;

}  // namespace posenc::detail
