// The kernel for a decode step: one launch, and a block for each request and V head. See README.md.
#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/recurrent/delta/producer.cuh"
#include "cpp/kernels/recurrent/delta/state.cuh"
#include "cpp/kernels/recurrent/delta/tail.cuh"

namespace nbk::delta {
namespace {

constexpr int kSize = 128;  // K and V.
constexpr int kThreads = kSize / 2 * kRowLanes;
constexpr int kLargestCluster = 8;
static_assert(kThreads == kRoles * kSize, "a thread for each role and channel");

struct Task {
  nbk_delta_plan plan;
  nbk_matrices inputs[kGates];  // By role.
  int32_t first_channels[kGates];
  Divisor v_heads;
  Divisor gva_ratio;
  uint32_t wave;  // The blocks that run at once.
};

struct alignas(16) SharedStorage {
  float inputs[kGates][kSize];
  float decays[kSize];
  float gains[kSize];
  Terms terms[kSize / 4];
  float beta;
};

// As LazyFloat, but aligned.
class Element {
 public:
  Element() = default;
  __device__ __forceinline__ Element(const nbk_rows &rows, int64_t offset) : dtype_(rows.dtype) {
    if (!rows.data) return;
    code_ = dtype_ == NBK_F32 ? *reinterpret_cast<const uint32_t *>(rows.data + offset)
                              : *reinterpret_cast<const uint16_t *>(rows.data + offset);
  }
  __device__ __forceinline__ float operator()() const { return nbk_float_of_code(dtype_, code_); }

 private:
  nbk_dtype dtype_ = NBK_F32;
  uint32_t code_ = 0;
};

// A thread's channel of q, k or v.
template <nbk_dtype kX>
class Channel {
 public:
  __device__ __forceinline__ Channel(const Task &task, int role, int request, int head, int column)
      : filter_(task.plan.conv), index_(task.first_channels[role] + head * kSize + column) {
    const nbk_rows x = nbk_matrix_at(&task.inputs[role], request);
    x_ = reinterpret_cast<const uint16_t *>(nbk_address_in(&x, head, column));
  }

  __device__ __forceinline__ void prefetch_for(int64_t slot) const {
    prefetch(nbk_address_in(&filter_.weight, index_, 0));
    if (slot >= 0) prefetch(in_state(slot, static_cast<int>(threadIdx.x % NBK_CONV_HISTORY)));
  }

  __device__ __forceinline__ void load_input() {
    codes_[NBK_CONV_HISTORY] = *x_;
    const uint8_t *taps = filter_.weight.data + index_ * filter_.weight.row_bytes;
    if (filter_.weight.dtype == NBK_F32) {
      taps_ = *reinterpret_cast<const uint4 *>(taps);
    } else {
      const uint2 halves = *reinterpret_cast<const uint2 *>(taps);
      taps_.x = halves.x, taps_.y = halves.y;
    }
    bias_ = Element(filter_.bias, index_ * filter_.bias.column_bytes);
  }

  __device__ __forceinline__ void load_state(int64_t slot) {
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age)
      codes_[age] = slot >= 0 ? *in_state(slot, age) : slot == NBK_POISONED_SLOT ? 0xFFFF : 0;
  }

  __device__ __forceinline__ float convolve() const {
    nbk_conv_taps taps;
    const uint32_t words[] = {taps_.x, taps_.y, taps_.z, taps_.w};
    with_float_format(filter_.weight.dtype,
                      [&](auto id) { nbk_unpack(id.value, taps.of, words, NBK_CONV_TAPS); });
    taps.bias = bias_();
    nbk_conv_window window;
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age)
      window.of[age] = nbk_float_of_code(kX, codes_[age]);
    return nbk_rounded_to(kX, nbk_conv_step(NBK_CONV_TAPS, filter_.activation, &taps, &window,
                                            nbk_float_of_code(kX, codes_[NBK_CONV_HISTORY])));
  }

  __device__ __forceinline__ void store_state(int64_t slot) const {
#pragma unroll
    for (int age = 0; age < NBK_CONV_HISTORY; ++age) *in_state(slot, age) = codes_[age + 1];
  }

 private:
  __device__ __forceinline__ uint16_t *in_state(int64_t slot, int age) const {
    const nbk_rows state = nbk_matrix_at(&filter_.states, slot);
    return reinterpret_cast<uint16_t *>(nbk_address_in(&state, age, index_));
  }

  const nbk_conv_filter &filter_;
  const int index_;
  const uint16_t *x_;
  uint16_t codes_[NBK_CONV_TAPS];  // The window, and then x.
  uint4 taps_ = {};
  Element bias_;
};

// A thread's column of the decay and of the gated norm.
class Gates {
 public:
  __device__ __forceinline__ static void prefetch_for(const nbk_delta_plan &plan, int head,
                                                      int column) {
    if (plan.a_log.data) prefetch(nbk_address_in(&plan.a_log, 0, head));
    if (plan.dt_bias.data) prefetch(nbk_address_in(&plan.dt_bias, head, column));
    if (plan.norm_weight.data) prefetch(nbk_address_in(&plan.norm_weight, 0, column));
  }

  __device__ __forceinline__ Gates(const nbk_delta_plan &plan, int request, int head, int column)
      : a_(at(nbk_matrix_at(&plan.a, request), head, column)),
        b_(at(plan.b, request, head)),
        a_log_(at(plan.a_log, 0, head)),
        dt_bias_(at(plan.dt_bias, head, column)),
        z_(at(nbk_matrix_at(&plan.z, request), head, column)),
        weight_(at(plan.norm_weight, 0, column)) {}

  __device__ __forceinline__ void produce(const nbk_delta_plan &plan, int column,
                                          SharedStorage &storage) const {
    storage.decays[column] = nbk_delta_decay(&plan, -expf(a_log_()), dt_bias_(), a_());
    storage.gains[column] = nbk_delta_gain(&plan, weight_(), z_());
    const float beta = nbk_delta_beta(b_());
    if (column == 0) storage.beta = beta;
  }

 private:
  __device__ __forceinline__ static Element at(const nbk_rows &rows, int row, int column) {
    return {rows, row * rows.row_bytes + column * rows.column_bytes};
  }

  Element a_, b_, a_log_, dt_bias_, z_, weight_;
};

// One aligned index. It bypasses L1, where a read before the PDL wait would leave a stale copy.
__device__ __forceinline__ int64_t load_slot(const nbk_strided &slots, uint32_t request) {
  const nbk_part &part = slots.part;
  const int64_t at = part.start + request * part.step;
  return part.format.bits == 32 ? __ldcg(reinterpret_cast<const int32_t *>(part.data) + at)
                                : __ldcg(reinterpret_cast<const int64_t *>(part.data) + at);
}

// For a whole warp. The slot is only a hint, and may be stale or bad.
__device__ __forceinline__ void prefetch_state([[maybe_unused]] const nbk_delta_plan &plan,
                                               [[maybe_unused]] int64_t slot,
                                               [[maybe_unused]] int head) {
#if __CUDA_ARCH__ >= 900
  constexpr int kBytes = kSize * kSize * sizeof(float);
  const nbk_rows state = nbk_delta_state(&plan, slot, head);
  if (slot >= 0 && slot < plan.batch.slots && state.row_bytes * kSize == kBytes && is_elected())
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(state.data), "n"(kBytes));
#endif
}

__device__ __forceinline__ Floats<4> own_quad(const float *vector) {
  const float4 quad = reinterpret_cast<const float4 *>(vector)[lane_index()];
  return {quad.x, quad.y, quad.z, quad.w};
}

// Memory would idle while the blocks compute, so each fetches for one that starts soon.
__device__ __forceinline__ void prefetch_for_later_block(const Task &task) {
  uint32_t next = blockIdx.x + task.wave / 2;
  if (threadIdx.x / kWarp != kValues || next >= gridDim.x) return;
  const auto head = static_cast<int>(task.v_heads.split(next));
  prefetch_state(task.plan, load_slot(task.plan.batch.start_slots, next), head);
}

// A warp for each.
__device__ __forceinline__ void scale_q_and_k(const nbk_delta_plan &plan, SharedStorage &storage) {
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  if (warp > kKeys) return;
  Floats<4> values[] = {own_quad(storage.inputs[warp])};
  to_length(values, warp == kQueries ? plan.scale : 1);
  const int column = lane_index() * 4;
  store_quads(storage.inputs[warp] + column, values[0]);
}

// For one warp.
template <nbk_dtype kX>
__device__ __forceinline__ void write_output(const nbk_delta_plan &plan, int request, int head,
                                             const SharedStorage &storage) {
  const Floats<2> low = sum_of(storage.terms[lane_index()].of[0]);
  const Floats<2> high = sum_of(storage.terms[lane_index()].of[1]);
  Floats<4> o = rounded<kX>(Floats<4>{low.of[0], low.of[1], high.of[0], high.of[1]});
  if (plan.norm_weight.data) {
    const float factor = nbk_delta_norm_factor(&plan, warp_sum(add_squares(0, o)));
    const Floats<4> gains = own_quad(storage.gains);
    for (int i = 0; i < 4; ++i) o.of[i] = o.of[i] * factor * gains.of[i];
  }
  Packet<16, 4> codes;
  nbk_pack(kX, codes.words, o.of, 4, NBK_OVERFLOW_NONFINITE);
  const nbk_rows out = nbk_matrix_at(&plan.out, request);
  const int offset = lane_index() * codes.kBytes;
  codes.store(out.data + head * out.row_bytes + offset);
}

// A block arrives once it has read the convolution's state, and waits before it writes that.
__device__ __forceinline__ void arrive_in_cluster([[maybe_unused]] const nbk_delta_plan &plan) {
#if __CUDA_ARCH__ >= 900
  if (plan.gva_ratio > 1) cluster_arrive_relaxed();
#endif
}

__device__ __forceinline__ void wait_in_cluster([[maybe_unused]] const nbk_delta_plan &plan) {
#if __CUDA_ARCH__ >= 900
  if (plan.gva_ratio > 1) cluster_wait();
#endif
}

template <nbk_dtype kX, bool kHasChannelGates>
__global__ void __launch_bounds__(kThreads, 2) run_one_token(const __grid_constant__ Task task) {
  __shared__ SharedStorage storage;
  const nbk_delta_plan &plan = task.plan;
  uint32_t index = blockIdx.x;
  const auto head = static_cast<int>(task.v_heads.split(index));
  const auto request = static_cast<int>(index);
  uint32_t k_head = head;
  const bool leads = task.gva_ratio.split(k_head) == 0;
  const int role = uniform(static_cast<int>(threadIdx.x / kSize));
  const auto column = static_cast<int>(threadIdx.x % kSize);
  Channel<kX> channel(task, min(role, kValues), request,
                      role < kValues ? static_cast<int>(k_head) : head, column);
  const nbk_batch_plan &batch = plan.batch;
  // A guess, which may be stale. Loads that go by it need not wait for the true slot.
  int64_t guess = load_slot(batch.start_slots, request);
  if (guess < 0 || guess >= batch.slots) guess = NBK_NO_SLOT;
  const bool is_early = kCanOverlap && blockIdx.x < task.wave;
  if (is_early && role == kGates) Gates::prefetch_for(plan, head, column);
  if (is_early && role != kGates) channel.prefetch_for(guess);
  State<kSize, 2, true> state(plan, head, 0);
  if (plan.has_constant_states) {
    state.load(guess);
  } else if (is_early && threadIdx.x < kWarp) {
    prefetch_state(plan, guess, head);
  }
  wait_for_earlier_kernels();
  // Not sooner, or blocks of later kernels would take places that these need to spread.
  allow_next_kernel();

  const int64_t start_slot = load_slot(batch.start_slots, request);
  int64_t final_slot = load_slot(batch.final_slots, request);
  const auto is_misguessed = [&] {
    return __builtin_expect(nbk_max(start_slot, NBK_NO_SLOT) != guess, 0);
  };
  // The state's loads come last, or the others would queue behind them.
  if (role == kGates) {
    const Gates gates(plan, request, head, column);
    if (!plan.has_constant_states) state.load(guess);
    gates.produce(plan, column, storage);
  } else {
    channel.load_input();
    channel.load_state(guess);
    if (!plan.has_constant_states) state.load(guess);
    if (is_misguessed()) channel.load_state(nbk_checked_slot(&batch, start_slot));
    storage.inputs[role][column] = channel.convolve();
  }
  if (is_misguessed()) state.load(nbk_checked_slot(&batch, start_slot));
  final_slot = nbk_checked_slot(&batch, final_slot);
  __syncthreads();
  arrive_in_cluster(plan);
  prefetch_for_later_block(task);
  scale_q_and_k(plan, storage);
  __syncthreads();
  wait_in_cluster(plan);
  if (final_slot >= 0 && (role == kValues || (role < kValues && leads)))
    channel.store_state(final_slot);

  // The fence has the decays read again, for which there are no registers.
  state.template step<kHasChannelGates>(storage.inputs[kKeys], storage.inputs[kValues],
                                        {storage.decays[0], storage.beta}, storage.decays,
                                        [] { __syncwarp(); });
  state.query(storage.inputs[kQueries], storage.terms[state.own_row() / 4]);
  // The stores take long to leave, and only the first warp has to wait for the others' terms.
  if (threadIdx.x >= kWarp) asm volatile("bar.arrive 1, %0;" ::"n"(kThreads) : "memory");
  state.store(final_slot);
  if (threadIdx.x < kWarp) {
    sync_first_warps(kThreads / kWarp);
    write_output<kX>(plan, request, head, storage);
  }
}

template <nbk_dtype kX>
Kernel<Task> kernel_of(bool has_channel_gates) {
  return has_channel_gates ? run_one_token<kX, true> : run_one_token<kX, false>;
}

Kernel<Task> kernel_of(nbk_dtype x, bool has_channel_gates) {
  return x == NBK_F16 ? kernel_of<NBK_F16>(has_channel_gates)
                      : kernel_of<NBK_BF16>(has_channel_gates);
}

bool has_aligned_elements(const nbk_delta_plan &plan) {
  for (const nbk_rows &rows :
       {plan.q.rows, plan.k.rows, plan.v.rows, plan.z.rows, plan.a.rows, plan.b, plan.a_log,
        plan.dt_bias, plan.norm_weight, plan.conv.bias, plan.conv.states.rows}) {
    if (rows.data && !is_natural(rows.data, nbk_dtype_bits(rows.dtype))) return false;
  }
  const nbk_part &start = plan.batch.start_slots.part;
  const nbk_part &final = plan.batch.final_slots.part;
  return is_natural(start.data, start.format.bits) && is_natural(final.data, final.format.bits);
}

bool has_packed_taps(const nbk_conv_filter &filter) {
  if (filter.width != NBK_CONV_TAPS) return false;
  const nbk_rows &weight = filter.weight;
  const int bytes = NBK_CONV_TAPS * nbk_dtype_bits(weight.dtype) / 8;
  return weight.column_bytes * NBK_CONV_TAPS == bytes && weight.row_bytes % bytes == 0 &&
         reinterpret_cast<uintptr_t>(weight.data) % bytes == 0;
}

bool supports(const nbk_delta_plan &plan, const nbk_gpu &) {
  const nbk_batch_plan &batch = plan.batch;
  const nbk_dtype x = plan.q.rows.dtype;
  return !batch.query_starts.part.data && batch.tokens_each == 1 && !batch.kept_slots.part.data &&
         plan.k_size == kSize && plan.v_size == kSize && plan.gva_ratio <= kLargestCluster &&
         int64_t{batch.requests} * plan.v_heads <= INT32_MAX / 2 && x != NBK_F32 &&
         plan.out.rows.dtype == x && plan.out.rows.has_packets && plan.states.rows.has_packets &&
         has_packed_taps(plan.conv) && has_aligned_elements(plan);
}

nbk_status launch_one_token(const nbk_delta_plan &plan, const nbk_launch_context &context) {
  const Kernel<Task> kernel = kernel_of(plan.q.rows.dtype, plan.has_channel_gates);
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, kernel, NBK_FAVOUR_SHARED, &resources));
  // Only the kernel's own code tells whether there are clusters.
  if (plan.gva_ratio > 1 && resources.architecture < 90) return kBands.launch(plan, context);
  const Task task = {plan,
                     {plan.q, plan.k, plan.v},
                     {nbk_q_channel(&plan, 0), nbk_k_channel(&plan, 0), nbk_v_channel(&plan, 0)},
                     Divisor(plan.v_heads),
                     Divisor(plan.gva_ratio),
                     static_cast<uint32_t>(2 * resources.multiprocessors)};
  return launch(context, kernel, int64_t{plan.batch.requests} * plan.v_heads, kThreads, task, 0,
                plan.gva_ratio);
}

nbk_status load(nbk_queue queue) {
  nbk_resources resources;
  for (const nbk_dtype x : {NBK_F16, NBK_BF16}) {
    for (const bool has_channel_gates : {false, true})
      NBK_TRY(
          find_resources(queue, kernel_of(x, has_channel_gates), NBK_FAVOUR_SHARED, &resources));
  }
  return NBK_OK;
}

}  // namespace

const Variant<nbk_delta_plan> kOneToken = {supports, launch_one_token, load};

}  // namespace nbk::delta
