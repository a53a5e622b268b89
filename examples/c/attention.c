/* A prompt and then one more token, through a half-precision cache that this program owns.
 *
 *   cc -std=c99 attention.c $(pkg-config --cflags --libs posenc)
 */
#include <posenc/posenc.h>
#include <stdio.h>
#include <stdlib.h>

enum { heads = 4, kv_heads = 2, dim = 64, prompt = 100, capacity = 128 };

static float q[prompt + 1][heads][dim], k[prompt + 1][kv_heads][dim], v[prompt + 1][kv_heads][dim];
static float out[prompt + 1][heads][dim];
static uint16_t keys[kv_heads][capacity][dim], values[kv_heads][capacity][dim];

static void check(posenc_status status) {
  if (status.code == POSENC_OK) return;
  fprintf(stderr, "%s\n", status.message);
  exit(1);
}

/* Appends `count` tokens from `first` on, and attends from them. */
static void step(const posenc_encoding* rope, int first, int count) {
  const posenc_tensor new_q = posenc_token_major(q[first], POSENC_FLOAT32, 1, heads, count, dim);
  const posenc_tensor new_k = posenc_token_major(k[first], POSENC_FLOAT32, 1, kv_heads, count, dim);
  const posenc_tensor new_v = posenc_token_major(v[first], POSENC_FLOAT32, 1, kv_heads, count, dim);
  const posenc_tensor to = posenc_token_major(out[first], POSENC_FLOAT32, 1, heads, count, dim);
  const posenc_tensor all_k = posenc_head_major(keys, POSENC_FLOAT16, 1, kv_heads, capacity, dim);
  const posenc_tensor all_v = posenc_head_major(values, POSENC_FLOAT16, 1, kv_heads, capacity, dim);

  const int32_t length = first + count;
  const posenc_tensor lengths = posenc_matrix(&length, POSENC_INT32, 1, 1);
  const posenc_options options = {
      .size = sizeof options, .causal = 1, .key_lengths = &lengths, .keys_encoded = 1};
  check(posenc_append(&new_k, &new_v, &all_k, &all_v, rope, &options));
  check(posenc_attention(&new_q, &all_k, &all_v, &to, rope, &options));
}

int main(void) {
  /* Every value is 3, so every output is 3, whatever the weights are. */
  for (int token = 0; token <= prompt; ++token) {
    for (int i = 0; i < heads * dim; ++i) {
      q[token][i / dim][i % dim] = (float)((token + i) % 7) / 7;
      k[token][i / dim % kv_heads][i % dim] = (float)((token * i) % 5) / 5;
      v[token][i / dim % kv_heads][i % dim] = 3;
    }
  }
  posenc_encoding* rope = NULL;
  check(posenc_encoding_create("{\"type\": \"rope\", \"dim\": 64, \"pairing\": \"halves\"}", NULL,
                               0, &rope));
  step(rope, 0, prompt);
  step(rope, prompt, 1);
  check(posenc_encoding_free(rope));

  const char* instructions = NULL;
  check(posenc_version(NULL, &instructions));
  printf("The last output is %.4f, on %s\n", out[prompt][0][0], instructions);
  return out[prompt][0][0] > 2.999F && out[prompt][0][0] < 3.001F ? 0 : 1;
}
