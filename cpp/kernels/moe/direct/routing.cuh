// A direct block's routing, which its producer warp finds and hands to the consumers. It reads ids
// and weights, or for nbk_routed_moe works them out from the logits.
#ifndef CPP_KERNELS_MOE_DIRECT_ROUTING_CUH
#define CPP_KERNELS_MOE_DIRECT_ROUTING_CUH

#include "cpp/kernels/moe/direct/params.cuh"
#include "cpp/kernels/moe/pair.cuh"
#include "cpp/kernels/moe/route/warp.cuh"

namespace nbk::moe::direct {

// For the producer warp, which has a lane for each of the block's choices.
class Routing {
 public:
  __device__ __forceinline__ Routing(const Params &params, const Block &block)
      : params_(params),
        block_(block),
        pair_(params.plan, block.token,
              block.first_choice + nbk_min(lane_index(), block.choices - 1)) {
    if (routes())
      route::prefetch_inputs(params.route, block.token, nbk_owned_experts(params.route.experts));
  }

  // The lane's place in the stacks, or a negative number. Unless `is_live` it touches no memory.
  __device__ __forceinline__ int choose(bool is_live) {
    token_ = {block_.token, is_live, false, false, 0, 1};
    ids_[0] = -1;
    expert_ = pair_.expert(routes() ? pick<1>() : is_live ? pair_.id() : -1);
    if (is_live) {
      if (lane_index() < block_.choices) exchange().experts[lane_index()] = expert_;
      experts_barrier().arrive();
    }
    return expert_;
  }

  // For down, after `choose`. A token's first block also writes the routing that it worked out.
  __device__ __forceinline__ void weigh() const {
    float weight = 0;
    if (routes()) {
      const Floats<1> exact = route::weights_of(params_.route, token_, ids_);
      if (block_.first_tile == 0) {
        route::write_ids(params_.route, token_, ids_);
        route::write_weights(params_.route, token_, exact);
      }
      // nbk_moe would read it back from `weights`.
      with_float_format(params_.route.weights.dtype, [&](auto id) {
        uint32_t code;
        nbk_pack(id.value, &code, exact.of, 1, NBK_OVERFLOW_NONFINITE);
        nbk_unpack(id.value, &weight, &code, 1);
      });
    }
    if (lane_index() < block_.choices) {
      if (expert_ < 0) {
        weight = skipped_weight(params_.plan, expert_);
      } else if (ids_[0] < 0) {
        weight = pair_.weight();
      }
      exchange().weights[lane_index()] = weight;
    }
    weights_barrier().arrive();
  }

 private:
  // A block of a shared expert has no need to.
  __device__ __forceinline__ bool routes() const {
    return block_.first_choice < params_.route.choices;
  }

  // The lane's id, for a routing that nbk_suits_direct_blocks. Up stops at its own choice.
  template <int kOwned>
  __device__ __forceinline__ int pick() {
    const nbk_route_plan &plan = params_.route;
    if constexpr (kOwned * kWarp < NBK_DIRECT_ROUTED_EXPERTS) {
      if (plan.experts > kOwned * kWarp) return pick<nbk_owned_experts(kOwned * kWarp + 1)>();
    }
    auto values = route::read_tamed<kOwned, true>(plan, plan.logits, token_.index, token_);
    if (!params_.is_up) route::measure_row(plan, values, token_);
    if (plan.selection_bias.data) {
      const auto biases = route::read_tamed<kOwned, true>(plan, plan.selection_bias, 0, token_);
      values = route::merits_of(NBK_ROUTE_SIGMOID, values, biases, token_);
    }
    uint32_t keys[kOwned];
    route::find_keys(values, keys);
    const int choices = params_.is_up ? block_.first_choice + 1 : plan.choices;
    const int last = route::take_ids(keys, token_.is_live ? choices : 1, ids_);
    return params_.is_up ? last : ids_[0];
  }

  const Params &params_;
  const Block &block_;
  const Pair pair_;
  route::Token token_;
  int ids_[1];  // -1 unless this lane's choice was worked out.
  int expert_;
};

}  // namespace nbk::moe::direct

#endif  // CPP_KERNELS_MOE_DIRECT_ROUTING_CUH
