// Stores new tokens' K and V in a paged cache, in one kernel that can also apply an RMS norm and
// RoPE to K and Q. The CPU and the GPU give the same bits.
//
// Shapes     k and v are [tokens, heads, head size], each as its cache has them, and both f32, both
//            f16 or both bf16. Any strides and alignment. The caches agree in pages and page size.
//            v_cache and v may both be NULL, as for MLA, whose V is a part of K's row.
// Slots      [tokens]. Slot s is place s % page size of page s / page size. A negative one is
//            skipped. One past the end is a fault (see exec.h), and its token is not stored. A slot
//            that is named twice ends up with an unspecified mix of its tokens.
// Values     Per-token scales, zero points and codes are those of nbk_quantize by its default rule.
//            With per-tensor or per-head scales, the codes are those of NBK_SCALE_SUPPLIED. f16 and
//            bf16 data, and a tail, are converted as by nbk_cast.
// Norms      Before RoPE, each head x of K or Q becomes x * weight / sqrt(mean(x^2) + epsilon),
//            computed in f32 and rounded once to k's format. A head whose sum of squares passes
//            f32's range is NaN. The weights are f32, f16 or bf16, and all heads share them.
//            V's norm has none.
// RoPE       A pair (x, y) becomes (x * cos - y * sin, y * cos + x * sin). Each product and sum is
//            rounded to f32 and the result to k's format, so the cache gets what it would from a
//            separate rotation. k itself is not changed.
// Hadamard   With NBK_CACHE_HADAMARD, K is then rotated in f32, and quantized from f32. Each
//            element is multiplied by 1 / sqrt(n), and then pairs (x, y) that are 1, 2, 4, ...
//            apart become (x + y, x - y). q_out gets no such rotation.
// Positions  One outside the table is a fault, unless its slot is negative. With a status word the
//            token is not stored, and its q is not rotated. Without, a GPU takes its q and k to be
//            NaN.
// Overlap    Views may interleave, as slices of one tensor do. Outputs share no element with any
//            other view, except that q_out may be q.
// Workspace  None.
#ifndef NIBKERN_KERNELS_ATTENTION_KV_CACHE_APPEND_APPEND_H
#define NIBKERN_KERNELS_ATTENTION_KV_CACHE_APPEND_APPEND_H

#include <nibkern/kernels/common/cache.h>

NBK_BEGIN_C

enum {
  // Pair i is elements 2i and 2i + 1 (GPT-J). Without it, i and i + rotary size / 2 (NeoX, Llama).
  NBK_ROPE_INTERLEAVED = 1,
  // Pair i follows axis i % 3 if i / 3 is below that axis's section, and else axis 0 (Qwen3-VL,
  // Qwen3.5). Without it, the sections follow one another (Qwen2-VL).
  NBK_ROPE_INTERLEAVED_SECTIONS = 2,
};

typedef struct nbk_rope {
  uint32_t struct_size;  // sizeof(nbk_rope)
  uint32_t flags;
  nbk_view positions;  // Rows of the table: [tokens], or with sections [3, tokens].
  // [table positions, rotary size / 2], both f32, f16 or bf16. A head's other elements are left
  // as they are.
  nbk_view cos;
  nbk_view sin;
  // Optional, and together: [tokens, query heads, k's head size], in k's format.
  nbk_view q;
  nbk_view q_out;
  // The first element of a head that is rotated. Pairs count from there. If it is positive and the
  // rotation ends k's head, as in MLA, q may have another head size, and is rotated at its end too.
  int64_t offset;
  // For multimodal positions: how many pairs follow time, height and width. They total the rotary
  // size / 2, at most 2^30, or are all 0.
  int64_t sections[3];
} nbk_rope;

enum {
  // A promise that no kernel still in flight writes the slots, the positions, cos or sin, or clears
  // the status word. With NBK_EXEC_OVERLAP they are then used while earlier kernels are running.
  NBK_APPEND_CONSTANT_INDICES = 1,
  // The norms of Q and K multiply by 1 + weight, which is added in f32.
  NBK_APPEND_WEIGHT_PLUS_ONE = 2,
  // Each head of V gets an RMS norm with no weight.
  NBK_APPEND_V_NORM = 4,
};

typedef struct nbk_cache_append_options {
  uint32_t struct_size;  // sizeof(nbk_cache_append_options)
  uint32_t flags;
  const nbk_rope *rope;    // NULL for none, as for the norms.
  const nbk_view *q_norm;  // [q's head size]. It needs rope->q.
  // [k's head size]; or [rope->offset], to normalise only the elements before the rotary ones, as
  // MLA does its latent values.
  const nbk_view *k_norm;
  float epsilon;      // Finite and not negative; 0 without a norm.
  uint32_t reserved;  // 0
} nbk_cache_append_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_cache_append(const nbk_exec *exec, const nbk_cache *k_cache,
                                    const nbk_cache *v_cache, const nbk_view *k, const nbk_view *v,
                                    const nbk_view *slots, const nbk_cache_append_options *options);

typedef struct nbk_rope_apply_options {
  uint32_t struct_size;  // sizeof(nbk_rope_apply_options)
  uint32_t flags;        // NBK_APPEND_CONSTANT_INDICES and NBK_APPEND_WEIGHT_PLUS_ONE
  const nbk_view *norm;  // [q's head size], or NULL.
  float epsilon;         // Finite and not negative; 0 without a norm.
  uint32_t reserved;     // 0
} nbk_rope_apply_options;

// The append's norm and rotation of rope->q into rope->q_out, with the same bits and no cache. q is
// f32, f16 or bf16, and rope->offset counts in its heads. With no slots, padding is a token whose
// position (on axis 0) is negative: it is not rotated, and is no fault.
NBK_API nbk_status nbk_rope_apply(const nbk_exec *exec, const nbk_rope *rope,
                                  const nbk_rope_apply_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_ATTENTION_KV_CACHE_APPEND_APPEND_H
