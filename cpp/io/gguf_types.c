#include "cpp/io/gguf_types.h"

#include <stddef.h>

#include "cpp/io/gguf_blocks.h"

#define PLAIN(type, bytes) {#type, 1, bytes, .dtype = NBK_##type}

static const nbk_gguf_type types[] = {
    [0] = PLAIN(F32, 4),
    [1] = PLAIN(F16, 2),
    [2] = {"Q4_0", 32, 18, .decoder = &nbk_gguf_q4_0},
    [3] = {"Q4_1", 32, 20, .decoder = &nbk_gguf_q4_1},
    [6] = {"Q5_0", 32, 22, .decoder = &nbk_gguf_q5_0},
    [7] = {"Q5_1", 32, 24, .decoder = &nbk_gguf_q5_1},
    [8] = {"Q8_0", 32, 34, .decoder = &nbk_gguf_q8_0},
    [9] = {"Q8_1", 32, 36, .decoder = NULL},  // ggml's own form of activations, as is Q8_K.
    [10] = {"Q2_K", 256, 84, .decoder = &nbk_gguf_q2_k},
    [11] = {"Q3_K", 256, 110, .decoder = &nbk_gguf_q3_k},
    [12] = {"Q4_K", 256, 144, .decoder = &nbk_gguf_q4_k},
    [13] = {"Q5_K", 256, 176, .decoder = &nbk_gguf_q5_k},
    [14] = {"Q6_K", 256, 210, .decoder = &nbk_gguf_q6_k},
    [15] = {"Q8_K", 256, 292, .decoder = NULL},
    [16] = {"IQ2_XXS", 256, 66, .decoder = &nbk_gguf_iq2_xxs},
    [17] = {"IQ2_XS", 256, 74, .decoder = &nbk_gguf_iq2_xs},
    [18] = {"IQ3_XXS", 256, 98, .decoder = &nbk_gguf_iq3_xxs},
    [19] = {"IQ1_S", 256, 50, .decoder = &nbk_gguf_iq1_s},
    [20] = {"IQ4_NL", 32, 18, .decoder = &nbk_gguf_iq4_nl},
    [21] = {"IQ3_S", 256, 110, .decoder = &nbk_gguf_iq3_s},
    [22] = {"IQ2_S", 256, 82, .decoder = &nbk_gguf_iq2_s},
    [23] = {"IQ4_XS", 256, 136, .decoder = &nbk_gguf_iq4_xs},
    [24] = PLAIN(I8, 1),
    [25] = PLAIN(I16, 2),
    [26] = PLAIN(I32, 4),
    [27] = PLAIN(I64, 8),
    [28] = PLAIN(F64, 8),
    [29] = {"IQ1_M", 256, 56, .decoder = &nbk_gguf_iq1_m},
    [30] = PLAIN(BF16, 2),
    [34] = {"TQ1_0", 256, 54, .decoder = &nbk_gguf_tq1_0},
    [35] = {"TQ2_0", 256, 66, .decoder = &nbk_gguf_tq2_0},
    [39] = {"MXFP4", 32, 17, .decoder = &nbk_gguf_mxfp4},
    [40] = {"NVFP4", 64, 36, .decoder = &nbk_gguf_nvfp4},
    [41] = {"Q1_0", 128, 18, .decoder = &nbk_gguf_q1_0},
};

const nbk_gguf_type *nbk_gguf_find_type(uint32_t id) {
  return id < sizeof types / sizeof *types && types[id].name ? &types[id] : NULL;
}
