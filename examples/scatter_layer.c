// Scatters one layer of a Llama-family checkpoint from rank 0's mapping of the file, as a
// tensor-parallel engine would. Every rank checks its shards, and then what gathering gives back.
#include <inttypes.h>
#include <nibkern/io/safetensors.h>
#include <string.h>

#include "examples/check.h"
#include "examples/ranks.h"

typedef struct weight {
  const char *name;
  int32_t axis;  // -1: every rank gets all of it.
  bool by_head;
  bool is_kv;
} weight;

static const weight weights[] = {
    {"input_layernorm", -1, false, false}, {"self_attn.q_proj", 0, true, false},
    {"self_attn.k_proj", 0, true, true},   {"self_attn.v_proj", 0, true, true},
    {"self_attn.o_proj", 1, true, false},  {"post_attention_layernorm", -1, false, false},
    {"mlp.gate_proj", 0, false, false},    {"mlp.up_proj", 0, false, false},
    {"mlp.down_proj", 1, false, false},
};

static nbk_split split_of(const weight *which, const nbk_view *stored, int64_t head_size,
                          int32_t ranks) {
  nbk_split split = {.struct_size = sizeof split, .axis = nbk_max(which->axis, 0)};
  if (which->by_head) split.alignment = head_size;
  if (which->axis < 0) split.alignment = stored->shape[0];
  // An engine would refuse a count of ranks that leaves some without a KV head.
  const int64_t heads = nbk_max(stored->shape[0] / head_size, 1);
  split.replicated = which->axis < 0 || (which->is_kv && ranks % heads == 0);
  return split;
}

static nbk_tensor create_like(const nbk_view *view, nbk_device device) {
  nbk_tensor tensor;
  check(nbk_tensor_create(&tensor, view->dtype, device, view->rank, view->shape, NULL));
  return tensor;
}

static void check_equal(const char *name, const nbk_view *on_gpu, const nbk_view *stored) {
  nbk_tensor got = create_like(stored, nbk_cpu());
  nbk_tensor wanted = create_like(stored, nbk_cpu());
  check(nbk_copy(NULL, &got.view, on_gpu));
  check(nbk_copy(NULL, &wanted.view, stored));
  check(nbk_synchronize(on_gpu->device, NULL));
  const size_t bytes = (size_t)nbk_view_bytes(stored);
  if (bytes > 0 && memcmp(got.view.data, wanted.view.data, bytes) != 0) {
    fprintf(stderr, "%s differs from the file\n", name);
    exit(EXIT_FAILURE);
  }
  nbk_tensor_destroy(&wanted);
  nbk_tensor_destroy(&got);
}

// A stream that waits for a dead rank would hold up the exit.
static void check_transfer(const team *self, nbk_status status) {
  if (status != NBK_OK) nbk_comm_abort(self->comm);
  check(status);
}

static void gather_back(const team *self, const nbk_exec *exec, const char *name,
                        const nbk_quantized *shard, const nbk_split *split,
                        const nbk_view *stored) {
  const int32_t root = self->ranks - 1;
  nbk_tensor joined = create_like(stored, self->device);
  const nbk_quantized whole = {.struct_size = sizeof whole, .codes = joined.view};
  check_transfer(self, nbk_comm_gather(exec, &whole, shard, split, root, self->comm, NULL));
  if (self->rank == root) check_equal(name, &joined.view, stored);

  // The ranks have just agreed on these arguments, so this call can skip the check.
  const nbk_comm_options options = {.struct_size = sizeof options, .flags = NBK_COMM_UNCHECKED};
  check_transfer(self, nbk_comm_all_gather(exec, &whole, shard, split, self->comm, &options));
  check_transfer(self, nbk_comm_wait(self->comm, exec->stream, &options));
  check_equal(name, &joined.view, stored);
  nbk_tensor_destroy(&joined);
}

static void scatter(const team *self, const nbk_exec *exec, const char *name,
                    const nbk_view *stored, const nbk_split *split) {
  // The other ranks' calls read only its format and shape.
  const nbk_quantized whole = {.struct_size = sizeof whole, .codes = *stored};
  nbk_quantized shard = {.struct_size = sizeof shard};
  nbk_shard_range range;
  check(nbk_shard_describe(&shard, &range, &whole, split, self->rank, self->ranks));
  nbk_tensor memory = create_like(&shard.codes, self->device);
  shard.codes = memory.view;
  check_transfer(self, nbk_comm_scatter(exec, &shard, &whole, split, 0, self->comm, NULL));

  nbk_view wanted;
  check(nbk_view_slice(&wanted, stored, split->axis, range.start, range.count, 1));
  check_equal(name, &shard.codes, &wanted);
  gather_back(self, exec, name, &shard, split, stored);
  printf("rank %d: %s, %" PRId64 " from %" PRId64 " of axis %d: equal to the file\n", self->rank,
         name, range.count, range.start, split->axis);
  nbk_tensor_destroy(&memory);
}

int main(int argc, char **argv) {
  const int64_t head_size = argc == 5 ? strtol(argv[3], NULL, 10) : 0;
  const int64_t ranks = argc == 5 ? strtol(argv[4], NULL, 10) : 0;
  if (head_size < 1 || ranks < 1 || ranks > 64) {
    fputs("Usage: scatter_layer CHECKPOINT LAYER HEAD_SIZE RANKS\n", stderr);
    return 2;
  }
  nbk_safetensors *checkpoint;
  check(nbk_safetensors_open(&checkpoint, argv[1]));
  const team self = start_ranks((int32_t)ranks);

  nbk_exec exec = nbk_exec_on(NULL);
  nbk_tensor workspace;
  check(nbk_comm_workspace(&exec.workspace_bytes, self.ranks, NULL));
  const int64_t bytes = (int64_t)exec.workspace_bytes;
  check(nbk_tensor_create(&workspace, NBK_U8, self.device, 1, &bytes, NULL));
  exec.workspace = workspace.view.data;

  for (size_t i = 0; i < sizeof weights / sizeof *weights; ++i) {
    char name[128];
    nbk_view stored;
    snprintf(name, sizeof name, "model.layers.%s.%s.weight", argv[2], weights[i].name);
    check(nbk_safetensors_view(&stored, checkpoint, name));
    const nbk_split split = split_of(&weights[i], &stored, head_size, self.ranks);
    scatter(&self, &exec, name, &stored, &split);
  }
  check(nbk_comm_destroy(self.comm, NULL));
  nbk_tensor_destroy(&workspace);
  nbk_safetensors_close(checkpoint);
  return EXIT_SUCCESS;
}
