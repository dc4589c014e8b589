// A unit's rows in shared memory: their queries as the tensor cores want them against K's codec,
// and what each row's scores need.
#ifndef CPP_KERNELS_ATTENTION_QUERIES_CUH
#define CPP_KERNELS_ATTENTION_QUERIES_CUH

#include "cpp/kernels/attention/codecs.cuh"
#include "cpp/kernels/attention/heads.cuh"
#include "cpp/kernels/attention/scales.cuh"
#include "cpp/kernels/attention/units.cuh"

namespace nbk::attention {

// A row's place in q and in the outputs.
struct Row {
  int token;
  int head;

  __device__ __forceinline__ static Row of(const Job &job, const Unit &unit, int index) {
    uint32_t token = unit.first_row + index;
    const auto head = static_cast<int>(job.ratio.split(token));
    return {unit.first_token + static_cast<int>(token), unit.head * job.plan.ratio + head};
  }
};

template <class V>
struct RowFacts {
  float factors[V::kRows];  // From a dot product to a score. All scores are in base 2.
  int positions[V::kRows];
  float slopes[V::kRows];

  __device__ __forceinline__ static RowFacts &get() {
    return shared<RowFacts>(shared_memory() + V::kRowFactsAt);
  }
};

static __device__ __noinline__ uint4 gather_octet(const uint8_t *from, int64_t step) {
  uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < kOctet; ++i)
    words[i / 2] |= static_cast<uint32_t>(nbk_read_element(from, i * step, 16)) << i % 2 * 16;
  return {words[0], words[1], words[2], words[3]};
}

template <class V>
class Queries {
 public:
  // Of a lane's octet of K. A second tile of the general kernel has what bf16 drops of an f16
  // query.
  __device__ __forceinline__ static uint4 get(int tile, int octet) {
    return shared<uint4>(shared_memory() + V::kQueriesAt + tile * V::kQueryTileBytes +
                         (octet * kWarp + lane_index()) * 16);
  }

  // A warp takes a row, and a lane an octet. This starts the load of its first row.
  __device__ __forceinline__ void fetch(const Job &job, const Unit &unit) {
    const auto index = static_cast<int>(threadIdx.x / kWarp);
    if (index < unit.rows) first_ = load(job, Row::of(job, unit, index));
  }

  // For the whole block, ahead of a barrier. The rest of a tile of rows holds anything, which only
  // reaches sums that nobody reads.
  __device__ __forceinline__ void store(const Job &job, const Unit &unit) const {
#pragma unroll 1
    for (auto index = static_cast<int>(threadIdx.x / kWarp); index < unit.rows; index += kWarps) {
      const Row row = Row::of(job, unit, index);
      const float factor =
          store_octet(job, index, V::kRowTiles == 1 || index < kWarps ? first_ : load(job, row));
      if (lane_index() == 0) {
        RowFacts<V> &facts = RowFacts<V>::get();
        facts.factors[index] = factor * (job.plan.scale * kLog2E);
        facts.positions[index] = position_of(job, unit.position, unit.first_row + index);
        facts.slopes[index] =
            job.plan.slopes.part.data ? nbk_head_value(&job.plan.slopes, row.head) * kLog2E : 0;
      }
      if (V::kRowTiles == 1) break;
    }
  }

 private:
  __device__ __forceinline__ static uint4 load(const Job &job, Row row) {
    const nbk_strided &q = job.plan.q;
    const int bits = bits_of(codec_of<V::kKeys>(job.sides[0]));
    const int column =
        kOctet * octet_of(V::kHead, bits, kKeyLanes, lane_index() % 4, lane_index() / 4);
    if (column >= job.plan.k.head_size) return {};
    const uint8_t *head = q.part.data + 2 * nbk_row_start(&q, 0, row.token, row.head);
    if (job.has_aligned_q) return load_global<uint4>(head + int64_t{2} * column);
    return gather_octet(head + 2 * (column * q.part.step), q.part.step);
  }

  // Returns what undoes the powers of two that the row and K's codes are multiplied by.
  __device__ __forceinline__ static float store_octet(const Job &job, int row, uint4 loaded) {
    const Codec codec = codec_of<V::kKeys>(job.sides[0]);
    auto &to =
        shared<uint4>(shared_memory() + V::kQueriesAt + row / kRowTile * V::kQueryTileBytes +
                      (lane_index() / 4 * kWarp + row % kRowTile * 4 + lane_index() % 4) * 16);
    const bool has_octet = lane_index() < V::kHead / kOctet;
    const bool is_bf16 = job.plan.q.part.format.dtype == NBK_BF16;
    uint32_t words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    float factor = 1 / unit_of(codec);
    if (V::kIsGeneral && codec == Codec::kBf16 && !is_bf16) {
      const uint4 rest = split_in_bf16(words);
      if (has_octet) (&to)[V::kQueryTileBytes / 16] = rest;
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

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_QUERIES_CUH
