// The codebooks of ggml's IQ types. An entry is a vector whose elements are ranks among the type's
// few magnitudes, the first element in the lowest bits.
#ifndef CPP_IO_GGUF_CODEBOOKS_H
#define CPP_IO_GGUF_CODEBOOKS_H

#include <stdint.h>

// Eight ranks of 2 bits. IQ1_S and IQ1_M share one codebook, whose ranks stand for -1, 0 and 1.
extern const uint16_t nbk_gguf_codebook_iq1_s[2048];
extern const uint16_t nbk_gguf_codebook_iq2_xxs[256];
extern const uint16_t nbk_gguf_codebook_iq2_xs[512];
extern const uint16_t nbk_gguf_codebook_iq2_s[1024];

// Four ranks of 4 bits.
extern const uint16_t nbk_gguf_codebook_iq3_xxs[256];
extern const uint16_t nbk_gguf_codebook_iq3_s[512];

#endif  // CPP_IO_GGUF_CODEBOOKS_H
