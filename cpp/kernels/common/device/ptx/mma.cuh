// mma.sync, a warp's tensor-core instruction, and the moves of its fragments.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_MMA_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_MMA_CUH

#include <nibkern/types/format.h>

namespace nbk {

// acc += a * b, for a of 16 x 16 and b of 16 x 8. With g = lane / 4, a[0] and a[2] are of row g,
// a[1] and a[3] of row g + 8, and b of column g; a[0] and a[1] meet b.x, and the others b.y. The
// accumulators are of row g and then g + 8, each at columns 2 * (lane % 4) and the next.
template <nbk_dtype kHalf>
__device__ __forceinline__ void mma_m16n8k16(float (&acc)[4], const uint32_t (&a)[4], uint2 b) {
#define NBK_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])          \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y))
  if constexpr (kHalf == NBK_F16) {
    NBK_MMA("f16");
  } else {
    NBK_MMA("bf16");
  }
#undef NBK_MMA
}

// Four matrices of 8 rows by 16 bytes, whose rows the lanes name in order. Of each, a lane gets
// word lane % 4 of row lane / 4.
__device__ __forceinline__ void ldmatrix_x4(uint32_t (&words)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
}

// Of each, a lane gets half lane / 4 of rows 2 * (lane % 4) and the next.
__device__ __forceinline__ void ldmatrix_x4_trans(uint32_t (&words)[4], uint32_t row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_MMA_CUH
