// Programmatic dependent launch (PDL), the kernel's side of NBK_EXEC_OVERLAP. Before sm_90 a kernel
// starts only when the one before it has ended, and these do nothing.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_PDL_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_PDL_CUH

namespace nbk {

// Lets the next kernel's blocks start. They still wait for this whole kernel before using its work.
__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every kernel calls this before it reads or writes memory that earlier work may use.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 900
constexpr bool kCanOverlap = true;
#else
constexpr bool kCanOverlap = false;
#endif

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_PDL_CUH
