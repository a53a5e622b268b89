/* The caller's own cache and the paged one, fed in pieces, against one pass by the formula. */
#include "check.h"

enum { page = 16, pages = 10, pieces = 4 };

static const int ends[pieces] = {37, 38, 149, tokens};
static Problem p;

static double halved_score(const float* q, const float* k, int head, int distance) {
  (void)head;
  return rotated(q, k, distance / 2.0);
}

/* The pages lie in reverse, and with `has_ids` the positions are halves. */
static double error_in_own_cache(int32_t type, int is_paged, int encodes, int has_ids) {
  static float memory[2][pages * page * kv_heads * dim];
  memset(memory, 0xFF, sizeof memory);
  const int64_t rows = is_paged ? pages : 1, room = (int64_t)pages * page / rows;
  const posenc_tensor keys = posenc_head_major(memory[0], type, rows, kv_heads, room, dim);
  const posenc_tensor values = posenc_token_major(memory[1], type, rows, kv_heads, room, dim);
  const int32_t listed[pages] = {9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
  const posenc_tensor table = posenc_matrix(listed, POSENC_INT32, 1, pages);
  float halves[tokens];
  for (int i = 0; i < tokens; ++i) halves[i] = (float)i / 2;
  posenc_encoding* rope = encoding_of(ROPE);
  for (int i = 0, first = 0; i < pieces; first = ends[i++]) {
    const int count = ends[i] - first;
    const posenc_tensor q = queries_of(p.q + first, count), out = queries_of(p.out + first, count);
    const posenc_tensor k = keys_of(p.k + first, count), v = keys_of(p.v + first, count);
    const posenc_tensor length = posenc_matrix(&ends[i], POSENC_INT32, 1, 1);
    const posenc_tensor ids = posenc_matrix(halves + first, POSENC_FLOAT32, 1, count);
    const posenc_options options = {.size = sizeof options,
                                    .causal = 1,
                                    .query_positions = has_ids ? &ids : NULL,
                                    .key_lengths = &length,
                                    .pages = is_paged ? &table : NULL,
                                    .keys_encoded = encodes};
    OK(posenc_append(&k, &v, &keys, &values, rope, &options));
    OK(posenc_attention(&q, &keys, &values, &out, rope, &options));
  }
  OK(posenc_encoding_free(rope));
  return error_of(&p, has_ids ? halved_score : rope_score, 0, tokens, tokens);
}

/* Two sequences of different lengths get 2 tokens and 1, and nothing else is written. */
static void test_ragged_append(void) {
  float keys[2][5][kv_heads][dim] = {0}, values[2][5][kv_heads][dim] = {0};
  const posenc_tensor all_k = posenc_token_major(keys, POSENC_FLOAT32, 2, kv_heads, 5, dim);
  const posenc_tensor all_v = posenc_token_major(values, POSENC_FLOAT32, 2, kv_heads, 5, dim);
  const posenc_tensor k = keys_of(p.k, 3), v = keys_of(p.v, 3);
  const int64_t starts[] = {0, 2, 3}, sizes[] = {5, 2};
  const posenc_tensor offsets = posenc_matrix(starts, POSENC_INT64, 1, 3);
  const posenc_tensor lengths = posenc_matrix(sizes, POSENC_INT64, 1, 2);
  const posenc_options options = {.size = sizeof options,
                                  .query_offsets = &offsets,
                                  .key_lengths = &lengths,
                                  .keys_encoded = 1};
  posenc_encoding* rope = encoding_of(ROPE);
  OK(posenc_append(&k, &v, &all_k, &all_v, rope, &options));
  const int sources[2][5] = {{-1, -1, -1, 0, 1}, {-1, 2, -1, -1, -1}};
  for (int row = 0; row < 2; ++row) {
    for (int at = 0; at < 5; ++at) {
      const int from = sources[row][at];
      const double key = from < 0 ? 0 : p.k[from][1][0] * cos(at) - p.k[from][1][dim / 2] * sin(at);
      CHECK(fabs(keys[row][at][1][0] - key) < 1e-6);
      CHECK(values[row][at][1][7] == (from < 0 ? 0 : p.v[from][1][7]));
    }
  }
  OK(posenc_encoding_free(rope));
}

static void test_refused_append(void) {
  uint16_t keys[2][2][kv_heads][dim] = {0}, values[2][2][kv_heads][dim] = {0};
  const uint16_t zeros[2][2][kv_heads][dim] = {0};
  float large[3][kv_heads][dim] = {0};
  large[2][1][3] = 7e4F;
  const posenc_tensor all_k = posenc_token_major(keys, POSENC_FLOAT16, 2, kv_heads, 2, dim);
  const posenc_tensor all_v = posenc_token_major(values, POSENC_FLOAT16, 2, kv_heads, 2, dim);
  const posenc_tensor k = keys_of(p.k, 3), too_large = keys_of(large, 3);
  int32_t listed[] = {1, 0}, size = 3;
  const posenc_tensor table = posenc_matrix(listed, POSENC_INT32, 1, 2);
  const posenc_tensor length = posenc_matrix(&size, POSENC_INT32, 1, 1);
  posenc_options options = {.size = sizeof options, .key_lengths = &length, .pages = &table};
  posenc_encoding* rope = encoding_of(ROPE);
  REFUSED("overflow float16", posenc_append(&k, &too_large, &all_k, &all_v, rope, &options));
  REFUSED("overlaps", posenc_append(&k, &k, &all_k, &all_k, rope, &options));
  posenc_options with_ids = options;
  with_ids.key_positions = &table;
  with_ids.keys_encoded = 1;
  REFUSED("query_positions", posenc_append(&k, &k, &all_k, &all_v, rope, &with_ids));
  with_ids.key_positions = NULL;
  posenc_encoding* dynamic = encoding_of("{\"type\": \"rope\", " ROPE_KEYS
                                         ", \"scaling\": {\"type\": \"dynamic_ntk\", "
                                         "\"factor\": 2, \"trained_length\": 2, \"tokens\": 3}}");
  REFUSED("needs raw keys", posenc_append(&k, &k, &all_k, &all_v, dynamic, &with_ids));
  OK(posenc_encoding_free(dynamic));
  REFUSED("own positions", posenc_encode(POSENC_KEYS, &all_k, NULL, rope, &with_ids));
  size = 2;
  REFUSED("3 new tokens", posenc_append(&k, &k, &all_k, &all_v, rope, &options));
  size = 5;
  REFUSED("room for 0 to 4", posenc_append(&k, &k, &all_k, &all_v, rope, &options));
  size = 3;
  listed[1] = 2;
  REFUSED("page 2", posenc_append(&k, &k, &all_k, &all_v, rope, &options));
  listed[1] = 1;
  REFUSED("share a place", posenc_append(&k, &k, &all_k, &all_v, rope, &options));
  CHECK(memcmp(keys, zeros, sizeof keys) == 0 && memcmp(values, zeros, sizeof values) == 0);
  OK(posenc_encoding_free(rope));
}

static void test_encode(void) {
  static Problem turned;
  turned = p;
  const posenc_tensor q = queries_of(turned.q, tokens), out = queries_of(p.out, tokens);
  const posenc_tensor k = keys_of(turned.k, tokens), v = keys_of(p.v, tokens);
  posenc_encoding *rope = encoding_of(ROPE), *none = encoding_of("{\"type\": \"none\"}");
  OK(posenc_encode(POSENC_QUERIES, &q, NULL, rope, NULL));
  OK(posenc_encode(POSENC_KEYS, &k, NULL, rope, NULL));
  REFUSED("the role is 0", posenc_encode(0, &k, NULL, rope, NULL));
  OK(posenc_attention(&q, &k, &v, &out, none, NULL));
  CHECK(error_of(&p, rope_score, 0, tokens, 0) < 1e-5);
  OK(posenc_encoding_free(rope));
  OK(posenc_encoding_free(none));
}

/* Each piece goes to a fork of the sequence before, which is then removed. */
static double error_in_paged_cache(int32_t type, int window) {
  const posenc_cache_settings settings = {.size = sizeof settings,
                                          .type = type,
                                          .heads = kv_heads,
                                          .tokens = (int64_t)pages * page,
                                          .dim = dim,
                                          .page_size = page,
                                          .window = window < tokens ? window : 0};
  posenc_cache* cache = NULL;
  OK(posenc_cache_create(&settings, &cache));
  posenc_encoding* rope = encoding_of(ROPE);
  posenc_options options = {.size = sizeof options, .window = window};
  for (int i = 0, first = 0; i < pieces; first = ends[i++]) {
    const posenc_chunk step = {.sequence = i, .tokens = ends[i] - first};
    const int count = ends[i] - first;
    const posenc_tensor q = queries_of(p.q + first, count), out = queries_of(p.out + first, count);
    const posenc_tensor k = keys_of(p.k + first, count), v = keys_of(p.v + first, count);
    OK(posenc_cache_append(cache, &step, 1, &v, &k, NULL, rope));
    OK(posenc_cache_truncate(cache, i, first));
    OK(posenc_cache_append(cache, &step, 1, &k, &v, NULL, rope));
    OK(posenc_cache_scratch(cache, &step, 1, &q, rope, &options, &options.scratch_bytes));
    options.scratch = malloc(options.scratch_bytes);
    OK(posenc_cache_attention(cache, &step, 1, &q, &out, rope, &options));
    free(options.scratch);
    options.scratch = NULL;
    options.scratch_bytes = 0;
    OK(posenc_cache_fork(cache, i, i + 1));
    OK(posenc_cache_remove(cache, i));
  }
  int64_t size = 0, room = 0;
  OK(posenc_cache_size(cache, pieces, &size, &room));
  CHECK(size == tokens && (window < tokens ? room > 0 : room == 0));
  const posenc_chunk another = {.sequence = 99, .tokens = tokens};
  const posenc_tensor k = keys_of(p.k, tokens);
  EXPECT(POSENC_POOL_FULL, "page", posenc_cache_append(cache, &another, 1, &k, &k, NULL, rope));
  OK(posenc_cache_size(cache, 99, &size, NULL));
  CHECK(size == 0);
  REFUSED("sequence 99", posenc_cache_remove(cache, 99));
  OK(posenc_cache_free(cache));
  OK(posenc_encoding_free(rope));
  return error_of(&p, rope_score, 0, tokens, window);
}

void test_caches(void) {
  fill(&p, sizeof p, 9);
  for (int is_paged = 0; is_paged < 2; ++is_paged) {
    CHECK(error_in_own_cache(POSENC_FLOAT32, is_paged, 1, 0) < 1e-5);
    CHECK(error_in_own_cache(POSENC_FLOAT32, is_paged, 1, 1) < 1e-5);
    CHECK(error_in_own_cache(POSENC_BFLOAT16, is_paged, 0, 0) < 1e-5);
    /* Only a rotated key is rounded, by 2^-11 of its size. */
    CHECK(error_in_own_cache(POSENC_FLOAT16, is_paged, 1, 0) < 5e-4);
  }
  test_ragged_append();
  test_refused_append();
  test_encode();
  CHECK(error_in_paged_cache(POSENC_FLOAT32, tokens) < 1e-5);
  CHECK(error_in_paged_cache(POSENC_FLOAT16, 20) < 5e-4);
  CHECK(error_in_paged_cache(POSENC_INT8, tokens) < 1e-2);
}
