// The cases of nbk_matmul and of its weights. x and out are bf16, or f16 beside f16 weights.
#include "bench/matmul/matmul.h"

// clang-format off
#define SCHEME(name, codes_, scales_, ...) \
  static const matrix_scheme name = {.codes = NBK_##codes_, .scales = NBK_##scales_, __VA_ARGS__}
SCHEME(f16, F16, DTYPE_NONE, .in_place = true);
SCHEME(bf16, BF16, DTYPE_NONE, .in_place = true);
SCHEME(bf16_packed, BF16, DTYPE_NONE, .in_place = false);
SCHEME(int8_packed, I8, BF16, .group = {1, 0});
SCHEME(int8, I8, BF16, .group = {1, 0}, .in_place = true);
SCHEME(e4m3, F8_E4M3, BF16, .group = {1, 0}, .in_place = true);
SCHEME(e4m3_blocks, F8_E4M3, F32, .group = {128, 128}, .in_place = true);
SCHEME(e5m2, F8_E5M2, BF16, .group = {1, 0}, .in_place = true);
SCHEME(int4, I4, BF16, .group = {1, 128});
SCHEME(int4_many, I4, BF16, .group = {1, 128}, .pack_flags = NBK_PACK_MANY_ROWS);
SCHEME(bf16_many, BF16, DTYPE_NONE, .pack_flags = NBK_PACK_MANY_ROWS);
SCHEME(int4_zeros, U4, BF16, .group = {1, 128}, .zero_points = NBK_U8);
SCHEME(int4_g32, I4, BF16, .group = {1, 32});
SCHEME(int4_g32_zeros, U4, BF16, .group = {1, 32}, .zero_points = NBK_U8);
SCHEME(int4_g64, I4, BF16, .group = {1, 64});
SCHEME(f32, F32, DTYPE_NONE, .in_place = true);
SCHEME(e4m3_f32, F8_E4M3, F32, .group = {1, 0}, .in_place = true);
SCHEME(int4_act_order, I4, BF16, .group = {1, 128}, .act_order = true);
SCHEME(int4_row, I4, BF16, .group = {1, 0});
SCHEME(mxfp4, F4_E2M1, F8_E8M0, .group = {1, 32});
SCHEME(nvfp4, F4_E2M1, F8_E4M3, .group = {1, 16}, .tensor_scale = true);
SCHEME(nf4, U4, F32, .group = {1, 64}, .nf4 = true);
// GGUF's types, as nbk_gguf_load widens them.
SCHEME(q4_k, U4, F32, .group = {1, 32}, .offsets = NBK_F32);
SCHEME(q6_k, I8, F32, .group = {1, 16});
SCHEME(q8_0, I8, F16, .group = {1, 32});
SCHEME(q8_0_in_place, I8, F16, .group = {1, 32}, .in_place = true);

#define CASE(name, device, scheme, m, n, k, ...)                     \
  {name "/m" #m "/" #n "x" #k, NBK_DEVICE_##device, prepare_matmul, \
   &(const matmul_parameters){&(scheme), m, n, k, __VA_ARGS__}}
#define TARGET(name, ...) CASE("matmul/" name, CUDA, __VA_ARGS__, .fusion = UNFUSED)
#define OTHER(name, ...) CASE("other/matmul/" name, CUDA, __VA_ARGS__, .fusion = UNFUSED)
#define ON_CPU(name, ...) CASE("cpu/matmul/" name, CPU, __VA_ARGS__, .fusion = UNFUSED)
#define SQUARES(...)                                                    \
  OTHER(__VA_ARGS__, 1, 512, 512), OTHER(__VA_ARGS__, 1, 1024, 1024),   \
  OTHER(__VA_ARGS__, 1, 2048, 2048), OTHER(__VA_ARGS__, 1, 4096, 4096), \
  OTHER(__VA_ARGS__, 1, 8192, 8192), OTHER(__VA_ARGS__, 1, 16384, 16384)
#define MANY_ROWS(n, k)                                                        \
  TARGET("int4", int4, 32, n, k), TARGET("int4", int4, 64, n, k),              \
  TARGET("int4", int4, 128, n, k), TARGET("int4", int4, 256, n, k),            \
  TARGET("int4", int4, 1024, n, k), TARGET("int4", int4, 4096, n, k)
#define SHAPE(model, m, n, k) OTHER("shapes/" model, int4, m, n, k)
#define SHAPES(model, n, k)                                                    \
  SHAPE(model, 5, n, k), SHAPE(model, 24, n, k), SHAPE(model, 100, n, k),      \
  SHAPE(model, 700, n, k), SHAPE(model, 3000, n, k)
#define WEIGHT(op, name, scheme)                                       \
  {"other/matmul/" #op "/" name, NBK_DEVICE_CUDA, prepare_weight_##op, \
   &(const matmul_parameters){&(scheme), 0, 28672, 4096, .fusion = UNFUSED}}

static const bench_case cases[] = {
    TARGET("bf16", bf16_packed, 1, 4096, 4096),
    TARGET("bf16", bf16_packed, 1, 16384, 16384),
    TARGET("bf16", bf16_packed, 16, 4096, 4096),
    TARGET("int8", int8, 1, 4096, 4096),
    TARGET("int8", int8, 1, 16384, 16384),
    TARGET("f8_e4m3", e4m3, 16, 28672, 4096),
    TARGET("int4", int4, 1, 4096, 4096),
    TARGET("int4", int4, 1, 28672, 4096),
    TARGET("int4", int4, 1, 4096, 14336),
    TARGET("int4", int4, 1, 16384, 16384),
    TARGET("int4", int4, 16, 4096, 4096),
    TARGET("int4", int4, 16, 28672, 4096),
    TARGET("int4", int4, 16, 4096, 14336),
    TARGET("int4", int4, 16, 16384, 16384),
    MANY_ROWS(4096, 4096),
    MANY_ROWS(28672, 4096),
    MANY_ROWS(4096, 14336),
    TARGET("bf16", bf16_packed, 256, 28672, 4096),
    TARGET("bf16", bf16_packed, 1024, 4096, 4096),
    TARGET("bf16", bf16_packed, 4096, 28672, 4096),
    CASE("matmul/f8-f8", CUDA, e4m3_f32, 16, 28672, 4096, .fp8_group = 4096),
    CASE("matmul/f8-f8", CUDA, e4m3_f32, 256, 28672, 4096, .fp8_group = 4096),
    CASE("matmul/f8-f8", CUDA, e4m3_f32, 4096, 28672, 4096, .fp8_group = 4096),
    TARGET("int4-g32", int4_g32_zeros, 1, 4096, 14336),
    TARGET("int4-g32", int4_g32_zeros, 1, 11008, 2048),
    TARGET("int4-g32", int4_g32_zeros, 1024, 4096, 14336),

    SHAPES("qwen2.5-7b", 4608, 3584),
    SHAPES("qwen2.5-7b", 37888, 3584),
    SHAPES("qwen2.5-7b", 3584, 18944),
    SHAPES("qwen3-32b", 10240, 5120),
    SHAPES("qwen3-32b", 5120, 25600),
    SHAPES("gpt-oss", 5120, 2880),
    SHAPES("gpt-oss", 2880, 4096),

    OTHER("prompt/int4-zeros", int4_zeros, 1024, 14336, 4096),
    OTHER("prompt/int4-g64", int4_g64, 1024, 14336, 4096),
    OTHER("prompt/int4-act-order", int4_act_order, 1024, 14336, 4096),
    OTHER("prompt/mxfp4", mxfp4, 1024, 14336, 4096),
    OTHER("prompt/nvfp4", nvfp4, 1024, 14336, 4096),
    OTHER("prompt/q4_k", q4_k, 1024, 14336, 4096),
    OTHER("prompt/q8_0", q8_0, 1024, 14336, 4096),
    OTHER("prompt/int8", int8, 1024, 14336, 4096),
    OTHER("prompt/f8_e4m3-128x128", e4m3_blocks, 1024, 14336, 4096),
    OTHER("prompt/bf16", bf16, 1024, 14336, 4096),
    CASE("other/matmul/prompt/f8-f8-128x128", CUDA, e4m3_blocks, 1024, 14336, 4096, .fp8_group = 128),
    CASE("other/matmul/prompt/int4-norm-gate", CUDA, int4, 1024, 14336, 4096, .fusion = NORM_AND_GATE),
    CASE("other/matmul/prompt/int4-residual", CUDA, int4, 1024, 4096, 14336, .fusion = RESIDUAL),
    CASE("other/matmul/f8-f8", CUDA, e4m3_f32, 1, 4096, 4096, .fp8_group = 4096),
    CASE("other/matmul/f8-f8-128x128", CUDA, e4m3_blocks, 1, 4096, 14336, .fp8_group = 128),
    CASE("other/matmul/batch128/bf16", CUDA, bf16, 1, 65536, 128, .batch = 128),
    CASE("other/matmul/batch128/bf16", CUDA, bf16, 64, 65536, 128, .batch = 128),
    CASE("other/matmul/batch128/bf16", CUDA, bf16, 64, 16384, 512, .batch = 128),
    OTHER("f32", f32, 1, 256, 7168),
    OTHER("f32", f32, 1024, 256, 7168),
    OTHER("int4-g64", int4_g64, 1, 19456, 2560),

    SQUARES("f16", f16),
    SQUARES("int8", int8),
    SQUARES("int4", int4),

    OTHER("int4-zeros", int4_zeros, 1, 28672, 4096),
    OTHER("int4-g32", int4_g32, 1, 28672, 4096),
    OTHER("int4-act-order", int4_act_order, 1, 28672, 4096),
    OTHER("int4-row", int4_row, 1, 28672, 4096),
    OTHER("mxfp4", mxfp4, 1, 28672, 4096),
    OTHER("nvfp4", nvfp4, 1, 28672, 4096),
    OTHER("nf4", nf4, 1, 28672, 4096),
    OTHER("q4_k", q4_k, 1, 28672, 4096),
    OTHER("q8_0", q8_0, 1, 28672, 4096),
    OTHER("q8_0-in-place", q8_0_in_place, 1, 28672, 4096),
    OTHER("q6_k", q6_k, 1, 28672, 4096),
    OTHER("f8_e4m3", e4m3, 1, 28672, 4096),
    OTHER("f8_e4m3-128x128", e4m3_blocks, 1, 28672, 4096),
    OTHER("f8_e5m2", e5m2, 1, 28672, 4096),
    OTHER("bf16", bf16, 1, 28672, 4096),
    OTHER("bf16-packed", bf16_packed, 1, 28672, 4096),
    OTHER("bf16", bf16, 1, 4096, 4096),
    OTHER("bf16", bf16, 1, 16384, 16384),
    OTHER("bf16", bf16, 16, 4096, 4096),
    OTHER("int8-packed", int8_packed, 1, 16384, 16384),

    OTHER("int4", int4, 4, 28672, 4096),
    OTHER("int4", int4, 8, 28672, 4096),
    OTHER("int4", int4, 512, 28672, 4096),
    OTHER("bf16", bf16, 64, 4096, 4096),
    OTHER("bf16", bf16, 64, 28672, 4096),
    OTHER("bf16-packed", bf16_packed, 64, 28672, 4096),
    OTHER("int8", int8, 64, 4096, 4096),
    OTHER("int8", int8, 64, 28672, 4096),

    OTHER("int4-many-rows", int4_many, 1, 4096, 4096),
    OTHER("int4-many-rows", int4_many, 16, 4096, 4096),
    OTHER("int4-many-rows", int4_many, 64, 4096, 4096),
    OTHER("int4-many-rows", int4_many, 64, 4096, 14336),
    OTHER("bf16-many-rows", bf16_many, 64, 28672, 4096),

    OTHER("int4", int4, 1, 6144, 4096),
    OTHER("int4", int4, 1, 11008, 4096),
    OTHER("int4", int4, 1, 4096, 11008),
    OTHER("int4", int4, 1, 128256, 4096),
    OTHER("bf16", bf16, 1, 50257, 768),
    OTHER("bf16", bf16, 1, 4096, 4097),

    CASE("other/matmul/int4-norm-gate", CUDA, int4, 1, 14336, 4096, .fusion = NORM_AND_GATE),
    CASE("other/matmul/int4-norm-gate", CUDA, int4, 16, 14336, 4096, .fusion = NORM_AND_GATE),
    CASE("other/matmul/int4-residual", CUDA, int4, 1, 4096, 14336, .fusion = RESIDUAL),
    CASE("other/matmul/int4-residual", CUDA, int4, 16, 4096, 14336, .fusion = RESIDUAL),

    WEIGHT(pack, "int4", int4),
    WEIGHT(pack, "int4-act-order", int4_act_order),
    WEIGHT(dequantize, "int4", int4),
    WEIGHT(dequantize, "int4-act-order", int4_act_order),

    ON_CPU("bf16", bf16, 1, 1536, 576),
    ON_CPU("bf16", bf16, 1, 49152, 576),
    ON_CPU("bf16", bf16, 16, 1536, 576),
    ON_CPU("bf16", bf16, 16, 49152, 576),
    ON_CPU("int8", int8, 1, 1536, 576),
    ON_CPU("int8", int8, 1, 49152, 576),
    ON_CPU("int8", int8, 16, 1536, 576),
    ON_CPU("int8", int8, 16, 49152, 576),
    ON_CPU("int4", int4, 1, 1536, 576),
    ON_CPU("int4", int4, 1, 49152, 576),
    ON_CPU("int4", int4, 16, 1536, 576),
    ON_CPU("int4", int4, 16, 49152, 576),
    {0},
};
// clang-format on
BENCH_CASES(cases)
