// Reads the routing: which expert a token takes, and with what weight.
#ifndef CPP_KERNELS_MOE_PAIR_CUH
#define CPP_KERNELS_MOE_PAIR_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/math/activation.h"
#include "cpp/kernels/moe/config.h"

namespace nbk::moe {

// A token's choice, or a shared expert after those.
class Pair {
 public:
  __device__ __forceinline__ Pair(const nbk_moe_plan &plan, uint32_t token, int choice)
      : plan_(plan), token_(token), choice_(choice) {}

  // Apart from `expert`, so that several loads can be in flight.
  __device__ __forceinline__ int64_t id() const {
    if (choice_ >= plan_.choices) return 0;
    const uint8_t *address = nbk_address_in(&plan_.ids, token_, choice_);
    if (plan_.ids.dtype == NBK_I32 && is_natural(address, 32))
      return *reinterpret_cast<const int32_t *>(address);
    return read_any_id(address, plan_.ids.dtype);
  }

  __device__ __forceinline__ int expert(int64_t id) const {
    return nbk_expert_of(&plan_, choice_, id);
  }

  __device__ __forceinline__ float weight() const {
    const bool is_shared = choice_ >= plan_.choices;
    const nbk_rows &rows = is_shared ? plan_.shared_gate : plan_.weights;
    if (!rows.data) return 1;
    const float value = read_float(
        is_shared ? nbk_address_in(&rows, 0, token_) : nbk_address_in(&rows, token_, choice_),
        rows.dtype);
    return is_shared ? sigmoid(value) : value;
  }

 private:
  __device__ __noinline__ static int64_t read_any_id(const uint8_t *address, nbk_dtype dtype) {
    const uint64_t bits = read_element(address, 0, dtype == NBK_I32 ? 32 : 64);
    return dtype == NBK_I32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  }
  __device__ __noinline__ static float sigmoid(float value) {
    return nbk_activate(NBK_ACTIVATION_SIGMOID, value);
  }

  const nbk_moe_plan &plan_;
  uint32_t token_;
  int choice_;
};

// The weight of a pair with no expert in the stacks. It reports a bad id.
__device__ __forceinline__ float skipped_weight(const nbk_moe_plan &plan, int expert) {
  if (expert != NBK_BAD_ID) return 0;
  nbk_report_fault(plan.faults, NBK_BAD_EXPERT);
  return plan.faults.poisons ? NAN : 0;
}

}  // namespace nbk::moe

#endif  // CPP_KERNELS_MOE_PAIR_CUH
