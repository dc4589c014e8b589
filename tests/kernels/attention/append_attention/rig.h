// The tensors of one nbk_append_attention. Its oracle is the two calls that it stands for.
#ifndef TESTS_KERNELS_ATTENTION_APPEND_ATTENTION_RIG_H
#define TESTS_KERNELS_ATTENTION_APPEND_ATTENTION_RIG_H

#include "tests/support/harness.h"

// clang-format off
#define FUSED_FEATURES(X)                                                                        \
  X(PROMISES_INDICES) X(PROMISES_TABLE) X(PROMISES_CACHE)                                        \
  X(F16) X(HEAD_MAJOR) X(JOINED_KV) X(CSR) X(WIDE_INDICES) X(QUERY_STARTS) X(NO_WORKSPACE)       \
  X(INTERLEAVED) X(PARTIAL_ROTARY) X(ROTARY_OFFSET) X(SECTIONS)                                  \
  X(Q_NORM) X(K_NORM) X(V_NORM) X(PLUS_ONE) X(K_IS_V)                                            \
  X(SINKS) X(SOFT_CAP) X(SLOPES) X(SCALE) X(GATE) X(LSE) X(BASE_2) X(F32_OUT) X(MAX_LENGTH)

// These take a call off the common path.
#define FUSED_ODDITIES(X)                                                                        \
  X(MISALIGNED)    /* q, k and v start at an odd element. */                                     \
  X(UNEVEN_STARTS) /* The first request's queries are the second's. */                           \
  X(UNATTENDED)    /* The append has one more token than q. */                                   \
  X(OUT_OVER_Q)    /* out is the memory of rope->q, which needs Q_APART. */                      \
  X(LATENT)        /* v is NULL, and V is all but the last 64 of K. */                           \
  X(NOT_CAUSAL) X(MASK)

#define X(name) FEATURE_##name,
enum { FUSED_FEATURES(X) COMMON_FEATURES, LAST_COMMON = COMMON_FEATURES - 1, FUSED_ODDITIES(X) FEATURES };
#undef X
// clang-format on

#define WITH(name) (UINT64_C(1) << FEATURE_##name)
#define ALL_PROMISES (WITH(PROMISES_INDICES) | WITH(PROMISES_TABLE) | WITH(PROMISES_CACHE))

// What RoPE does with q. With Q_UNROTATED it writes q_out, and attention still takes q.
#define FUSED_ROTATIONS(X) X(Q_IN_PLACE) X(Q_APART) X(Q_ABSENT) X(Q_UNROTATED) X(NO_ROPE)

// Where a new token goes. With SPECULATED, all requests share the longest one's pages.
#define FUSED_SLOTS(X) X(LAST) X(PADDING) X(EARLIER) X(BEHIND) X(ANOTHERS) X(SPECULATED) X(MIXED)

// Of the last request, or its token.
#define FUSED_FAULTS(X) \
  X(NO_FAULT)           \
  X(BAD_SLOT)           \
  X(HIGH_POSITION)      \
  X(NEGATIVE_POSITION) X(BAD_FIRST_PAGE) X(BAD_LAST_PAGE) X(HIGH_LENGTH) X(NEGATIVE_LENGTH)

// clang-format off
#define FUSED_TENSORS(X)                                                                         \
  X(OUT) X(LSE) X(Q_OUT) X(KEYS) X(VALUES) X(K_SCALES) X(V_SCALES) X(WORD) X(QKV)                \
  X(SLOTS) X(POSITIONS) X(ANGLES) X(Q_WEIGHTS) X(K_WEIGHTS) X(SINKS) X(SLOPES)                   \
  X(PAGES) X(LENGTHS) X(INDPTR) X(STARTS) X(MASK)
// clang-format on

#define X(name) name,
typedef enum fused_rotation { FUSED_ROTATIONS(X) ROTATION_KINDS } fused_rotation;
typedef enum fused_slots { FUSED_SLOTS(X) SLOT_KINDS } fused_slots;
typedef enum fused_fault { FUSED_FAULTS(X) FAULT_KINDS } fused_fault;
// No call writes those after QKV.
typedef enum fused_tensor { FUSED_TENSORS(X) TENSORS } fused_tensor;
#undef X

enum { MOST_REQUESTS = 20, ANGLE_ROWS = 37 };

// Zeros stand for the defaults, which the comments give.
typedef struct fused_case {
  int32_t batch;  // 1
  int32_t lengths[MOST_REQUESTS];
  int32_t queries;    // 1 for each request
  int32_t heads;      // 2, of K and V
  int32_t ratio;      // 4
  int32_t head_size;  // 128
  int32_t page_size;  // 16
  int32_t window;
  int32_t room;       // The tokens that a row of the table can hold: the longest request's.
  nbk_dtype cache;    // q's. f8_e4m3 has a scale for each head, and i8 for each token.
  nbk_dtype angles;   // f32
  nbk_dtype weights;  // q's, for the norms and the sinks
  fused_rotation rotation;
  fused_slots slots;
  fused_fault fault;
  uint64_t features;
  uint64_t seed;
} fused_case;

#define HAS(which, name) (((which)->features & WITH(name)) != 0)

// It points into itself, and must not move.
typedef struct fused_rig {
  fused_case which;
  char label[768];
  int32_t tokens;  // Of the append.
  int32_t pages;
  int32_t entries;               // Of a row of the table.
  test_tensor tensors[TENSORS];  // Zeroed if absent.
  test_tensor workspace;
  nbk_view out, q, k, v, gate;
  nbk_cache k_cache, v_cache;
  nbk_page_table table;
  nbk_rope rope;
  nbk_cache_append_options append;
  nbk_attention_options attention;
} fused_rig;

static inline bool fused_has(const fused_rig *rig, fused_tensor tensor) {
  return nbk_view_is_present(&rig->tensors[tensor].view);
}

// Drops the features that the rest of the case rules out.
void fused_create(fused_rig *rig, fused_case which);
void fused_destroy(fused_rig *rig);

// Fills every expected buffer. `shortens` takes a third off each length, as for a graph's replay.
void fused_fill(fused_rig *rig, uint64_t seed, bool shortens);

// Both add the rig's workspace to `exec`, which may be NULL.
nbk_status fused_call(const fused_rig *rig, const nbk_exec *exec);
nbk_status fused_call_apart(const fused_rig *rig, const nbk_exec *exec);

// Whether the call is promised that no kernel in flight writes it.
bool fused_is_promised(const fused_rig *rig, fused_tensor tensor);

enum {
  // Directly, and overlapped with a late producer of q, k and v.
  TWO_WAYS = 0,
  // Also with each other tensor late, unless it is promised.
  EACH_LATE = 1,
  // Also from a graph that has the late producer, and again with new data and lengths.
  FROM_GRAPH = 2,
};

// Every byte of every tensor must be as after the two calls. A fault runs with a status word and
// without. Returns how many kernels the one call launches, which is 0 on the CPU.
int fused_check(fused_case which, int ways);

#endif  // TESTS_KERNELS_ATTENTION_APPEND_ATTENTION_RIG_H
