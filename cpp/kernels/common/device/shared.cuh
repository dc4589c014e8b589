// Warps, and shared memory by 32-bit address.
#ifndef CPP_KERNELS_COMMON_DEVICE_SHARED_CUH
#define CPP_KERNELS_COMMON_DEVICE_SHARED_CUH

#include <cstdint>

// __forceinline__ for a lambda, after its parameters. The compiler leaves a long one out of line,
// and then keeps what it captures in local memory.
#define NBK_INLINE_LAMBDA __attribute__((always_inline))

namespace nbk {

constexpr int kWarp = 32;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }

// Tells the compiler that all lanes agree, which frees registers and simplifies branches.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(~0U, value, 0); }

__device__ __forceinline__ int warp_index() {
  return uniform(static_cast<int>(threadIdx.x / kWarp));
}

// True in one lane of a whole warp. Under it the compiler issues a bulk copy without a loop over
// lanes.
__device__ __forceinline__ bool is_elected() {
#if __CUDA_ARCH__ >= 900
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
#else
  return lane_index() == 0;
#endif
}

// Every lane gets the same bits.
__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

// The sum of the lanes up to this one.
template <class T>
__device__ __forceinline__ T warp_inclusive_scan(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const T before = __shfl_up_sync(~0U, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
}

// __syncthreads for the block's first warps only. Other warps must not wait at a second named
// barrier meanwhile: racecheck (2025.3) mixes the two up, and now and then reports a race.
__device__ __forceinline__ void sync_first_warps(int warps) {
  asm volatile("bar.sync 1, %0;" ::"r"(warps * kWarp) : "memory");
}

// Keeps a value in a register. The compiler would rather work it out again inside a loop, from
// kernel arguments whose every load is a stall.
template <class T>
__device__ __forceinline__ T pin_register(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The start of the block's dynamic shared memory.
__device__ __forceinline__ uint32_t shared_memory() {
  extern __shared__ __align__(1024) uint8_t dynamic[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(dynamic));
}

template <class T>
__device__ __forceinline__ T &shared(uint32_t address) {
  return *static_cast<T *>(__cvta_shared_to_generic(address));
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_SHARED_CUH
