// Chooses among an op's variants: kernels that give the same results, for different cards or
// shapes. The op's dispatch.cu lists them, best first.
#ifndef CPP_KERNELS_COMMON_DEVICE_DISPATCH_CUH
#define CPP_KERNELS_COMMON_DEVICE_DISPATCH_CUH

#include "cpp/kernels/common/device/launch.cuh"

namespace nbk {

// Files in a folder named sm90a are compiled for sm_90a alone, and only if the build has code for
// sm_90. Put this around their entries in a list.
#ifdef NBK_WITH_SM90A
#define NBK_IF_SM90A(...) __VA_ARGS__
#else
#define NBK_IF_SM90A(...)
#endif

// Code for sm_80 and later, with PTX for cards that the build does not name.
constexpr int kPortable = 0;

template <class Plan>
struct Variant {
  bool (*supports)(const Plan &plan, const nbk_gpu &gpu);
  nbk_status (*launch)(const Plan &plan, const nbk_launch_context &context);
  nbk_status (*load)(nbk_queue queue);
  // Or the one compute capability whose own instructions it uses, such as 90. It then also names
  // one of its kernels. They are compiled alike, so if that one can run, all can.
  int architecture = kPortable;
  const void *(*any_kernel)() = nullptr;
};

template <class Plan>
bool supports_all(const Plan &, const nbk_gpu &) {
  return true;
}

// A portable variant is never skipped, so that a build with no code for the card is reported. For
// the others the card is not enough: the driver can be told to ignore machine code.
template <class Plan>
nbk_status can_run(const Variant<Plan> &variant, nbk_queue queue, const nbk_gpu &gpu, bool *can) {
  *can = variant.architecture == kPortable;
  if (variant.architecture != gpu.architecture) return NBK_OK;
  return nbk_runtime_has_code(queue, variant.any_kernel(), can);
}

template <class Plan, size_t kCount>
nbk_status dispatch(const Variant<Plan> *const (&variants)[kCount], const Plan &plan,
                    const nbk_launch_context &context) {
  nbk_gpu gpu;
  NBK_TRY(nbk_runtime_gpu(context.queue, &gpu));
  for (const Variant<Plan> *variant : variants) {
    bool can = false;
    if (variant->supports(plan, gpu)) NBK_TRY(can_run(*variant, context.queue, gpu, &can));
    if (can) return variant->launch(plan, context);
  }
  return NBK_FAIL(NBK_UNSUPPORTED, context.queue.op,
                  "this build has no kernel for this call on CUDA device %d, which is sm_%d",
                  context.queue.device, gpu.architecture);
}

// Loads those that can run on the queue's card.
template <class Plan, size_t kCount>
nbk_status load_variants(const Variant<Plan> *const (&variants)[kCount], nbk_queue queue) {
  nbk_gpu gpu;
  NBK_TRY(nbk_runtime_gpu(queue, &gpu));
  for (const Variant<Plan> *variant : variants) {
    bool can;
    NBK_TRY(can_run(*variant, queue, gpu, &can));
    if (can) NBK_TRY(variant->load(queue));
  }
  return NBK_OK;
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_DISPATCH_CUH
