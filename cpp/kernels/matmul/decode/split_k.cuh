// The split-K reduction: the splits' accumulators meet in shared memory, and are added in order.
#ifndef CPP_KERNELS_MATMUL_DECODE_SPLIT_K_CUH
#define CPP_KERNELS_MATMUL_DECODE_SPLIT_K_CUH

#include "cpp/kernels/matmul/decode/multiply.cuh"
#include "cpp/kernels/matmul/decode/params.cuh"

namespace nbk::matmul::decode {

// Puts a consumer thread's accumulators in shared memory, as [split][token][row].
template <int kTiles, int kOctets>
class SplitKWriter {
 public:
  __device__ __forceinline__ SplitKWriter(const Params &params, const WorkTile &work,
                                          uint32_t thread)
      : pitch_(nbk_sums_pitch(&params.config)) {
    const Warp warp(params, static_cast<int>(thread / kWarp), kOctets * kOctet);
    const auto lane = static_cast<int>(thread % kWarp);
    const int token = warp.first_token + lane % 4 * 2;
    at_ = shared_memory() + params.config.at.split_sums +
          (warp.split * params.config.grid.tokens + token) * pitch_ +
          (warp.n_warp * kTiles * NBK_TILE + lane / 4) * 4;
    tokens_ = work.tokens - token;
  }

  __device__ __forceinline__ void write(const Accumulators<kTiles, kOctets> &acc) const {
#pragma unroll
    for (int n = 0; n < kOctets * 2; ++n) {
      const int token = n / 2 * kOctet + n % 2;
      if (token >= tokens_) continue;
#pragma unroll
      for (int half = 0; half < kTiles * 2; ++half) {
        shared<float>(at_ + token * pitch_ + half * 8 * 4) =
            acc.of[half / 2][n / 2][half % 2 * 2 + n % 2];
      }
    }
  }

 private:
  int pitch_;
  uint32_t at_;
  int tokens_;
};

// The epilogue's source of sums. A run that only warms the i-cache reads the affines instead: it
// has one token, and must not touch what the consumers are still writing.
class SplitKReader {
 public:
  __device__ __forceinline__ SplitKReader(const Params &params, const Epilogue &epilogue,
                                          bool is_live)
      : splits_(params.layout.splits),
        pitch_(nbk_sums_pitch(&params.config)),
        split_bytes_(is_live ? pitch_ * params.config.grid.tokens : 0),
        at_(epilogue.quad() * 16 +
            (is_live ? shared_memory() + params.config.at.split_sums + epilogue.token() * pitch_
                     : SharedStorage::affines())) {}

  __device__ __forceinline__ Quad read(int quads) const {
    const auto of_split = [&](int split) {
      return read_packet<4>(&shared<uint8_t>(at_ + quads * 16 + split * split_bytes_), NBK_F32);
    };
    Quad total = of_split(0);
#pragma unroll
    for (int split = 1; split < NBK_MOST_SPLITS; ++split) {
      if ((split & split - 1) == 0 && split == splits_) break;
      const Quad next = of_split(split);
      for (int i = 0; i < 4; ++i) total.of[i] += next.of[i];
    }
    return total;
  }

  __device__ __forceinline__ void advance(int tokens) { at_ += tokens * pitch_; }

 private:
  int splits_;
  int pitch_;
  int split_bytes_;
  uint32_t at_;
};

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_SPLIT_K_CUH
