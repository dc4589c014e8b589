// Launching a kernel, and starting one that may overlap the kernel before it.
#ifndef CPP_KERNELS_COMMON_DEVICE_LAUNCH_CUH
#define CPP_KERNELS_COMMON_DEVICE_LAUNCH_CUH

#include "cpp/kernels/common/device/ptx/l2.cuh"
#include "cpp/kernels/common/device/ptx/pdl.cuh"
#include "cpp/kernels/common/host/context.h"

namespace nbk {

template <class Params>
using Kernel = void (*)(Params);

// With `cluster_blocks` over 1, which needs sm_90, `blocks` is a multiple of it.
template <class Params>
nbk_status launch(const nbk_launch_context &context, Kernel<Params> kernel, int64_t blocks,
                  int threads, const Params &params, int shared_bytes = 0, int cluster_blocks = 1) {
  const nbk_launch request = {reinterpret_cast<const void *>(kernel),
                              &params,
                              blocks,
                              threads,
                              context.overlap,
                              shared_bytes,
                              cluster_blocks};
  return nbk_runtime_launch(context.queue, &request);
}

template <class Params>
nbk_status preload(nbk_queue queue, Kernel<Params> kernel) {
  return nbk_runtime_load(queue, reinterpret_cast<const void *>(kernel));
}

// Also loads the kernel, and lets it have all the shared memory that it reports.
template <class Params>
nbk_status find_resources(nbk_queue queue, Kernel<Params> kernel, nbk_favour favour,
                          nbk_resources *resources) {
  return nbk_runtime_resources(queue, reinterpret_cast<const void *>(kernel), favour, resources);
}

// Code that runs once goes at the speed of instruction fetch, which is slowest while other kernels
// stream weights. So a warp that would only be waiting first warms the instruction cache with
// run(false), which must not touch what it waits for. Both calls are the same instructions.
template <bool kWarmsIcache, class Wait, class Run>
__device__ __forceinline__ void warm_icache_and_run(Wait wait, Run run) {
  if constexpr (kWarmsIcache) {
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
      asm volatile("" : "+r"(pass));  // Or the compiler would make a copy for each.
      __syncwarp();
      if (pass) wait();
      run(pass != 0);
    }
  } else {
    wait();
    run(true);
  }
}

// A launch of more blocks is bound by its work, to which the extra run adds, and by registers.
constexpr int kMostWarmingBlocks = 256;

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_LAUNCH_CUH
