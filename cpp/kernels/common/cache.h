// The engine's paged KV cache and its page table, described in place. Both structs borrow, as views
// do, and a zeroed view in them is absent.
//
// Indices (slots, positions, pages, lengths) are i32 or i64 with any strides. They are read where
// the op runs, so one captured graph serves any values. A bad one is a fault, NBK_FAULT_INDEX
// (see exec.h).
#ifndef NIBKERN_KERNELS_COMMON_CACHE_H
#define NIBKERN_KERNELS_COMMON_CACHE_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/view.h>

enum {
  // For a K cache of 8 bits or fewer, with no tail: it holds each head times a Hadamard matrix,
  // which spreads K's outliers over the head. nbk_cache_append applies it after RoPE, nbk_attention
  // applies it to q, and nbk_cache_gather undoes it. A head size is then a multiple of 8. The
  // matrix is block-diagonal, with Sylvester's matrices of n x n over sqrt(n), where n is the
  // largest power of two up to 64 that divides the head size.
  NBK_CACHE_HADAMARD = 1,
};

// One side of a cache, K or V. A value is (code - zero_point) * scale, as in nbk_quantized.
typedef struct nbk_cache {
  uint32_t struct_size;  // sizeof(nbk_cache)
  uint32_t flags;
  // With per-token scales, how many elements of a head share one: a multiple of 8, or 0 for the
  // whole head. The last group may be partial.
  int64_t group;
  // [pages, page size, heads, head size] of f16, bf16, f8_e4m3, f8_e5m2, i8, i4 or u4. A head is
  // contiguous and fills whole bytes; the other strides are free. Only `pages` may be 0.
  nbk_view data;
  // f32, f16 or bf16, with any strides. Absent for f16 and bf16 data, and required for the rest.
  //   [] or [1]                          per tensor: the caller's, and only read
  //   [heads]                            per head: likewise
  //   [pages, page size, heads, groups]  per token: nbk_cache_append computes them
  nbk_view scales;
  // For integer data with per-token scales, and shaped as those. u4 requires them. f32, f16, bf16,
  // or whichever of i8 and u8 holds every code.
  nbk_view zero_points;
  // For a K cache of f8_e4m3 whose `data` has a multiple of 64 elements in a head: the head's
  // further elements, which are not quantized, as in MLA's fp8 row. [pages, page size, heads,
  // count] of bf16, with a contiguous last axis. The head size is then the sum of the two.
  nbk_view tail;
} nbk_cache;

// The pages of each request, in order. Token t is at place t % page size of page t / page size.
typedef struct nbk_page_table {
  uint32_t struct_size;  // sizeof(nbk_page_table)
  uint32_t flags;        // 0
  // Dense: [batch, max pages], where entries past a request's length may hold anything.
  // CSR: [entries], of which request b has those from indptr[b] up to indptr[b + 1].
  nbk_view pages;
  // [batch]. Dense: each request's tokens. CSR: those in its last page, unread if it has no pages.
  nbk_view lengths;
  nbk_view indptr;  // [batch + 1] for CSR, and absent for a dense table.
} nbk_page_table;

#endif  // NIBKERN_KERNELS_COMMON_CACHE_H
