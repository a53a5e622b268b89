/* What each option does, and the caller's threads and scratch memory. */
#include <pthread.h>

#include "check.h"

static Problem p;

static posenc_status attend(const char* settings, const posenc_options* options) {
  const posenc_tensor q = queries_of(p.q, tokens), out = queries_of(p.out, tokens);
  const posenc_tensor k = keys_of(p.k, tokens), v = keys_of(p.v, tokens);
  posenc_encoding* encoding = encoding_of(settings);
  memset(p.out, 0xFF, sizeof p.out);
  const posenc_status status = posenc_attention(&q, &k, &v, &out, encoding, options);
  OK(posenc_encoding_free(encoding));
  return status;
}

static double capped_score(const float* q, const float* k, int head, int distance) {
  (void)head, (void)distance;
  return 2 * tanh(0.7 * dot(q, k) / 2);
}

static double doubled_score(const float* q, const float* k, int head, int distance) {
  (void)head;
  return rotated(q, k, 2 * distance);
}

static void test_masks_and_scores(void) {
  OK(attend(ROPE, NULL));
  CHECK(error_of(&p, rope_score, 0, tokens, 0) < 1e-5);
  OK(attend(ROPE, &(posenc_options){.size = sizeof(posenc_options), .window = 17}));
  CHECK(error_of(&p, rope_score, 0, tokens, 17) < 1e-5);
  OK(attend("{\"type\": \"none\"}",
            &(posenc_options){.size = sizeof(posenc_options), .scale = 0.7, .softcap = 2}));
  CHECK(error_of(&p, capped_score, 0, tokens, 0) < 1e-5);

  /* Each of these leaves the first 100 keys. */
  int64_t flags[tokens], ids[tokens];
  float biases[tokens];
  for (int i = 0; i < tokens; ++i) {
    flags[i] = i < 100;
    biases[i] = i < 100 ? 0 : -INFINITY;
    ids[i] = 1000000 + 2 * i;
  }
  const int32_t offsets[] = {0, 100, tokens};
  const posenc_tensor padding = posenc_matrix(flags, POSENC_INT64, 1, tokens);
  const posenc_tensor bias = posenc_matrix(biases, POSENC_FLOAT32, 1, tokens);
  const posenc_tensor packed = posenc_matrix(offsets, POSENC_INT32, 1, 3);
  const posenc_options three[] = {
      {.size = sizeof three[0], .padding = &padding},
      {.size = sizeof three[0], .bias = &bias},
      {.size = sizeof three[0], .query_offsets = &packed, .key_offsets = &packed}};
  for (int i = 0; i < 3; ++i) {
    OK(attend(ROPE, &three[i]));
    CHECK(error_of(&p, rope_score, 0, 100, 0) < 1e-5);
  }

  const posenc_tensor positions = posenc_matrix(ids, POSENC_INT64, 1, tokens);
  OK(attend(ROPE, &(posenc_options){.size = sizeof(posenc_options), .key_positions = &positions}));
  CHECK(error_of(&p, doubled_score, 0, tokens, 0) < 1e-5);

  /* The first token's own score is its sink's, so its value gets half the weight. */
  float logits[heads];
  for (int head = 0; head < heads; ++head)
    logits[head] = (float)plain_score(p.q[0][head], p.k[0][head / 2], head, 0);
  const posenc_tensor sinks = posenc_matrix(logits, POSENC_FLOAT32, 1, heads);
  OK(attend(ROPE, &(posenc_options){.size = sizeof(posenc_options), .causal = 1, .sinks = &sinks}));
  CHECK(fabs(p.out[0][3][5] - p.v[0][1][5] / 2.0) < 1e-6);
}

/* The test's numbers are exact in bfloat16, which is the top half of a float. */
static void test_bfloat16(void) {
  static uint16_t narrow[2][tokens * kv_heads * dim];
  for (size_t i = 0; i < sizeof narrow / sizeof narrow[0][0]; ++i) {
    uint32_t bits = 0;
    memcpy(&bits, (const char*)(i % 2 ? p.v : p.k) + i / 2 * sizeof bits, sizeof bits);
    narrow[i % 2][i / 2] = (uint16_t)(bits >> 16);
  }
  const posenc_tensor q = queries_of(p.q, tokens), out = queries_of(p.out, tokens);
  const posenc_tensor k = posenc_token_major(narrow[0], POSENC_BFLOAT16, 1, kv_heads, tokens, dim);
  const posenc_tensor v = posenc_token_major(narrow[1], POSENC_BFLOAT16, 1, kv_heads, tokens, dim);
  posenc_encoding* rope = encoding_of(ROPE);
  OK(posenc_attention(&q, &k, &v, &out, rope, NULL));
  CHECK(error_of(&p, rope_score, 0, tokens, 0) < 1e-5);
  REFUSED("share a type", posenc_attention(&q, &k, &q, &out, rope, NULL));
  OK(posenc_encoding_free(rope));
}

typedef struct Task {
  posenc_job job;
  void* work;
  size_t index;
} Task;

static void* run_task(void* task) {
  const Task* own = task;
  own->job(own->work, own->index);
  return NULL;
}

enum { threads = 3 };

static void run_on_threads(void* most_jobs, size_t count, posenc_job job, void* work) {
  pthread_t started[threads];
  Task tasks[threads];
  CHECK(count <= threads);
  for (size_t i = 0; i < count; ++i) {
    tasks[i] = (Task){job, work, i};
    CHECK(pthread_create(&started[i], NULL, run_task, &tasks[i]) == 0);
  }
  for (size_t i = 0; i < count; ++i) pthread_join(started[i], NULL);
  if (count > *(size_t*)most_jobs) *(size_t*)most_jobs = count;
}

#ifdef __SANITIZE_ADDRESS__
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                              void (*)(const volatile void*));
static int is_counting, allocations;
static void count_allocation(const volatile void* memory, size_t bytes) {
  (void)memory, (void)bytes;
  if (is_counting) ++allocations;
}
static void ignore(const volatile void* memory) { (void)memory; }

static int allocations_of(const posenc_encoding* rope, const posenc_options* options) {
  static float keys[tokens][kv_heads][dim], values[tokens][kv_heads][dim];
  const posenc_tensor q = queries_of(p.q, tokens), out = queries_of(p.out, tokens);
  const posenc_tensor k = keys_of(p.k, tokens), v = keys_of(p.v, tokens);
  const posenc_tensor all_k = keys_of(keys, tokens), all_v = keys_of(values, tokens);
  allocations = 0;
  is_counting = 1;
  OK(options->keys_encoded ? posenc_append(&k, &v, &all_k, &all_v, rope, options)
                           : posenc_attention(&q, &k, &v, &out, rope, options));
  is_counting = 0;
  return allocations;
}
#endif

static void test_threads_and_scratch(void) {
  size_t most_jobs = 0, bytes = 0;
  posenc_options options = {
      .size = sizeof options, .run = run_on_threads, .pool = &most_jobs, .threads = threads};
  const posenc_tensor q = queries_of(p.q, tokens), k = keys_of(p.k, tokens);
  posenc_encoding* rope = encoding_of(ROPE);
  OK(posenc_attention_scratch(&q, &k, &k, rope, &options, &bytes));
  char* memory = calloc(bytes + 1, 1);
  options.scratch = memory + 1;
  /* Too little is no error. */
  for (size_t share = 4; share > 0; share /= 4) {
    options.scratch_bytes = bytes / share;
    OK(attend(ROPE, &options));
    CHECK(error_of(&p, rope_score, 0, tokens, 0) < 1e-5);
  }
  CHECK(most_jobs > 1 && memcmp(memory, memory + 1, bytes) != 0);
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore);
  options.run = NULL;
  options.threads = 0;
  CHECK(allocations_of(rope, &options) == 0);
  options.keys_encoded = 1;
  options.scratch_bytes = sizeof p.k + sizeof p.v + 64 * tokens + 512;
  CHECK(options.scratch_bytes <= bytes && allocations_of(rope, &options) == 0);
  options.scratch_bytes = 0;
  CHECK(allocations_of(rope, &options) > 0);
#endif
  free(memory);
  OK(posenc_encoding_free(rope));
}

void test_options(void) {
  fill(&p, sizeof p, 8);
  test_masks_and_scores();
  test_bfloat16();
  test_threads_and_scratch();
}
