// Attention and encoding on the caller's tensors.
#include "c/src/options.hpp"

namespace posenc::c {
namespace {

detail::CallTensors call_tensors(const posenc_tensor* q, const posenc_tensor* k,
                                 const posenc_tensor* v) {
  const detail::CallTensors tensors{"attention", reals(q, "q"), reals(k, "k"), reals(v, "v")};
  require(tensors.k.format() == tensors.v.format(), "k and v must share a type");
  return tensors;
}

Stage stage_of(std::int32_t role) {
  require(role >= POSENC_QUERIES && role <= POSENC_EMBEDDINGS, "the role is ", role,
          ", but must be POSENC_QUERIES, POSENC_KEYS or POSENC_EMBEDDINGS");
  return role == POSENC_QUERIES ? Stage::queries
         : role == POSENC_KEYS  ? Stage::keys
                                : Stage::embedding;
}

}  // namespace

extern "C" posenc_status posenc_version(std::int32_t* version, const char** instructions) {
  return guarded(__func__, [&] {
    const char* name = active_instruction_set().data();  // Each is a literal.
    if (version) *version = POSENC_VERSION;
    if (instructions) *instructions = name;
  });
}

extern "C" posenc_status posenc_attention(const posenc_tensor* q, const posenc_tensor* k,
                                          const posenc_tensor* v, const posenc_tensor* out,
                                          const posenc_encoding* encoding,
                                          const posenc_options* options) {
  return guarded(__func__, [&] {
    const detail::CallTensors tensors = call_tensors(q, k, v);
    const detail::AnyView to = reals(out, "out");
    const auto products = products_for(tensors.q, to, [&]<class Q>(Q*) {
      return with_type<float, Eigen::half, Eigen::bfloat16>(k->type, "k", []<class T>(T*) {
        return detail::StorageProducts<float>::of_tensors<Q, T, Q>();
      });
    });
    const Options given(options);
    given.require_padding_rows(tensors.k.shape().batch);
    detail::forward_pass<float>(tensors, hooks_of(encoding), *given, products, to);
  });
}

extern "C" posenc_status posenc_attention_scratch(const posenc_tensor* q, const posenc_tensor* k,
                                                  const posenc_tensor* v,
                                                  const posenc_encoding* encoding,
                                                  const posenc_options* options,
                                                  std::size_t* bytes) {
  return guarded(__func__, [&] {
    required(bytes, "bytes") = scratch_for(
        detail::forward_bytes<float>(call_tensors(q, k, v), hooks_of(encoding), *Options(options)));
  });
}

extern "C" posenc_status posenc_encode(std::int32_t role, const posenc_tensor* x,
                                       const posenc_tensor* positions,
                                       const posenc_encoding* encoding,
                                       const posenc_options* options) {
  return guarded(__func__, [&] {
    const Options given(options);
    const bool moves_tokens = source_of(given->query_positions).given ||
                              source_of(given->key_positions).given ||
                              layout_of(given->query_sequences).offsets ||
                              layout_of(given->key_sequences).offsets || given->pages;
    require(positions || !moves_tokens,
            "the options have positions, offsets or pages, so give x's own positions");
    const Positions at = given.positions(positions, "the positions");
    detail::encode_pass<float>({"encode", stage_of(role), reals(x, "x"), source_of(at)},
                               hooks_of(encoding), given->executor);
  });
}

}  // namespace posenc::c
