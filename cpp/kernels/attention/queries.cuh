// Puts rows of q in shared memory, as the tensor cores want them against K's codec. A warp takes
// four rows at a time, and eight lanes share a row, an octet each in every panel.
#ifndef CPP_KERNELS_ATTENTION_QUERIES_CUH
#define CPP_KERNELS_ATTENTION_QUERIES_CUH

#include "cpp/kernels/attention/kv_copy.cuh"
#include "cpp/kernels/attention/scales.cuh"

namespace nbk::attention {

constexpr int kRowsAtOnce = kWarp / kLinePieces;

// Where row `index` of a work tile is in q, or NULL if it has none.
__device__ __forceinline__ const uint8_t *query_source(const Params &params, const WorkTile &work,
                                                       int index) {
  const nbk_strided &q = params.plan.q;
  const Row row = Row::of(params, work, index);
  const uint8_t *head = q.part.data + 2 * nbk_row_start(&q, 0, row.token, row.head);
  return index < work.rows ? head : nullptr;
}

// One row of a Swizzled<kRows, 2 * kSize>.
template <int kRows, int kSize>
class QueryRow {
 public:
  using Layout = Swizzled<kRows, 2 * kSize>;

  __device__ __forceinline__ QueryRow(uint32_t tile_at, int row) : tile_at_(tile_at), row_(row) {}

  // Takes this lane's part of a row to L2.
  __device__ __forceinline__ static void prefetch(const Params &params, const uint8_t *head) {
    const int at = lane_index() % kLinePieces * kLine;
    if (head && params.has_aligned_q && at < 2 * params.plan.k.head_size) nbk::prefetch(head + at);
  }

  // Starts copying a row, or zeros for NULL.
  __device__ __forceinline__ void copy(const Params &params, const uint8_t *head,
                                       bool is_known_aligned = false) const {
    const nbk_strided &q = params.plan.q;
    const int size = head ? static_cast<int>(params.plan.k.head_size) : 0;
    if (is_known_aligned || params.has_aligned_q) {
#pragma unroll
      for (int panel = 0; panel < Layout::kPanels; ++panel)
        cp_async_16(own(panel), head + int64_t{octet(panel)} * kPiece,
                    octet(panel) * kOctet < size);
      return;
    }
#pragma unroll 1
    for (int i = 0; i < Layout::kPanels * kOctet; ++i) {
      const int column = octet(i / kOctet) * kOctet + i % kOctet;
      shared<uint16_t>(own(i / kOctet) + i % kOctet * 2) = static_cast<uint16_t>(
          column < size ? nbk_read_element(head, column * q.part.step, 16) : 0);
    }
  }

  // For a whole warp, once its copies are done. Returns the power of two that undoes its scaling.
  __device__ __forceinline__ float fit(const Params &params, Codec keys) const {
    const bool is_bf16 = params.plan.q.part.format.dtype == NBK_BF16;
    if (keys == Codec::kBf16 || (keys == Codec::kF16 && !is_bf16)) return 1;
    if (Layout::kPanels <= 2 && is_bf16 && !params.plan.k.hadamard)
      return fit_as<true>(true, 0, keys);
    return fit_as<false>(is_bf16, params.plan.k.hadamard, keys);
  }

  // The same. A short call waits for this, so the usual case is unrolled and has no branch.
  template <bool kIsUsual>
  __device__ __forceinline__ float fit_as(bool is_bf16, int hadamard, Codec keys) const {
    const int raise = find_raise(is_bf16, hadamard);
    constexpr int kUnrolled = kIsUsual ? 2 : 1;
#pragma unroll kUnrolled
    for (int panel = 0; panel < Layout::kPanels; ++panel) {
      uint32_t pairs[4];
      convert(panel, is_bf16, hadamard, raise, pairs);
      __syncwarp();
      write(panel, bits_of(keys), pairs);
    }
    return power_of_two(127 - raise);
  }

  // The same for this row and those every `step` after it, whose latencies then overlap. They are
  // bf16 with no rotation, and K has 8 bits.
  template <int kCount>
  __device__ __forceinline__ void fit_several(int step, float (&factors)[kCount]) const {
    uint32_t pairs[kCount][Layout::kPanels][4];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const QueryRow row(tile_at_, row_ + i * step);
      const int raise = row.find_raise(true, 0);
      factors[i] = power_of_two(127 - raise);
#pragma unroll
      for (int panel = 0; panel < Layout::kPanels; ++panel)
        row.convert(panel, true, 0, raise, pairs[i][panel]);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int panel = 0; panel < Layout::kPanels; ++panel)
        QueryRow(tile_at_, row_ + i * step).write(panel, 8, pairs[i][panel]);
    }
  }

  // Rounds an f16 row to bf16, and puts the exact remainders in a second tile after this one.
  __device__ __forceinline__ void split() const {
#pragma unroll 1
    for (int panel = 0; panel < Layout::kPanels; ++panel) {
      float values[kOctet];
      read(panel, false, values);
#pragma unroll
      for (int term = 0; term < 2; ++term) {
        uint32_t pairs[4];
        float rounded[kOctet];
        nbk_pack(NBK_BF16, pairs, values, kOctet, NBK_OVERFLOW_NONFINITE);
        nbk_unpack(NBK_BF16, rounded, pairs, kOctet);
#pragma unroll
        for (int i = 0; i < kOctet; ++i) values[i] -= rounded[i];
        shared<uint4>(own(panel) + term * Layout::kBytes) = {pairs[0], pairs[1], pairs[2],
                                                             pairs[3]};
      }
    }
  }

 private:
  __device__ __forceinline__ static int octet(int panel) {
    return panel * kLinePieces + lane_index() % kLinePieces;
  }

  __device__ __forceinline__ uint32_t own(int panel) const {
    return tile_at_ + Layout::at(row_, lane_index() % kLinePieces) + panel * Layout::kPanelBytes;
  }

  __device__ __forceinline__ void read(int panel, bool is_bf16, float (&values)[kOctet]) const {
    const uint4 piece = shared<uint4>(own(panel));
    const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
    if (is_bf16) {
      nbk_unpack(NBK_BF16, values, words, kOctet);
    } else {
      nbk_unpack(NBK_F16, values, words, kOctet);
    }
  }

  __device__ __forceinline__ int largest_exponent(bool is_bf16) const {
    // Magnitudes compare as integers.
    uint32_t largest = 0;
#pragma unroll
    for (int panel = 0; panel < Layout::kPanels; ++panel) {
      const uint4 piece = shared<uint4>(own(panel));
      for (const uint32_t word : {piece.x, piece.y, piece.z, piece.w})
        largest = __vmaxu2(largest, word & 0x7FFF7FFFU);
    }
    largest = max(largest >> 16, largest & 0xFFFF);
#pragma unroll
    for (int distance = 1; distance < kLinePieces; distance *= 2)
      largest = max(largest, __shfl_xor_sync(~0U, largest, distance));
    return static_cast<int>(is_bf16 ? largest >> 7 : (largest >> 10) + (127 - 15));
  }

  // The power of two that the row is scaled by. f16's last binade holds all within 2^32 of the
  // largest exactly. A rotation needs headroom.
  __device__ __forceinline__ int find_raise(bool is_bf16, int hadamard) const {
    const int wanted = 127 + 15 - (hadamard ? 7 : 0);
    return is_bf16 || hadamard ? wanted - max(largest_exponent(is_bf16), 16) : 0;
  }

  __device__ __forceinline__ void convert(int panel, bool is_bf16, int hadamard, int raise,
                                          uint32_t (&pairs)[4]) const {
    float values[kOctet];
    read(panel, is_bf16, values);
#pragma unroll
    for (float &value : values) value = __fmul_rn(value, power_of_two(127 + raise));
    if (hadamard) rotate(hadamard, values);
    nbk_pack(NBK_F16, pairs, values, kOctet, NBK_OVERFLOW_NONFINITE);
  }

  // The fast Hadamard transform in blocks of this size, without its normalisation.
  __device__ __forceinline__ static void rotate(int size, float (&values)[kOctet]) {
#pragma unroll
    for (int step = 1; step < kOctet; step *= 2) {
#pragma unroll
      for (int i = 0; i < kOctet; ++i) {
        if (i & step) continue;
        const float other = values[i + step];
        values[i + step] = __fsub_rn(values[i], other);
        values[i] = __fadd_rn(values[i], other);
      }
    }
#pragma unroll 1
    for (int lanes = 1; lanes * kOctet < size; lanes *= 2) {
      const float sign = lane_index() & lanes ? -1.0F : 1.0F;
#pragma unroll
      for (float &value : values)
        value = __fmaf_rn(value, sign, __shfl_xor_sync(~0U, value, lanes));
    }
  }

  // Pair c of word w of a piece of K's codes meets word w of that piece's widened piece c. The
  // tensor cores do not mind the order of a head's elements, so long as q has the same.
  __device__ __forceinline__ void write(int panel, int bits, const uint32_t (&pairs)[4]) const {
    const int index = octet(panel);
    const auto piece = [&](int which) { return tile_at_ + Layout::at(row_, which); };
    if (bits == 16) {
      shared<uint4>(own(panel)) = {pairs[0], pairs[1], pairs[2], pairs[3]};
    } else if (bits == 8) {
#pragma unroll
      for (int c = 0; c < 2; ++c)
        shared<uint2>(piece((index & -2) + c) + index % 2 * 8) = {pairs[c], pairs[c + 2]};
    } else {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        shared<uint32_t>(piece((index & -4) + c) + index % 4 * 4) =
            __byte_perm(pairs[c / 2], pairs[c / 2 + 2], c % 2 ? 0x7632 : 0x5410);
      }
    }
  }

  uint32_t tile_at_;
  int row_;
};

// From a dot product to a score.
__device__ __forceinline__ float row_factor(const Params &params, float of_query, float of_head) {
  return __fmul_rn(__fmul_rn(of_query, of_head), params.query_factor);
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_QUERIES_CUH
