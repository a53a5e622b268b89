/* posenc's C interface, for C99 and any language that can call it. It computes in float.
 *
 * Every call returns a status. One that fails has written nothing, and no exception or abort leaves
 * it. Tensors and options are only borrowed, for the length of the call. Several threads may use
 * one encoding or config at once, and attend to one cache; a call that changes a cache runs alone.
 *
 * A struct that starts with `size` may gain fields at its end. Set `size` to its sizeof, and leave
 * zero whatever you do not use. The other structs never change.
 */
#ifndef POSENC_POSENC_H
#define POSENC_POSENC_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(POSENC_C_EXPORTS)
#define POSENC_API __declspec(dllexport)
#else
#define POSENC_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum {
  POSENC_OK = 0,
  POSENC_INVALID = 1,   /* The request is wrong. */
  POSENC_POOL_FULL = 2, /* The same call can succeed once the cache has more free pages. */
  POSENC_NO_MEMORY = 3,
  POSENC_FAILED = 4 /* Anything else, such as an exception from the caller's thread pool. */
};

typedef struct posenc_status {
  int32_t code;
  const char* message; /* Never null. It lasts until the next call on this thread fails. */
} posenc_status;

/* Gives 20000 for 2.0.0, and the vector instructions in use, such as "AVX2". Either may be null. */
POSENC_API posenc_status posenc_version(int32_t* version, const char** instructions);

/* ---- Tensors ---- */

enum {
  POSENC_FLOAT32 = 1,
  POSENC_FLOAT16 = 2,
  POSENC_BFLOAT16 = 3,
  POSENC_INT8 = 4, /* For a posenc_cache, and for flags of padding. */
  POSENC_INT32 = 5,
  POSENC_INT64 = 6
};

/* Batch x heads x tokens x width. A matrix has one batch and one head. */
typedef struct posenc_tensor {
  size_t size;
  const void* data; /* It is written only where a parameter says so. */
  int32_t type;
  int64_t shape[4];
  int64_t strides[4]; /* In elements. None is negative, and the last is 1. */
} posenc_tensor;

/* Dense, as [batch][head][token][width]. */
static inline posenc_tensor posenc_head_major(const void* data, int32_t type, int64_t batch,
                                              int64_t heads, int64_t tokens, int64_t width) {
  /* Sizes that overflow are left for the call to refuse. */
  const uint64_t head = (uint64_t)tokens * (uint64_t)width;
  const posenc_tensor tensor = {sizeof(posenc_tensor),
                                data,
                                type,
                                {batch, heads, tokens, width},
                                {(int64_t)((uint64_t)heads * head), (int64_t)head, width, 1}};
  return tensor;
}

/* Dense, as [batch][token][head][width]. */
static inline posenc_tensor posenc_token_major(const void* data, int32_t type, int64_t batch,
                                               int64_t heads, int64_t tokens, int64_t width) {
  posenc_tensor tensor = posenc_head_major(data, type, batch, heads, tokens, width);
  tensor.strides[1] = width;
  tensor.strides[2] = (int64_t)((uint64_t)heads * (uint64_t)width);
  return tensor;
}

/* Dense, as [row][column]. A list is a matrix of one row. */
static inline posenc_tensor posenc_matrix(const void* data, int32_t type, int64_t rows,
                                          int64_t columns) {
  return posenc_head_major(data, type, 1, 1, rows, columns);
}

/* ---- Encodings ---- */

typedef struct posenc_encoding posenc_encoding;

/* `settings` is a JSON object, or an array of them, which are composed. It takes its tables from
 * the list in order, and copies them. Those are matrices, in the shapes that the C++ classes take.
 *
 *   "type"          Required keys   Optional keys                    Tables
 *   none
 *   rope            dim, pairing    base, placement, scaling
 *   rerope          those, window   those, leak, log_n_length
 *   self_extend     those, window,  those
 *                   group
 *   alibi           heads or slopes max_bias, with heads
 *   t5              direction       max_distance                     buckets x heads
 *   shaw            left, right     heads, values                    keys; values if that is true
 *   deberta         heads           max_distance, bucketed, terms    keys, queries
 *   transformer_xl                  left                             keys, u, v
 *
 * `pairing` is "halves" or "adjacent", `placement` "start" or "end", `direction` "bidirectional" or
 * "causal", and `terms` "both", or "keys" or "queries" for that table alone. `scaling` is an object
 * with the fields of the struct in posenc::scaling that its "type" names: linear, ntk, dynamic_ntk,
 * yarn, llama3, long_rope or proportional. Any other key is refused.
 *
 *   {"type": "rope", "dim": 128, "pairing": "halves",
 *    "scaling": {"type": "yarn", "factor": 4, "trained_length": 32768}}
 */
POSENC_API posenc_status posenc_encoding_create(const char* settings,
                                                const posenc_tensor* const* tables,
                                                size_t table_count, posenc_encoding** encoding);

/* This and the other calls that free something accept null. */
POSENC_API posenc_status posenc_encoding_free(posenc_encoding* encoding);

/* One stack of layers from a Hugging Face config.json. */
typedef struct posenc_config posenc_config;

/* `path` is the file or its folder, in UTF-8. `part` is null for the model itself, or else
 * "encoder", "decoder", "cross_attention", or a section such as "vision_config". */
POSENC_API posenc_status posenc_config_read(const char* path, const char* part,
                                            posenc_config** config);
POSENC_API posenc_status posenc_config_parse(const char* text, size_t bytes, const char* part,
                                             posenc_config** config);
POSENC_API posenc_status posenc_config_free(posenc_config* config);

typedef struct posenc_layer {
  size_t size;
  int64_t layers;        /* In the whole stack. */
  int64_t has_attention; /* If not, as in a hybrid model, the rest is zero. */
  int64_t heads, kv_heads, head_dim, value_dim;
  int64_t causal;
  /* The keys that a token sees, or if not causal, those on each side; or 0. This and `causal` are
   * for sizing a cache. The layer's encoding applies them, so the options need neither. */
  int64_t window;
  int64_t kv_from;    /* The layer whose keys and values it reads, which is usually itself. */
  int64_t raw_keys;   /* Whether your own cache must leave `keys_encoded` zero. */
  int64_t has_sinks;  /* Whether the checkpoint has `sinks` for it. */
  int64_t data_width; /* Of the `query_data` that it takes, or 0. */
  int64_t position_axes;
} posenc_layer;

/* Fills in `layer`, whose size the caller has set. */
POSENC_API posenc_status posenc_config_layer(const posenc_config* config, int64_t index,
                                             posenc_layer* layer);

/* The encoding carries the layer's mask, scale and softcap. `tokens` is the largest position in use
 * plus 1. A refusal lists the tables that the layer needs. */
POSENC_API posenc_status posenc_config_encoding(const posenc_config* config, int64_t index,
                                                int64_t tokens, const posenc_tensor* const* tables,
                                                size_t table_count, posenc_encoding** encoding);

/* ---- Attention ---- */

typedef void (*posenc_job)(void* work, size_t index);

/* The tensors here may be null. But for `bias` and `query_data`, they are dense matrices. */
typedef struct posenc_options {
  size_t size;

  int64_t causal; /* The last query is the same token as the last key. */
  int64_t window; /* A causal window of this many keys, the query's own included. */
  double scale;   /* By default the encoding's, or else 1 / sqrt(width). */
  double softcap;

  const posenc_tensor* padding;    /* Batch x keys, of any integers. Zero hides a key. */
  const posenc_tensor* bias;       /* {batch or 1, heads or 1, queries or 1, keys} */
  const posenc_tensor* sinks;      /* A float for each query head. */
  const posenc_tensor* query_data; /* {batch, heads, queries, width} */

  /* (Batch or 1) x (axes * tokens), of integers or floats. By default, keys count from 0 and a
   * query has its own key's position. */
  const posenc_tensor* query_positions;
  const posenc_tensor* key_positions;
  int64_t position_axes; /* By default 1. */

  /* A ragged batch has a length for each row, or lies in one row between offsets that start at 0.
   */
  const posenc_tensor* query_lengths;
  const posenc_tensor* query_offsets;
  const posenc_tensor* key_lengths;
  const posenc_tensor* key_offsets;

  /* Sequences x pages. With it, k and v are pools of {pages, heads, tokens in a page, width}. */
  const posenc_tensor* pages;
  int64_t keys_encoded; /* Whether k holds keys as posenc_encode or posenc_append leaves them. */

  /* Without `run`, the calling thread works alone. It must call job(work, i) for each i below
   * `count`, which is at most `threads`, and return when all have finished. */
  void (*run)(void* pool, size_t count, posenc_job job, void* work);
  void* pool;
  int64_t threads;

  /* Memory of any alignment, for one call at a time. A call that needs more allocates its own. */
  void* scratch;
  size_t scratch_bytes;
} posenc_options;

/* Writes `out`. q and out are {batch, heads, queries, width}, and k and v have the KV heads and the
 * keys. Each is float32, float16 or bfloat16, but k and v share a type. `options` may be null. */
POSENC_API posenc_status posenc_attention(const posenc_tensor* q, const posenc_tensor* k,
                                          const posenc_tensor* v, const posenc_tensor* out,
                                          const posenc_encoding* encoding,
                                          const posenc_options* options);

/* The scratch memory with which that call allocates none, if positions are int64 and flags int8. */
POSENC_API posenc_status posenc_attention_scratch(const posenc_tensor* q, const posenc_tensor* k,
                                                  const posenc_tensor* v,
                                                  const posenc_encoding* encoding,
                                                  const posenc_options* options, size_t* bytes);

/* ---- Your own cache ---- */

enum { POSENC_QUERIES = 1, POSENC_KEYS = 2, POSENC_EMBEDDINGS = 3 };

/* Encodes x in place as one of those. Null positions count from 0 in each row. Of the options,
 * it reads the axes and the threads. */
POSENC_API posenc_status posenc_encode(int32_t role, const posenc_tensor* x,
                                       const posenc_tensor* positions,
                                       const posenc_encoding* encoding,
                                       const posenc_options* options);

/* Writes raw k and v into `keys` and `values`, in those tensors' type, as the last tokens of each
 * sequence. Give it the options of the posenc_attention call that follows: the queries' lengths or
 * offsets describe k and v, and the keys' lengths count the new tokens too.
 *
 * With `keys_encoded` it encodes the keys, at `query_positions` or else at their indices. It needs
 * 4 bytes of scratch for each number in k and v, 64 for each token and axis, and 512 more. */
POSENC_API posenc_status posenc_append(const posenc_tensor* k, const posenc_tensor* v,
                                       const posenc_tensor* keys, const posenc_tensor* values,
                                       const posenc_encoding* encoding,
                                       const posenc_options* options);

/* ---- posenc's paged cache ---- */

/* One layer's keys and values for many sequences, in one pool of pages. */
typedef struct posenc_cache posenc_cache;

typedef struct posenc_cache_settings {
  size_t size;
  int64_t type;   /* Float32, float16, bfloat16 or int8. */
  int64_t heads;  /* KV heads. */
  int64_t tokens; /* Of all sequences together. */
  int64_t dim;
  int64_t value_dim; /* By default `dim`. */
  int64_t page_size; /* By default 64. */
  int64_t window;    /* If set, tokens are freed once they lie behind so many keys. */
} posenc_cache_settings;

/* The last tokens of a sequence, whose id is the caller's own. A step lists some, and its tensors
 * hold their tokens end to end in a batch of 1. */
typedef struct posenc_chunk {
  int64_t sequence;
  int64_t tokens;
} posenc_chunk;

POSENC_API posenc_status posenc_cache_create(const posenc_cache_settings* settings,
                                             posenc_cache** cache);
POSENC_API posenc_status posenc_cache_free(posenc_cache* cache);

/* k is raw. A new id starts a sequence. `positions` is axes x tokens, or null to count on. */
POSENC_API posenc_status posenc_cache_append(posenc_cache* cache, const posenc_chunk* step,
                                             size_t chunks, const posenc_tensor* k,
                                             const posenc_tensor* v, const posenc_tensor* positions,
                                             const posenc_encoding* encoding);

/* Writes `out`. A chunk's queries are those of its sequence's last tokens, so append first. */
POSENC_API posenc_status posenc_cache_attention(const posenc_cache* cache, const posenc_chunk* step,
                                                size_t chunks, const posenc_tensor* q,
                                                const posenc_tensor* out,
                                                const posenc_encoding* encoding,
                                                const posenc_options* options);

/* The scratch memory of such a step, however long its sequences grow. */
POSENC_API posenc_status posenc_cache_scratch(const posenc_cache* cache, const posenc_chunk* step,
                                              size_t chunks, const posenc_tensor* q,
                                              const posenc_encoding* encoding,
                                              const posenc_options* options, size_t* bytes);

/* Replaces what `to` held. The two share their pages until one writes to them. */
POSENC_API posenc_status posenc_cache_fork(posenc_cache* cache, int64_t from, int64_t to);

/* Keeps the sequence's first tokens. */
POSENC_API posenc_status posenc_cache_truncate(posenc_cache* cache, int64_t sequence,
                                               int64_t tokens);
POSENC_API posenc_status posenc_cache_remove(posenc_cache* cache, int64_t sequence);

/* Gives the sequence's tokens, which are 0 if there is none, and the tokens that the pool's free
 * pages have room for. Either may be null. */
POSENC_API posenc_status posenc_cache_size(const posenc_cache* cache, int64_t sequence,
                                           int64_t* tokens, int64_t* free_tokens);

#ifdef __cplusplus
}
#endif

#endif
