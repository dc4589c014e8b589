// The cases of nbk_attention. bench/peer_ops has those with a 16-bit cache that PyTorch can
// express.
#include "bench/attention/attention.h"

static const cache_scheme bf16 = {.data = NBK_BF16};
static const cache_scheme f16 = {.data = NBK_F16};
static const cache_scheme f8_e4m3 = {.data = NBK_F8_E4M3};
static const cache_scheme f8_e4m3_token = {NBK_F8_E4M3, .is_per_token = true};
static const cache_scheme f8_row = {NBK_F8_E4M3, .is_per_token = true, .group = 128};
static const cache_scheme int8 = {NBK_I8, .is_per_token = true};
static const cache_scheme int4 = {NBK_U4, .is_per_token = true, .is_rotated = true};
static const cache_scheme int4_g32 = {NBK_U4, .is_per_token = true, .group = 32,
                                      .is_rotated = true};

#define CASE(name, k, v, ...)                                                 \
  {                                                                           \
    name, NBK_DEVICE_CUDA, prepare_attention, &(const attention_parameters) { \
      {&(k), &(v)}, __VA_ARGS__                                               \
    }                                                                         \
  }

#define UNIFORM(cache, b, s) \
  CASE("attention/" #cache "/b" #b "/s" #s, cache, cache, .batch = (b), .length = (s))
#define QUERIES(cache, b, s, n)                                                                \
  CASE("attention/" #cache "/b" #b "/s" #s "/q" #n, cache, cache, .batch = (b), .length = (s), \
       .queries = (n))
#define MLA(prefix, cache, h, b, s)                                                      \
  CASE(prefix "/h" #h "/b" #b "/s" #s, cache, cache, .batch = (b), .length = (s),        \
       .query_heads = (h), .heads = 1, .head_size = 576, .v_size = 512, .page_size = 64, \
       .is_latent = true)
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
    QUERIES(bf16, 16, 4096, 4),
    QUERIES(bf16, 16, 4096, 8),
    QUERIES(f8_e4m3, 16, 4096, 4),
    QUERIES(f8_e4m3, 16, 4096, 8),
    UNIFORM(bf16, 1024, 128),
    CASE("attention/bf16/b16/s4096/d512", bf16, bf16, .batch = 16, .length = 4096,
         .query_heads = 16, .heads = 2, .head_size = 512),
    MLA("mla", bf16, 16, 1, 8192),
    MLA("mla", bf16, 128, 1, 8192),
    MLA("mla", bf16, 16, 64, 4096),
    MLA("mla", bf16, 128, 64, 4096),
    // After the others: these lower the card's clock for longer than a case settles.
    QUERIES(bf16, 1, 4096, 512),
    QUERIES(f8_e4m3, 1, 4096, 4096),
    QUERIES(bf16, 1, 4096, 4096),
    QUERIES(bf16, 1, 16384, 16384),

    MLA("other/mla/f8_row", f8_row, 16, 1, 8192),
    MLA("other/mla/f8_row", f8_row, 16, 64, 4096),
    MLA("other/mla/f8_row", f8_row, 128, 64, 4096),
    CASE("other/mla/prefill/h16/b1/s4096/q4096", bf16, bf16, .batch = 1, .length = 4096,
         .queries = 4096, .query_heads = 16, .heads = 16, .head_size = 192, .v_size = 128),
    OTHER(bf16, 1, 4096, "/q4096/d64", .queries = 4096, .head_size = 64),
    OTHER(bf16, 1, 4096, "/q4096/d256", .queries = 4096, .head_size = 256),
    OTHER(int4, 1, 4096, "/q4096", .queries = 4096),
    OTHER(bf16, 16, 4096, "/q16", .queries = 16),
    OTHER(bf16, 16, 4096, "/q16/tree", .queries = 16, .has_tree = true),
    IN_TWO_FORMATS(64, 4096, "/mixed", .queries = 512, .decodes = 62),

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
    OTHER(int4, 16, 4096, "/q4", .queries = 4),
    OTHER(f8_e4m3, 1, 4096, "/q512", .queries = 512),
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
