/* Encodings from their settings and from configs, against their formulas. */
#include "check.h"

static Problem p;
static float buckets[4][heads], shaw[6][dim], u[heads][dim], v[heads][dim];
static float by_distance[2 * tokens - 1][heads][dim], second[8][heads][dim];

static int clipped(int value, int least, int most) {
  return value < least ? least : value > most ? most : value;
}

static double linear_score(const float* q, const float* k, int head, int distance) {
  (void)head;
  return rotated(q, k, distance / 4.0);
}

static double rerope_score(const float* q, const float* k, int head, int distance) {
  (void)head;
  return rotated(q, k, clipped(distance, -20, 0));
}

static double alibi_score(const float* q, const float* k, int head, int distance) {
  return dot(q, k) / sqrt(dim) - abs(distance) * pow(4, -1 - head);
}

static double composed_score(const float* q, const float* k, int head, int distance) {
  return rotated(q, k, distance) - abs(distance) * 0.25 * head;
}

/* Two buckets for each side: one for a distance of 0, and one for all others. */
static double t5_score(const float* q, const float* k, int head, int distance) {
  return dot(q, k) / sqrt(dim) + buckets[distance > 0 ? 3 : distance < 0][head];
}

static double shaw_score(const float* q, const float* k, int head, int distance) {
  (void)head;
  return (dot(q, k) + dot(q, shaw[clipped(distance, -3, 2) + 3])) / sqrt(dim);
}

static double deberta_score(const float* q, const float* k, int head, int distance) {
  const int row = clipped(4 - distance, 0, 7);
  return (dot(q, k) + dot(q, by_distance[row][head]) + dot(k, second[row][head])) / sqrt(3 * dim);
}

static double deberta_queries_score(const float* q, const float* k, int head, int distance) {
  return (dot(q, k) + dot(k, second[clipped(4 - distance, 0, 7)][head])) / sqrt(2 * dim);
}

static double transformer_xl_score(const float* q, const float* k, int head, int distance) {
  const float* row = by_distance[distance + tokens - 1][head];
  return (dot(q, k) + dot(u[head], k) + dot(q, row) + dot(v[head], row)) / sqrt(dim);
}

static void attend(posenc_encoding* encoding, int causal) {
  const posenc_tensor q = queries_of(p.q, tokens), out = queries_of(p.out, tokens);
  const posenc_tensor k = keys_of(p.k, tokens), values = keys_of(p.v, tokens);
  const posenc_options options = {.size = sizeof options, .causal = causal};
  OK(posenc_attention(&q, &k, &values, &out, encoding, &options));
  OK(posenc_encoding_free(encoding));
}

static double error_with(const char* settings, const posenc_tensor* const* tables, size_t count,
                         Score score) {
  posenc_encoding* encoding = NULL;
  OK(posenc_encoding_create(settings, tables, count, &encoding));
  attend(encoding, 0);
  return error_of(&p, score, 0, tokens, 0);
}

#define SCALED(scaling) "{\"type\": \"rope\", " ROPE_KEYS ", \"scaling\": {" scaling "}}"

static void test_settings(void) {
  CHECK(error_with("{\"type\": \"none\"}", NULL, 0, plain_score) < 1e-5);
  CHECK(error_with(ROPE, NULL, 0, rope_score) < 1e-5);
  CHECK(error_with(SCALED("\"type\": \"linear\", \"factor\": 4"), NULL, 0, linear_score) < 1e-5);
  CHECK(error_with("{\"type\": \"alibi\", \"heads\": 4}", NULL, 0, alibi_score) < 1e-5);
  CHECK(error_with("[" ROPE ", {\"type\": \"alibi\", \"slopes\": [0, 0.25, 0.5, 0.75]}]", NULL, 0,
                   composed_score) < 1e-5);
  attend(encoding_of("{\"type\": \"rerope\", " ROPE_KEYS ", \"window\": 20}"), 1);
  CHECK(error_of(&p, rerope_score, 0, tokens, tokens) < 1e-5);
  /* Groups of one token change nothing. */
  attend(encoding_of("{\"type\": \"self_extend\", " ROPE_KEYS ", \"window\": 9, \"group\": 1}"), 1);
  CHECK(error_of(&p, rope_score, 0, tokens, tokens) < 1e-5);
}

static void test_tables(void) {
  const int64_t width = (int64_t)heads * dim;
  const posenc_tensor of_t5 = posenc_matrix(buckets, POSENC_FLOAT32, 4, heads);
  const posenc_tensor of_shaw = posenc_matrix(shaw, POSENC_FLOAT32, 6, dim);
  const posenc_tensor keys = posenc_matrix(by_distance, POSENC_FLOAT32, 8, width);
  const posenc_tensor queries = posenc_matrix(second, POSENC_FLOAT32, 8, width);
  const posenc_tensor all = posenc_matrix(by_distance, POSENC_FLOAT32, 2 * tokens - 1, width);
  const posenc_tensor of_u = posenc_matrix(u, POSENC_FLOAT32, heads, dim);
  const posenc_tensor of_v = posenc_matrix(v, POSENC_FLOAT32, heads, dim);
  const posenc_tensor* list[] = {&of_t5, &of_shaw, &keys, &queries, &all, &of_u, &of_v};
  const char* t5 = "{\"type\": \"t5\", \"direction\": \"bidirectional\"}";
  CHECK(error_with(t5, list, 1, t5_score) < 1e-5);
  CHECK(error_with("{\"type\": \"shaw\", \"left\": 3, \"right\": 2}", list + 1, 1, shaw_score) <
        1e-5);
#define DEBERTA "{\"type\": \"deberta\", \"heads\": 4, \"bucketed\": false"
  CHECK(error_with(DEBERTA "}", list + 2, 2, deberta_score) < 1e-5);
  CHECK(error_with(DEBERTA ", \"terms\": \"queries\"}", list + 3, 1, deberta_queries_score) < 1e-5);
  CHECK(error_with("{\"type\": \"transformer_xl\"}", list + 4, 3, transformer_xl_score) < 1e-5);

  posenc_encoding* none = NULL;
  REFUSED("need T5's buckets", posenc_encoding_create(t5, NULL, 0, &none));
  REFUSED("the settings take 1", posenc_encoding_create(t5, list, 2, &none));
  CHECK(none == NULL);
}

static posenc_encoding* from_config(const char* keys) {
  char text[1000];
  snprintf(text, sizeof text,
           "{\"hidden_size\": 32, \"num_attention_heads\": 4, \"num_key_value_heads\": 2, "
           "\"num_hidden_layers\": 3, \"rope_theta\": 10000, %s}",
           keys);
  posenc_config* config = NULL;
  OK(posenc_config_parse(text, strlen(text), NULL, &config));
  posenc_layer layer = {.size = sizeof layer};
  OK(posenc_config_layer(config, 2, &layer));
  CHECK(layer.layers == 3 && layer.has_attention && layer.heads == heads);
  CHECK(layer.kv_heads == kv_heads && layer.head_dim == dim && layer.kv_from == 2 && layer.causal);
  REFUSED("layer", posenc_config_layer(config, 3, &layer));
  posenc_encoding* encoding = NULL;
  OK(posenc_config_encoding(config, 2, tokens, NULL, 0, &encoding));
  OK(posenc_config_free(config));
  return encoding;
}

/* A scaling from settings must be the one that the config reader makes of the same numbers. */
static void expect_as_config(const char* settings, const char* keys) {
  static Problem first;
  attend(encoding_of(settings), 1);
  first = p;
  attend(from_config(keys), 0);
  CHECK(error_of(&p, rope_score, 0, tokens, tokens) > 1e-2);
  for (int i = 0; i < tokens * heads; ++i)
    CHECK(fabsf(p.out[i / heads][i % heads][0] - first.out[i / heads][i % heads][0]) < 1e-6);
}

static void test_configs(void) {
  attend(from_config("\"model_type\": \"mistral\", \"sliding_window\": 30"), 0);
  CHECK(error_of(&p, rope_score, 0, tokens, 30) < 1e-5);

#define LLAMA "\"model_type\": \"llama\", \"max_position_embeddings\": 64, \"rope_scaling\": "
#define FROM_16 "\"factor\": 4, \"original_max_position_embeddings\": 16"
#define LISTS "\"short_factor\": [1, 1, 1, 1], \"long_factor\": [1, 2, 3, 4]"
  expect_as_config(SCALED("\"type\": \"yarn\", \"factor\": 4, \"trained_length\": 16, "
                          "\"beta_slow\": 0.1, \"truncate\": false"),
                   LLAMA "{\"rope_type\": \"yarn\", " FROM_16
                         ", \"beta_slow\": 0.1, \"truncate\": false}");
  expect_as_config(
      SCALED(
          "\"type\": \"llama3\", \"factor\": 4, \"trained_length\": 16, \"high_freq_factor\": 3"),
      LLAMA "{\"rope_type\": \"llama3\", " FROM_16
            ", \"low_freq_factor\": 1, \"high_freq_factor\": 3}");
  expect_as_config(
      SCALED("\"type\": \"dynamic_ntk\", \"factor\": 4, \"trained_length\": 64, \"tokens\": 150"),
      LLAMA "{\"rope_type\": \"dynamic\", \"factor\": 4}");
  expect_as_config(SCALED("\"type\": \"long_rope\", \"factor\": 4, \"trained_length\": 16, "
                          "\"tokens\": 150, " LISTS),
                   LLAMA "{\"rope_type\": \"longrope\", " FROM_16 ", " LISTS "}");

  posenc_config* config = NULL;
  REFUSED("no/such/folder", posenc_config_read("no/such/folder", NULL, &config));
  OK(posenc_config_read("examples/describe_config", NULL, &config));
  OK(posenc_config_free(config));

  const char* t5 =
      "{\"model_type\": \"t5\", \"num_layers\": 1, \"num_heads\": 4, \"d_kv\": 8, \"d_model\": 32}";
  OK(posenc_config_parse(t5, strlen(t5), "encoder", &config));
  posenc_encoding* none = NULL;
  REFUSED("32 x 4", posenc_config_encoding(config, 0, tokens, NULL, 0, &none));
  OK(posenc_config_free(config));
}

static void test_bad_settings(void) {
  const char* cases[][2] = {
      {"", "not valid JSON"},
      {"7", "must be a JSON object"},
      {"[]", "1 to 16"},
      {"[[]]", "must be a JSON object"},
      {"{\"type\": \"RoPE\"}", "must be one of"},
      {"{\"type\": \"rope\", \"dim\": 8}", "needs the key \"pairing\""},
      {"{\"type\": \"rope\", " ROPE_KEYS ", \"theta\": 5}", "the key \"theta\""},
      {"{\"type\": \"rope\", " ROPE_KEYS ", \"base\": \"5\"}", "must be a number"},
      {"{\"type\": \"alibi\", \"heads\": 2.5}", "a whole number"},
      {"{\"type\": \"alibi\", \"heads\": 1e30}", "a whole number"},
      {"{\"type\": \"alibi\", \"heads\": 0}", "head count is 0"},
      {SCALED("\"type\": \"linear\", \"factor\": 2, \"beta_fast\": 1"), "the key \"beta_fast\""},
  };
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; ++i) {
    posenc_encoding* none = NULL;
    REFUSED(cases[i][1], posenc_encoding_create(cases[i][0], NULL, 0, &none));
    CHECK(none == NULL);
  }
}

void test_encodings(void) {
  fill(&p, sizeof p, 1);
  fill(buckets, sizeof buckets, 2);
  fill(shaw, sizeof shaw, 3);
  fill(u, sizeof u, 4);
  fill(v, sizeof v, 5);
  fill(by_distance, sizeof by_distance, 6);
  fill(second, sizeof second, 7);
  test_settings();
  test_tables();
  test_configs();
  test_bad_settings();
}
