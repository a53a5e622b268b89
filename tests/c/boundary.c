/* Bad pointers, structs and sizes get a status, and structs of other versions work. */
#include "check.h"

static Problem p;

static void test_bad_tensors(const posenc_encoding* rope) {
  const posenc_tensor q = queries_of(p.q, tokens), out = queries_of(p.out, tokens);
  const posenc_tensor k = keys_of(p.k, tokens);
  static Problem before;
  before = p;
#define REFUSED_WITH(change, cause)                                   \
  do {                                                                \
    posenc_tensor bad = q;                                            \
    change;                                                           \
    REFUSED(cause, posenc_attention(&bad, &k, &k, &out, rope, NULL)); \
  } while (0)
  REFUSED_WITH(bad.size = 0, "the size of q is 0");
  REFUSED_WITH(bad.data = NULL, "the data of q is null");
  REFUSED_WITH(bad.data = (const char*)p.q + 1, "not aligned");
  REFUSED_WITH(bad.data = p.out, "overlaps");
  REFUSED_WITH(bad.type = 0, "unknown type 0");
  REFUSED_WITH(bad.type = POSENC_INT32, "q cannot be of int32");
  REFUSED_WITH(bad.shape[2] = -1, "negative");
  REFUSED_WITH(bad.shape[1] = 3, "heads");
  REFUSED_WITH(bad.strides[3] = 2, "the last stride of q is 2");
  REFUSED_WITH(bad.strides[2] = -dim, "must not be negative");
  REFUSED_WITH(bad = posenc_head_major(p.q, POSENC_FLOAT32, 9, INT64_MAX, INT64_MAX, 9),
               "overflow");
  REFUSED("posenc_attention: k is null", posenc_attention(&q, NULL, &k, &out, rope, NULL));
  REFUSED("the encoding is null", posenc_attention(&q, &k, &k, &out, NULL, NULL));
  const posenc_options no_pool = {.size = sizeof no_pool, .threads = 4};
  REFUSED("no function", posenc_attention(&q, &k, &k, &out, rope, &no_pool));
  const posenc_options no_memory = {.size = sizeof no_memory, .scratch_bytes = 100};
  REFUSED("scratch is null", posenc_attention(&q, &k, &k, &out, rope, &no_memory));
  const posenc_options no_matrix = {.size = sizeof no_matrix, .sinks = &q};
  REFUSED("must be a matrix", posenc_attention(&q, &k, &k, &out, rope, &no_matrix));
  const int8_t flags[tokens] = {1};
  const posenc_tensor upright = posenc_matrix(flags, POSENC_INT8, tokens, 1);
  const posenc_options transposed = {.size = sizeof transposed, .padding = &upright};
  REFUSED("150 rows", posenc_attention(&q, &k, &k, &out, rope, &transposed));
  CHECK(memcmp((const char*)&before, (const char*)&p, sizeof p) == 0);
}

static void test_other_versions(const posenc_encoding* rope) {
  const posenc_tensor q = queries_of(p.q, tokens), out = queries_of(p.out, tokens);
  const posenc_tensor k = keys_of(p.k, tokens), v = keys_of(p.v, tokens);
  /* It is on the heap, so that the sanitizer sees any reading past its end. */
  struct Older {
    size_t size;
    int64_t causal;
  }* older = malloc(sizeof *older);
  *older = (struct Older){sizeof *older, 1};
  OK(posenc_attention(&q, &k, &v, &out, rope, (const posenc_options*)older));
  CHECK(error_of(&p, rope_score, 0, tokens, tokens) < 1e-5);
  free(older);

  struct {
    posenc_options known;
    int64_t later;
  } newer = {{.size = sizeof newer, .window = 5}, 0};
  OK(posenc_attention(&q, &k, &v, &out, rope, &newer.known));
  CHECK(error_of(&p, rope_score, 0, tokens, 5) < 1e-5);
  newer.later = 1;
  REFUSED("this version of posenc lacks", posenc_attention(&q, &k, &v, &out, rope, &newer.known));

  posenc_config* config = NULL;
  OK(posenc_config_read("examples/describe_config/config.json", NULL, &config));
  posenc_layer layer = {.size = offsetof(posenc_layer, heads), .heads = -7};
  OK(posenc_config_layer(config, 0, &layer));
  CHECK(layer.has_attention == 1 && layer.heads == -7);
  OK(posenc_config_free(config));
}

static void test_null_and_empty(const posenc_encoding* rope) {
  REFUSED("is null", posenc_encoding_create(ROPE, NULL, 0, NULL));
  posenc_encoding* none = NULL;
  REFUSED("is null", posenc_encoding_create(NULL, NULL, 0, &none));
  REFUSED("is null", posenc_encoding_create(ROPE, NULL, 1, &none));
  REFUSED("is null", posenc_config_encoding(NULL, 0, 1, NULL, 0, &none));
  REFUSED("is null", posenc_cache_size(NULL, 0, NULL, NULL));
  OK(posenc_encoding_free(NULL));
  OK(posenc_config_free(NULL));
  OK(posenc_cache_free(NULL));
  const posenc_tensor nothing = posenc_head_major(NULL, POSENC_FLOAT32, 1, 2, 0, dim);
  const posenc_options encodes = {.size = sizeof encodes, .keys_encoded = 1};
  OK(posenc_attention(&nothing, &nothing, &nothing, &nothing, rope, NULL));
  OK(posenc_append(&nothing, &nothing, &nothing, &nothing, rope, &encodes));

/* AddressSanitizer ends the program where `new` would throw. */
#ifndef __SANITIZE_ADDRESS__
  const posenc_cache_settings huge = {.size = sizeof huge,
                                      .type = POSENC_FLOAT32,
                                      .heads = 1 << 20,
                                      .tokens = 1 << 12,
                                      .dim = 1 << 16};
  posenc_cache* cache = NULL;
  EXPECT(POSENC_NO_MEMORY, "memory", posenc_cache_create(&huge, &cache));
#endif
}

void test_boundary(void) {
  fill(&p, sizeof p, 10);
  posenc_encoding* rope = encoding_of(ROPE);
  test_bad_tensors(rope);
  test_other_versions(rope);
  test_null_and_empty(rope);
  OK(posenc_encoding_free(rope));
}
