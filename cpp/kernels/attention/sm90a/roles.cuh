// What the tiled kernels for Hopper share: TMA, and a split of three warpgroups' registers.
#ifndef CPP_KERNELS_ATTENTION_SM90A_ROLES_CUH
#define CPP_KERNELS_ATTENTION_SM90A_ROLES_CUH

#include "cpp/kernels/common/device/ptx/tma.cuh"
#include "cpp/kernels/common/device/ptx/wgmma.cuh"

namespace nbk::attention::sm90a {

struct Roles {
  static constexpr int kProducerRegisters = 72;
  static constexpr bool kHasTma = true;

  __device__ __forceinline__ static void become_producer() {
    shrink_registers<kProducerRegisters>();
  }
  __device__ __forceinline__ static void become_consumer() {
    grow_registers<(3 * 168 - kProducerRegisters) / 2>();
  }
  __device__ __forceinline__ static void fence() { fence_async_proxy(); }
};

}  // namespace nbk::attention::sm90a

#endif  // CPP_KERNELS_ATTENTION_SM90A_ROLES_CUH
