// The cases of nbk_attention. bench/peer_ops has those with a 16-bit cache that PyTorch can
// express.
#include "bench/attention/attention.h"

static const cache_scheme bf16 = {NBK_BF16, false, 0};
static const cache_scheme f16 = {NBK_F16, false, 0};
static const cache_scheme f8_e4m3 = {NBK_F8_E4M3, false, 0};
static const cache_scheme f8_e4m3_token = {NBK_F8_E4M3, true, 0};
static const cache_scheme int8 = {NBK_I8, true, 0};
static const cache_scheme int4 = {NBK_U4, true, 0};
static const cache_scheme int4_g32 = {NBK_U4, true, 32};

#define CASE(name, k, v, ...)                                                 \
  {                                                                           \
    name, NBK_DEVICE_CUDA, prepare_attention, &(const attention_parameters) { \
      {&(k), &(v)}, __VA_ARGS__                                               \
    }                                                                         \
  }

#define UNIFORM(cache, b, s) \
  CASE("attention/" #cache "/b" #b "/s" #s, cache, cache, .batch = (b), .length = (s))
#define RAGGED(prefix, cache)                                                            \
  CASE(prefix "attention/" #cache "/ragged", cache, cache, .batch = 64, .length = 32768, \
       .is_ragged = true)

#define OTHER(cache, b, s, suffix, ...)                                              \
  CASE("other/attention/" #cache "/b" #b "/s" #s suffix, cache, cache, .batch = (b), \
       .length = (s), __VA_ARGS__)
#define MIXED(k, v) \
  CASE("other/attention/" #k "-" #v "/b16/s4096", k, v, .batch = 16, .length = 4096)
#define IN_TWO_FORMATS(...) OTHER(bf16, __VA_ARGS__), OTHER(f8_e4m3, __VA_ARGS__)
#define IN_THREE_FORMATS(...) IN_TWO_FORMATS(__VA_ARGS__), OTHER(int4, __VA_ARGS__)

static const bench_case cases[] = {
    UNIFORM(bf16, 1, 1024),
    UNIFORM(bf16, 1, 8192),
    UNIFORM(bf16, 1, 131072),
    UNIFORM(bf16, 16, 4096),
    UNIFORM(bf16, 64, 4096),
    RAGGED("", bf16),
    UNIFORM(f8_e4m3, 1, 1024),
    UNIFORM(f8_e4m3, 1, 8192),
    UNIFORM(f8_e4m3, 1, 131072),
    UNIFORM(f8_e4m3, 16, 4096),
    UNIFORM(f8_e4m3, 64, 4096),
    RAGGED("", f8_e4m3),
    UNIFORM(int4, 64, 4096),
    UNIFORM(int4, 1, 131072),

    IN_TWO_FORMATS(1, 1024, "/late_table", .has_late_table = true),
    IN_TWO_FORMATS(1, 8192, "/late_table", .has_late_table = true),
    IN_TWO_FORMATS(1, 4096, "", .queries = 1),
    IN_TWO_FORMATS(1, 4096, "/q4", .queries = 4),
    IN_THREE_FORMATS(16, 4096, "/d64", .head_size = 64),
    IN_TWO_FORMATS(16, 4096, "/d96", .head_size = 96),
    IN_THREE_FORMATS(16, 4096, "/d256", .head_size = 256),
    IN_TWO_FORMATS(16, 4096, "/ratio1", .query_heads = 8),
    IN_THREE_FORMATS(16, 4096, "/ratio7", .query_heads = 56),
    IN_TWO_FORMATS(16, 4096, "/ratio16", .query_heads = 128),
    IN_TWO_FORMATS(1, 32768, "/one_kv_head", .query_heads = 8, .heads = 1),
    IN_THREE_FORMATS(16, 4096, "/page1", .page_size = 1),
    IN_THREE_FORMATS(16, 4096, "/head_major", .is_head_major = true),
    IN_THREE_FORMATS(16, 4096, "/q4", .queries = 4),
    IN_TWO_FORMATS(16, 4096, "/q8", .queries = 8),
    IN_TWO_FORMATS(1, 4096, "/q512", .queries = 512),
    IN_TWO_FORMATS(16, 4096, "/window_sinks", .window = 1024, .has_sinks = true),
    // A model's cap would change these scores too little for the check to see.
    IN_TWO_FORMATS(16, 4096, "/soft_cap", .soft_cap = 4),
    IN_TWO_FORMATS(16, 4096, "/csr", .is_csr = true),
    IN_THREE_FORMATS(256, 512, "", .queries = 1),
    OTHER(f16, 16, 4096, "", .queries = 1),
    OTHER(f8_e4m3_token, 16, 4096, "", .queries = 1),
    OTHER(int8, 16, 4096, "", .queries = 1),
    OTHER(int4, 16, 4096, "", .queries = 1),
    OTHER(int4_g32, 16, 4096, "", .queries = 1),
    RAGGED("other/", int4),
    MIXED(f8_e4m3, int4),
    MIXED(bf16, int8),
    {0},
};
BENCH_CASES(cases)
