// One call of nbk_attention for the harness: its description, its data and its oracle.
#ifndef TESTS_KERNELS_ATTENTION_CALL_H
#define TESTS_KERNELS_ATTENTION_CALL_H

#include "tests/kernels/attention/kv_cache/caches.h"

enum { LARGEST_KEY = 576, LARGEST_VALUE = 512, UNPAGED = -1 };

typedef struct attention_scheme {
  const char *name;
  cache_scheme cache;
  bool is_fractional;  // Its zero points.
} attention_scheme;

// Ends with an entry that has no name.
extern const attention_scheme attention_schemes[];

enum {
  CSR = 1 << 0,
  WIDE = 1 << 1,    // Indices are i64.
  RAGGED = 1 << 2,  // There are query_starts even if the requests have equally many queries.
  PADDED = 1 << 3,  // Tokens of no request lie before and after the others.
  SINKS = 1 << 4,
  SLOPES = 1 << 5,
  NOT_CAUSAL = 1 << 6,
  BASE_2 = 1 << 7,
  NO_LSE = 1 << 8,
  CONSTANT = 1 << 9,
  VARIED = 1 << 10,       // Each fill but the first has other lengths and query_starts.
  ZEROED = 1 << 11,       // Unused slots hold zeros instead of NaN.
  UNCHECKED = 1 << 12,    // The oracle is not asked.
  AT_LIMIT = 1 << 13,     // Every f16 of q, K and V is 65504 or its negative.
  SMALL_CODES = 1 << 14,  // Half of the cache's floats are subnormal.
  ODD_SCALES = 1 << 15,   // Some are 0, and some negative.
  WILD_SCALES = 1 << 16,  // V's are spread from 2^-40 to 2^40.
  HADAMARD = 1 << 17,
  ALIASED = 1 << 18,  // V is a view of the start of K.
  COPIED = 1 << 19,   // V has those values, in memory of its own.
  ONE_ROW = 1 << 20,  // K's data, scales and tail follow each other, as in vLLM's row for MLA.
  SMALL_WORKSPACE = 1 << 21,  // A third of what the call asks for.
  NO_WORKSPACE = 1 << 22,
};

typedef enum mask_kind {
  NO_MASK,
  CAUSAL_MASK,  // It spells the rule that holds without one.
  TREE,         // A token sees itself and its ancestors.
  SPANS,        // It sees the earlier ones, and all of its own span.
  ANY_BITS,     // Some see no new token, not even themselves.
  MASK_KINDS
} mask_kind;

// With GAPS, each head starts at a multiple of 16 bytes and has unused ones behind it.
typedef enum cache_order { TOKEN_MAJOR, HEAD_MAJOR, INTERLEAVED, GAPS, ORDERS } cache_order;

enum {
  MOVE_Q = 1,
  MOVE_OUT = 2,
  MOVE_LSE = 4,
  MOVE_K = 8,
  MOVE_V = 16,
  MOVE_SCALES = 32,
  MOVE_LISTS = 64,  // The table, query_starts, sinks, slopes and mask.
  MOVE_ALL = 127,
};

// Pages and lengths are spoilt in request 1.
typedef enum attention_fault {
  SOUND,
  PAGE_PAST_END,
  NEGATIVE_PAGE,
  HUGE_PAGE,
  NO_GOOD_PAGE,
  NEGATIVE_LENGTH,
  LENGTH_PAST_END,
  HUGE_LENGTH,
  NEGATIVE_START,
  START_PAST_END,
  STARTS_REVERSED,
  NEGATIVE_INDPTR,
  INDPTR_PAST_END,
  INDPTR_REVERSED,
  PAST_MAX_LENGTH,  // The case's own max_length makes this one.
} attention_fault;

typedef struct attention_call attention_call;

// Zeros are defaults.
typedef struct attention_case {
  // Terms of length[:queries][*copies], with one query and one copy by default. A request's data
  // follows from its term and the seed, wherever it is in the batch.
  const char *requests;
  const char *k;
  const char *v;  // K's scheme.
  int32_t head_size;
  int32_t heads;  // Of the cache.
  int32_t gqa_ratio;
  unsigned flags;
  int32_t v_size;     // head_size.
  int32_t tail;       // How much of head_size is K's tail.
  int32_t page_size;  // 16.
  nbk_dtype q;        // bf16, or f16 with an f16 K.
  nbk_dtype out;      // f32.
  int64_t window;
  int64_t max_length;
  mask_kind mask;
  int32_t mask_words;  // Enough for every request.
  float scale;
  float soft_cap;
  int q_exponent;  // Values are about 2 to these powers.
  int k_exponent;
  int v_exponent;
  cache_order order;
  unsigned moved;
  int32_t shift;  // What is moved is this many elements on, or else strided and at an odd address.
  attention_fault fault;
  uint64_t seed;
  uint64_t page_seed;
  void (*edit)(attention_call *self);  // Changes the data after each fill.
} attention_case;

typedef enum kv_part { KV_DATA, KV_SCALES, KV_ZERO_POINTS, KV_TAIL, KV_PARTS } kv_part;

// K or V. A part that lies in another one's memory has no tensor of its own.
typedef struct kv_operand {
  const attention_scheme *scheme;
  int64_t size;
  int64_t data_size;  // Without the tail.
  int64_t group;      // From 1 to data_size.
  int exponent;
  unsigned flags;
  test_tensor parts[KV_PARTS];
  nbk_cache cache;
  nbk_cache host;  // What the cache is expected to hold.
} kv_operand;

typedef struct attention_request {
  int32_t length;
  int32_t queries;
  uint64_t seed;
} attention_request;

typedef struct attention_query {
  int64_t token;  // Of q.
  int64_t position;
  int64_t first_new;  // The position of its request's first query.
} attention_query;

struct attention_call {
  attention_case which;
  attention_request *requests;
  int64_t batch;
  int64_t pages;
  kv_operand k, v;
  test_tensor q, out, lse, entries, lengths, indptr, starts, sinks, slopes, mask, workspace;
  nbk_page_table table;
  nbk_attention_options options;
  uint64_t fills;
  test_call call;
};

void attention_call_init(attention_call *self, attention_case which);
// Checks the workspace's guards too.
void attention_call_destroy(attention_call *self);

// Makes later runs pass only with the results of the last one.
void attention_call_pin(attention_call *self);

// `way` is test_directly or test_every_way.
void check_attention(attention_case which, void (*way)(const test_call *, uint64_t));

// Lays a tensor out as the case says, if `operand` is one of those that it moves.
test_layout attention_place(const attention_case *which, unsigned operand, test_layout layout);

void kv_operands_init(attention_call *self);
// Sets every slot to NaN, and draws the scales that tokens share.
void kv_operand_clear(const kv_operand *kv, uint64_t random);
void kv_operand_draw(const kv_operand *kv, int64_t slot, int64_t head, uint64_t random);
// Gives V the start of what K holds there.
void kv_operand_copy(const kv_operand *v, const kv_operand *k, int64_t slot, int64_t head);

// The bytes of one element of a token's first head, and its format. NULL unless the token has such
// a part to itself, and that can hold a NaN.
uint8_t *kv_operand_float(const kv_operand *kv, kv_part part, int64_t slot, uint64_t random,
                          nbk_dtype *dtype);

// Returns the largest magnitude of a code less its zero point, and raises `largest_scale`.
double kv_operand_read(const kv_operand *kv, int64_t slot, int64_t head, double *values,
                       double *largest_scale);

void attention_fill(attention_call *self);

// The rows of one request's queries.
void attention_draw_mask(const attention_call *self, int64_t first_query, int64_t queries,
                         uint64_t random);

// The first token in the window of a query at this position.
int64_t attention_window_start(const attention_case *which, int64_t position);

// Whether the query sees the token at this position of its request.
bool attention_sees(const attention_call *self, attention_query query, int64_t position);

// Multiplies a head by the matrix of NBK_CACHE_HADAMARD, which is its own inverse. `errors`, unless
// NULL, gets how far off each element may be in f32, in epsilons.
void attention_rotate(double *head, int64_t size, double *errors);

// Sets the estimates of out and lse from the inputs' expected views. Returns the status word.
uint32_t oracle_attention(const attention_call *self);

double attention_value(const nbk_view *view, int64_t index);

#endif  // TESTS_KERNELS_ATTENTION_CALL_H
