/* What the C tests share: checks, numbers, and attention by its formula. */
#ifndef POSENC_TESTS_C_CHECK_H
#define POSENC_TESTS_C_CHECK_H

#include <math.h>
#include <posenc/posenc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void stop(const char* file, int line, const char* why) {
  fprintf(stderr, "%s:%d: %s\n", file, line, why);
  exit(1);
}

static inline void expect(posenc_status status, int32_t code, const char* cause, const char* file,
                          int line) {
  if (status.code != code || !strstr(status.message, cause))
    stop(file, line, status.code == POSENC_OK ? "the call succeeded" : status.message);
}

#define CHECK(condition) ((condition) ? (void)0 : stop(__FILE__, __LINE__, #condition))
#define EXPECT(code, cause, call) expect(call, code, cause, __FILE__, __LINE__)
#define OK(call) EXPECT(POSENC_OK, "", call)
#define REFUSED(cause, call) EXPECT(POSENC_INVALID, cause, call)

enum { heads = 4, kv_heads = 2, dim = 8, tokens = 150 };

/* One sequence, token by token. */
typedef struct Problem {
  float q[tokens][heads][dim], k[tokens][kv_heads][dim], v[tokens][kv_heads][dim];
  float out[tokens][heads][dim];
} Problem;

/* Multiples of 1/64 within 1, which every storage type but int8 holds exactly. */
static inline void fill(void* floats, size_t bytes, uint32_t seed) {
  for (size_t i = 0; i < bytes / sizeof(float); ++i) {
    seed = seed * 1664525U + 1013904223U;
    ((float*)floats)[i] = (float)(seed >> 25) / 64 - 1;
  }
}

static inline posenc_tensor queries_of(float (*x)[heads][dim], int count) {
  return posenc_token_major(x, POSENC_FLOAT32, 1, heads, count, dim);
}

static inline posenc_tensor keys_of(float (*x)[kv_heads][dim], int count) {
  return posenc_token_major(x, POSENC_FLOAT32, 1, kv_heads, count, dim);
}

static inline posenc_encoding* encoding_of(const char* settings) {
  posenc_encoding* encoding = NULL;
  OK(posenc_encoding_create(settings, NULL, 0, &encoding));
  return encoding;
}

/* The score of a query and a key, where the key lies `distance` tokens after the query. */
typedef double (*Score)(const float* q, const float* k, int head, int distance);

static inline double dot(const float* a, const float* b) {
  double sum = 0;
  for (int c = 0; c < dim; ++c) sum += (double)a[c] * b[c];
  return sum;
}

static inline double plain_score(const float* q, const float* k, int head, int distance) {
  (void)head, (void)distance;
  return dot(q, k) / sqrt(dim);
}

/* RoPE with a base of 10000, where channel c is paired with c + dim / 2. */
static inline double rotated(const float* q, const float* k, double distance) {
  double sum = 0;
  for (int c = 0, d = dim / 2; c < dim / 2; ++c, ++d) {
    const double angle = distance * pow(1e4, -2.0 * c / dim);
    sum += q[c] * (k[c] * cos(angle) - k[d] * sin(angle)) +
           q[d] * (k[d] * cos(angle) + k[c] * sin(angle));
  }
  return sum / sqrt(dim);
}

static inline double rope_score(const float* q, const float* k, int head, int distance) {
  (void)head;
  return rotated(q, k, distance);
}

#define ROPE_KEYS "\"dim\": 8, \"pairing\": \"halves\""
#define ROPE "{\"type\": \"rope\", " ROPE_KEYS "}"

/* The largest error in the outputs of tokens `first` to `end`. Each sees `window` keys up to its
 * own, or if that is 0, all keys before `end`. NaN gives infinity. */
static inline double error_of(const Problem* p, Score score, int first, int end, int window) {
  double largest = 0;
  for (int i = first * heads; i < end * heads; ++i) {
    const int query = i / heads, head = i % heads, kv_head = head / (heads / kv_heads);
    double total = 0, sums[dim] = {0};
    for (int key = 0; key < end; ++key) {
      if (window > 0 && (key > query || key <= query - window)) continue;
      const double weight = exp(score(p->q[query][head], p->k[key][kv_head], head, key - query));
      total += weight;
      for (int c = 0; c < dim; ++c) sums[c] += weight * p->v[key][kv_head][c];
    }
    for (int c = 0; c < dim; ++c) {
      const double error = fabs(p->out[query][head][c] - sums[c] / total);
      largest = isnan(error) ? INFINITY : fmax(largest, error);
    }
  }
  return largest;
}

void test_encodings(void);
void test_options(void);
void test_caches(void);
void test_boundary(void);

#endif
