// Chooses among the compiled decode kernels, and launches one.
#include "cpp/kernels/attention/decode/params.cuh"
#include "cpp/kernels/attention/decode/variant.cuh"

namespace nbk::attention::decode {
namespace {

// The scales of a tile come through L1, which holds few of them when shared memory has all it can.
constexpr nbk_favour kFavour = NBK_FAVOUR_L1;

KernelList kernels_for(int head_size) {
  if (head_size == 64) return compiled_kernels<64>();
  if (head_size == 128) return compiled_kernels<128>();
  return head_size == 256 ? compiled_kernels<256>() : compiled_kernels<NBK_LARGEST_KEY>();
}

bool serves(const CompiledKernel &compiled, Codec codec, const KvOperand &operand, int64_t group) {
  const bool has_its_groups = compiled.is_grouped && codec == Codec::kInt4 &&
                              operand.groups <= kMostGroups && group % kGroupUnit == 0;
  for (const Array *array : {&operand.codes, &operand.scales, &operand.zero_points}) {
    if (!array->is_aligned || !array->is_near) return false;
  }
  return operand.codec == codec && (operand.groups == 1 || has_its_groups);
}

const CompiledKernel *find(const Params &params, const nbk_gpu &gpu) {
  const nbk_attention_plan &plan = params.plan;
  const bool is_latent = params.key_size == NBK_LARGEST_KEY && params.shares_stage;
  if ((params.key_size != params.value_size && !is_latent) || params.tail.head_bytes ||
      params.query_terms > 1)
    return nullptr;
  const KernelList list = kernels_for(params.key_size);
  for (const CompiledKernel *compiled = list.begin; compiled != list.end; ++compiled) {
    if (compiled->least_bytes <= gpu.shared_bytes && compiled->suits(params) &&
        serves(*compiled, compiled->keys, params.kv[0], plan.k.group) &&
        serves(*compiled, compiled->values, params.kv[1], plan.v.group))
      return compiled;
  }
  return nullptr;
}

bool supports(const Params &params, const nbk_gpu &gpu) {
  return most_queries(params) > 0 && find(params, gpu);
}

nbk_status run(const Params &given, const nbk_launch_context &context) {
  constexpr int kReserved = 1024;  // By the driver, for each block.
  nbk_gpu gpu;
  NBK_TRY(nbk_runtime_gpu(context.queue, &gpu));
  const CompiledKernel &compiled = *find(given, gpu);
  nbk_resources card;
  NBK_TRY(find_resources(context.queue, compiled.kernel, kFavour, &card));
  Params params = given;
  params.is_cramped = compiled.shared_bytes > gpu.shared_bytes;
  const int shared_bytes = params.is_cramped ? compiled.least_bytes : compiled.shared_bytes;
  const int each =
      nbk_min((card.shared_bytes + kReserved) / (shared_bytes + kReserved), compiled.blocks_per_sm);
  const int64_t blocks = size_grid(params, kRows, int64_t{card.multiprocessors} * each);
  return launch(context, compiled.kernel, blocks, compiled.threads, params, shared_bytes);
}

nbk_status load(nbk_queue queue) {
  for (const int head_size : {64, 128, 256, int{NBK_LARGEST_KEY}}) {
    const KernelList list = kernels_for(head_size);
    for (const CompiledKernel *compiled = list.begin; compiled != list.end; ++compiled) {
      nbk_resources resources;
      NBK_TRY(find_resources(queue, compiled->kernel, kFavour, &resources));
    }
  }
  return NBK_OK;
}

}  // namespace

// Each 16 rows read the cache again. That costs more than the tiled kernel, except for nibbles,
// which its producers are slow to widen.
int most_queries(const Params &params) {
  return kRows * (params.kv[0].codec == Codec::kInt4 ? 2 : 1) / params.plan.gqa_ratio;
}

const Variant<Params> kVariant = {supports, run, load};

}  // namespace nbk::attention::decode
