// Attention over either cache.
#pragma once

#include "posenc/impl/cache/step.hpp"
#include "posenc/impl/call/cache_validation.hpp"
#include "posenc/impl/forward/cascade.hpp"
#include "posenc/impl/forward/forms.hpp"

namespace posenc::detail {

template <class S>
void cached_forward_pass(const CacheCall& cache_call, const Hooks<S>& hooks,
                         const AttentionOptions& options, const StorageProducts<S>& products,
                         const AnyView& out) {
  Scratch scratch(options.workspace);
  CacheStep step(cache_call, hooks, options, scratch);
  EncodedCall<S> call(step.tensors(), hooks, options, KeysRead::within_window);
  validate_cache(call);
  validate_output(call, out);
  call.use(products);
  FormFiller<S>(cache_call.cache, call, step.cached()).run();
  if (may_share_prefixes(call)) {
    auto prefixes = scratch.make<SharedPrefixes>(call);
    if (prefixes.find())
      return scratch.make<Cascade<S>>(call).run(prefixes, products, out, scratch);
  }
  run_forward(call, products, out, scratch);
}

template <class S>
std::size_t cached_forward_bytes(const CacheCall& cache_call, const Hooks<S>& hooks,
                                 const AttentionOptions& options) {
  Scratch scratch;
  const CacheStep step(cache_call, hooks, options, scratch, /*is_future=*/true);
  CallTensors tensors = step.tensors();
  tensors.runs_softmax = false;  // As in forward_bytes.
  EncodedCall<S> call(tensors, hooks, options, KeysRead::within_window);
  const CacheState& cache = cache_call.cache;
  cache.expect_forms(hooks);
  const Index most_keys =
      cache.store.page_size * (cache.is_batch() ? 1 : cache.store.pool().size());
  return most_over_products(call, [&] {
    Index lists = step.bytes(), kernels = Forward<S>(call, most_keys).bytes();
    if (may_share_prefixes(call)) {
      lists += bytes_of<SharedPrefixes>(call) + bytes_of<Cascade<S>>(call);
      kernels = std::max(kernels, Cascade<S>::most_kernel_bytes(call, most_keys));
    }
    return lists + kernels;
  });
}

}  // namespace posenc::detail
