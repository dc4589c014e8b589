// Takes the scales and zero points of a KV tile to shared memory. A lane does so for its own token.
#ifndef CPP_KERNELS_ATTENTION_DECODE_SCALES_CUH
#define CPP_KERNELS_ATTENTION_DECODE_SCALES_CUH

#include "cpp/kernels/attention/decode/params.cuh"
#include "cpp/kernels/attention/scales.cuh"

namespace nbk::attention::decode {

template <class Config>
class Scales {
 public:
  // Starts the loads. The usual formats have code of their own, which is half as long.
  __device__ __forceinline__ void fetch(const Params &params, const Token &token) {
    if (has_zeros(0) && (Config::kIsUsual || params.has_half_groups))
      return fetch_as<true>(params, token);
    if (is_needed(params)) fetch_as<false>(params, token);
  }

  // `stage` is that of the tile's V, whose quant params all warps read. Returns the exponent of
  // the largest of the warp's factors for V.
  __device__ __forceinline__ int store(const Params &params, int stage) const {
    if (has_zeros(0) && (Config::kIsUsual || params.has_half_groups))
      return store_as<true>(params, stage);
    return is_needed(params) ? store_as<false>(params, stage) : 0;
  }

 private:
  template <bool kIsHalf>
  __device__ __forceinline__ void fetch_as(const Params &params, const Token &token) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const KvOperand &operand = params.kv[i];
      const bool is_read = token.slot.page >= 0 && (kIsHalf || operand.scaling == Scaling::kToken);
      const auto load = [&](const Array &array, int group) {
        const auto &steps = params.scale_steps;
        const uint8_t *from = Config::kIsUsual
                                  ? steps.at(array, steps.offset(token.slot, token.head))
                                  : array.at<true>(token.slot, token.head);
        if (group) from += min(group, operand.groups - 1) * array.group_step;
        return is_read ? load_aligned(from, kIsHalf ? 2 : array.element_bytes) : 0;
      };
#pragma unroll
      for (int group = 0; group < groups(i); ++group)
        stored_[i][group] = {load(operand.scales, group),
                             has_zeros(i) ? load(operand.zero_points, group) : 0};
    }
  }

  template <bool kIsHalf>
  __device__ __forceinline__ int store_as(const Params &params, int stage) const {
    auto &storage = Config::storage();
    const uint32_t token = own_token<Config::kWarpTokens>();
    const uint32_t place = token / 32 * 32 + token % 8 / 2 * 8 + token % 32 / 8 * 2 + token % 2;
    const float factors[] = {factor_of<kIsHalf>(params, 0), factor_of<kIsHalf>(params, 1)};
    const int top = __reduce_max_sync(~0U, exponent_of(factors[1]));
    if (lane_index() >= Config::kWarpTokens) return top;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      storage.factors[i][token] = factors[i];
#pragma unroll
      for (int group = 0; group < groups(i) && has_zeros(i); ++group) {
        const uint32_t word = quant_params_of<kIsHalf, Config::kIsGrouped>(
            params.kv[i], stored_[i][group], factors[i]);
        if (i == 0) {
          storage.key_params[group][token] = word;
        } else if constexpr (Config::kIsGrouped) {
          storage.value_params[stage][0][group][place] = static_cast<uint16_t>(word);
          storage.value_params[stage][1][group][place] = static_cast<uint16_t>(word >> 16);
        } else {
          storage.value_params[stage][0][group][place] = static_cast<uint16_t>(word);
        }
      }
    }
    return top;
  }

  __device__ __forceinline__ static constexpr bool has_zeros(int operand) {
    return is_integer(operand ? Config::kValues : Config::kKeys);
  }

  __device__ __forceinline__ static constexpr int groups(int operand) {
    return has_zeros(operand) ? Config::kGroups : 1;
  }

  __device__ __forceinline__ static bool is_needed(const Params &params) {
    return has_zeros(1) || Config::has_factors(params, 0) || Config::has_factors(params, 1);
  }

  template <bool kIsHalf>
  __device__ __forceinline__ float factor_of(const Params &params, int index) const {
    const KvOperand &operand = params.kv[index];
    if (groups(index) == 1 || operand.groups == 1)
      return value_of<kIsHalf>(operand.scales, stored_[index][0].scale);
    int largest = 0;
#pragma unroll
    for (int group = 0; group < groups(index); ++group)
      largest =
          max(largest, exponent_of(value_of<kIsHalf>(operand.scales, stored_[index][group].scale)));
    return grouped_factor(operand, largest);
  }

  StoredGroup stored_[2][Config::kGroups];
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_SCALES_CUH
