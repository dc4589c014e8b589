// A work tile's rows in shared memory: their queries as the tensor cores want them against K's
// codec, and what each row's scores need.
#ifndef CPP_KERNELS_ATTENTION_DECODE_QUERIES_CUH
#define CPP_KERNELS_ATTENTION_DECODE_QUERIES_CUH

#include "cpp/kernels/attention/codecs.cuh"
#include "cpp/kernels/attention/decode/fragments.cuh"
#include "cpp/kernels/attention/decode/scales.cuh"

namespace nbk::attention::decode {

template <class Config>
__device__ __forceinline__ RowParams<Config::kRows> &shared_row_params() {
  return shared<RowParams<Config::kRows>>(shared_memory() + Config::kRowParamsAt);
}

static __device__ __noinline__ uint4 gather_octet(const uint8_t *from, int64_t step) {
  uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    words[i / 2] |= static_cast<uint32_t>(nbk_read_element(from, i * step, 16)) << i % 2 * 16;
  return {words[0], words[1], words[2], words[3]};
}

template <class Config>
class Queries {
 public:
  // Of a lane's octet of K. A second tile of the general kernel has what bf16 drops of an f16
  // query.
  __device__ __forceinline__ static uint4 get(int tile, int octet) {
    return shared<uint4>(shared_memory() + Config::kQueriesAt + tile * Config::kQueryTileBytes +
                         (octet * kWarp + lane_index()) * 16);
  }

  // A warp takes a row, and a lane an octet. This starts the load of its first row.
  __device__ __forceinline__ void fetch(const Params &params, const WorkTile &work) {
    const auto index = static_cast<int>(threadIdx.x / kWarp);
    if (index < work.rows) first_ = load(params, Row::of(params, work, index));
  }

  // For the whole block, ahead of a barrier. The rest of a tile of rows holds anything, which only
  // reaches sums that nobody reads.
  __device__ __forceinline__ void store(const Params &params, const WorkTile &work) const {
#pragma unroll 1
    for (auto index = static_cast<int>(threadIdx.x / kWarp); index < work.rows; index += kWarps) {
      const Row row = Row::of(params, work, index);
      const float factor = store_octet(
          params, index, Config::kRowTiles == 1 || index < kWarps ? first_ : load(params, row));
      if (lane_index() == 0) {
        auto &row_params = shared_row_params<Config>();
        row_params.factors[index] = factor * (params.plan.scale * kLog2E);
        row_params.positions[index] = position_of(params, work.position, work.first_row + index);
        row_params.slopes[index] = params.plan.slopes.part.data
                                       ? nbk_head_value(&params.plan.slopes, row.head) * kLog2E
                                       : 0;
      }
      if (Config::kRowTiles == 1) break;
    }
  }

 private:
  __device__ __forceinline__ static uint4 load(const Params &params, Row row) {
    const nbk_strided &q = params.plan.q;
    const int bits = bits_of(codec_of<Config::kKeys>(params.kv[0]));
    const int column =
        kOctet * octet_of(Config::kHead, bits, kKeyLanes, lane_index() % 4, lane_index() / 4);
    if (column >= params.plan.k.head_size) return {};
    const uint8_t *head = q.part.data + 2 * nbk_row_start(&q, 0, row.token, row.head);
    if (params.has_aligned_q) return load_global<uint4>(head + int64_t{2} * column);
    return gather_octet(head + 2 * (column * q.part.step), q.part.step);
  }

  // Returns what undoes the powers of two that the row and K's codes are multiplied by.
  __device__ __forceinline__ static float store_octet(const Params &params, int row, uint4 loaded) {
    const Codec codec = codec_of<Config::kKeys>(params.kv[0]);
    auto &to = shared<uint4>(
        shared_memory() + Config::kQueriesAt + row / kRowTile * Config::kQueryTileBytes +
        (lane_index() / 4 * kWarp + row % kRowTile * 4 + lane_index() % 4) * 16);
    const bool has_octet = lane_index() < Config::kHead / kOctet;
    const bool is_bf16 = params.plan.q.part.format.dtype == NBK_BF16;
    uint32_t words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    float factor = 1 / unit_of(codec);
    if (Config::kIsGeneral && codec == Codec::kBf16 && !is_bf16) {
      const uint4 rest = split_in_bf16(words);
      if (has_octet) (&to)[Config::kQueryTileBytes / 16] = rest;
    }
    if (codec != Codec::kBf16 && is_bf16) factor *= fit_in_f16(words);
    if (codec == Codec::kInt4) {
      loaded = {__byte_perm(words[0], words[2], 0x5410), __byte_perm(words[0], words[2], 0x7632),
                __byte_perm(words[1], words[3], 0x5410), __byte_perm(words[1], words[3], 0x7632)};
    } else {
      loaded = {words[0], words[1], words[2], words[3]};
    }
    if (has_octet) to = loaded;
    return factor;
  }

  // Takes a bf16 row's largest element to f16's last binade, where all within 2^32 of it are exact.
  __device__ __forceinline__ static float fit_in_f16(uint32_t (&words)[4]) {
    constexpr int kLastBinade = 127 + 15;
    float values[kOctet];
    nbk_unpack(NBK_BF16, values, words, kOctet);
    float largest = 0;
#pragma unroll
    for (const float value : values) largest = fmaxf(largest, fabsf(value));
    const int top = max(__reduce_max_sync(~0U, exponent_of(largest)), 16);
#pragma unroll
    for (float &value : values) value *= power_of_two(127 + kLastBinade - top);
    nbk_pack(NBK_F16, words, values, kOctet, NBK_OVERFLOW_NONFINITE);
    return power_of_two(127 + top - kLastBinade);
  }

  // Rounds f16 to bf16, and returns the exact remainders.
  __device__ __forceinline__ static uint4 split_in_bf16(uint32_t (&words)[4]) {
    float values[kOctet];
    float rounded[kOctet];
    uint32_t rest[4];
    nbk_unpack(NBK_F16, values, words, kOctet);
    nbk_pack(NBK_BF16, words, values, kOctet, NBK_OVERFLOW_NONFINITE);
    nbk_unpack(NBK_BF16, rounded, words, kOctet);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) values[i] -= rounded[i];
    nbk_pack(NBK_BF16, rest, values, kOctet, NBK_OVERFLOW_NONFINITE);
    return {rest[0], rest[1], rest[2], rest[3]};
  }

  uint4 first_;
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_QUERIES_CUH
