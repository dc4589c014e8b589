// Times a scatter and an all-reduce beside NCCL's own, and packing beside a copy. See
// docs/multi-gpu.md.
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"
#include "examples/ranks.h"

enum { CALLS = 4 };

// `sets` matrices, of which each call scatters one by rows.
typedef struct scatter {
  const team *team;
  int sets;
  nbk_tensor host;
  nbk_tensor in;
  nbk_tensor out;
  nbk_tensor workspace;
  nbk_view source;  // The first columns of `in`.
} scatter;

static const nbk_split by_rows = {.struct_size = sizeof by_rows};

static void require_nccl(ncclResult_t result, ncclComm_t comm) {
  while (result == ncclInProgress) ncclCommGetAsyncError(comm, &result);
  if (result == ncclSuccess) return;
  fprintf(stderr, "bench: NCCL: %s\n", ncclGetErrorString(result));
  exit(EXIT_FAILURE);
}

// Repeats a block of noise, whose length no row's divides.
static void fill(const nbk_view *view) {
  nbk_tensor block = random_tensor(NBK_BF16, 1000003);
  const int64_t bytes = nbk_view_bytes(view);
  const int64_t step = nbk_view_bytes(&block.view);
  for (int64_t done = 0; done < bytes; done += step)
    memcpy((uint8_t *)view->data + done, block.view.data, (size_t)nbk_min(step, bytes - done));
  nbk_tensor_destroy(&block);
}

// `shape` is sets, rows and columns, and the rows of the source are `pitch` apart.
static scatter prepare(const team *ranks, nbk_dtype dtype, const int64_t *shape, int64_t pitch,
                       nbk_device source) {
  scatter self = {.team = ranks, .sets = (int)shape[0]};
  require(nbk_tensor_create(&self.host, dtype, nbk_cpu(), 3, (int64_t[]){shape[0], shape[1], pitch},
                            NULL));
  fill(&self.host.view);
  self.in = copy_to(source, &self.host.view);
  require(nbk_view_slice(&self.source, &self.in.view, 2, 0, shape[2], 1));
  require(nbk_tensor_create(&self.out, dtype, ranks->device, 3,
                            (int64_t[]){shape[0], shape[1] / ranks->ranks, shape[2]}, NULL));
  uint64_t bytes;
  require(nbk_comm_workspace(&bytes, ranks->ranks, NULL));
  require(nbk_tensor_create(&self.workspace, NBK_U8, ranks->device, 1, &(int64_t){(int64_t)bytes},
                            NULL));
  return self;
}

// Checks what the last calls wrote, and frees everything.
static void finish(scatter *self) {
  const int64_t *shape = self->out.view.shape;
  nbk_view part;
  require(nbk_view_slice(&part, &self->host.view, 1, self->team->rank * shape[1], shape[1], 1));
  require(nbk_view_slice(&part, &part, 2, 0, shape[2], 1));
  nbk_tensor wanted = copy_to(nbk_cpu(), &part);
  nbk_tensor got = copy_to(nbk_cpu(), &self->out.view);
  if (memcmp(got.view.data, wanted.view.data, (size_t)nbk_view_bytes(&part)) != 0) {
    fputs("bench: a scatter gave a wrong result\n", stderr);
    exit(EXIT_FAILURE);
  }
  nbk_tensor *all[] = {&wanted, &got, &self->host, &self->in, &self->out, &self->workspace, NULL};
  for (nbk_tensor **tensor = all; *tensor; ++tensor) nbk_tensor_destroy(*tensor);
}

static void run_with(const scatter *self, nbk_exec exec, int set, uint32_t flags) {
  const nbk_comm_options options = {.struct_size = sizeof options, .flags = flags};
  const nbk_quantized in = {.struct_size = sizeof in, .codes = view_at(&self->source, 0, set)};
  const nbk_quantized out = {.struct_size = sizeof out, .codes = view_at(&self->out.view, 0, set)};
  exec.workspace = self->workspace.view.data;
  exec.workspace_bytes = (uint64_t)self->workspace.view.shape[0];
  require(nbk_comm_scatter(&exec, &out, &in, &by_rows, 0, self->team->comm, &options));
}

static void run_unchecked(void *state, const nbk_exec *exec, int set) {
  run_with(state, *exec, set, NBK_COMM_UNCHECKED);
}

static void run_checked(void *state, const nbk_exec *exec, int set) {
  run_with(state, *exec, set, 0);
}

static void run_sends(void *state, const nbk_exec *exec, int set) {
  (void)set;
  const scatter *self = state;
  ncclComm_t comm = self->team->comm;
  const size_t bytes = (size_t)nbk_view_bytes(&self->out.view);
  ncclGroupStart();
  for (int32_t peer = 0; self->team->rank == 0 && peer < self->team->ranks; ++peer)
    ncclSend((uint8_t *)self->in.view.data + peer * bytes, bytes, ncclUint8, peer, comm,
             exec->stream);
  ncclRecv(self->out.view.data, bytes, ncclUint8, 0, comm, exec->stream);
  require_nccl(ncclGroupEnd(), comm);
}

static void run_nccl_scatter(void *state, const nbk_exec *exec, int set) {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 3)
  (void)set;
  const scatter *self = state;
  require_nccl(
      ncclScatter(self->in.view.data, self->out.view.data, (size_t)nbk_view_bytes(&self->out.view),
                  ncclUint8, 0, self->team->comm, exec->stream),
      self->team->comm);
#else
  run_sends(state, exec, set);
#endif
}

// By the host's clock, since checks and host sources cannot be captured.
static double time_calls(const team *ranks, void *state,
                         void (*run)(void *, const nbk_exec *, int)) {
  const nbk_exec exec = nbk_exec_on(NULL);
  double times[1 + REPEATS];
  for (int i = 0; i <= REPEATS; ++i) {
    const double start = now_us();
    for (int call = 0; call < CALLS; ++call) run(state, &exec, 0);
    require(nbk_synchronize(ranks->device, NULL));
    times[i] = (now_us() - start) / CALLS;
  }
  return median(times + 1, REPEATS);
}

static void measure_contiguous(const team *ranks, int64_t shard_mib) {
  const int64_t shape[] = {1, 128 * shard_mib * ranks->ranks, 4096};
  scatter self = prepare(ranks, NBK_BF16, shape, shape[2], ranks->device);
  const double unchecked = time_calls(ranks, &self, run_unchecked);
  const double checked = time_calls(ranks, &self, run_checked);
  finish(&self);
  self = prepare(ranks, NBK_BF16, shape, shape[2], ranks->device);
  const double sends = time_calls(ranks, &self, run_sends);
  const double raw = time_calls(ranks, &self, run_nccl_scatter);
  finish(&self);
  self = prepare(ranks, NBK_BF16, shape, shape[2], nbk_cpu());
  const double from_host = time_calls(ranks, &self, run_unchecked);
  finish(&self);
  if (ranks->rank != 0) return;
  printf("%9d %12.1f %12.1f %12.1f %12.1f %12.1f\n", (int)shard_mib, raw, sends, unchecked, checked,
         from_host);
}

// One rank that takes some columns of a wider matrix launches what a root does to pack them.
static void measure_packing(const team *ranks) {
  static const struct {
    nbk_dtype dtype;
    int64_t rows, columns, ways;
  } cases[] = {{NBK_BF16, 8192, 28672, 2},
               {NBK_BF16, 8192, 28672, 8},
               {NBK_BF16, 8192, 8192, 8},
               {NBK_F8_E4M3, 8192, 28672, 4},
               {NBK_U4, 8192, 28672, 4}};
  const bench_job copy = prepare_gpu_copy(NULL);
  const double ceiling = (double)copy.bytes / time_on_gpu(&copy, 0) / 1e3;
  copy.release(copy.state);
  printf("\n%-36s %9s %9s %9s %17s   (copy: %.0f GB/s)\n", "packing one shard", "us", "GB/s",
         "of copy", "without overlap", ceiling);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    const int64_t columns = cases[i].columns / cases[i].ways;
    const int64_t bytes = 2 * cases[i].rows * columns * nbk_dtype_bits(cases[i].dtype) / 8;
    const int64_t shape[] = {nbk_div_ceil(COLD_BYTES, bytes), cases[i].rows, columns};
    scatter self = prepare(ranks, cases[i].dtype, shape, cases[i].columns, ranks->device);
    const bench_job job = {.state = &self, .sets = self.sets, .run = run_unchecked};
    const double us = time_on_gpu(&job, NBK_EXEC_OVERLAP);
    const double plain_us = time_on_gpu(&job, 0);
    finish(&self);
    const double at_ceiling = (double)bytes / ceiling / 1e3;
    printf("%-8s %5d x %5d, %d ways %5s %9.1f %9.0f %8.1f%% %16.1f%%\n",
           nbk_dtype_name(cases[i].dtype), (int)cases[i].rows, (int)cases[i].columns,
           (int)cases[i].ways, "", us, (double)bytes / us / 1e3, 100 * at_ceiling / us,
           100 * at_ceiling / plain_us);
  }
}

// f32 terms, whose sum and a bf16 residual give bf16, as at the end of a layer's branch.
typedef struct reduction {
  const team *team;
  nbk_tensor in;
  nbk_tensor sum;  // NCCL's.
  nbk_tensor residual;
  nbk_tensor out;
  nbk_tensor workspace;
} reduction;

static void run_all_reduce(void *state, const nbk_exec *given, int set) {
  (void)set;
  const reduction *self = state;
  const nbk_comm_options options = {.struct_size = sizeof options, .flags = NBK_COMM_UNCHECKED};
  nbk_exec exec = *given;
  exec.workspace = self->workspace.view.data;
  exec.workspace_bytes = (uint64_t)self->workspace.view.shape[0];
  require(nbk_comm_all_reduce(&exec, &self->out.view, &self->in.view, &self->residual.view,
                              self->team->comm, &options));
}

// It adds no residual, which an engine could have one rank's matmul do.
static void run_nccl_all_reduce(void *state, const nbk_exec *exec, int set) {
  (void)set;
  const reduction *self = state;
  require_nccl(
      ncclAllReduce(self->in.view.data, self->sum.view.data, (size_t)self->in.view.shape[0],
                    ncclFloat, ncclSum, self->team->comm, exec->stream),
      self->team->comm);
  require(nbk_cast(exec, &self->out.view, &self->sum.view, NULL));
}

// Rank r's term is r + 1 elements further into one tensor of noise than the residual is.
static void check_sum(const reduction *self, const float *noise) {
  nbk_tensor got = floats_on_host(&self->out.view);
  for (int64_t i = 0; i < got.view.shape[0]; ++i) {
    float sum = 0;
    for (int32_t rank = 0; rank < self->team->ranks; ++rank) sum += noise[i + rank + 1];
    if (((const float *)got.view.data)[i] == round_to_bf16(sum + round_to_bf16(noise[i]))) continue;
    fputs("bench: an all-reduce gave a wrong result\n", stderr);
    exit(EXIT_FAILURE);
  }
  nbk_tensor_destroy(&got);
}

static void measure_all_reduce(const team *ranks, int64_t tokens) {
  const int64_t count = tokens * 4096;
  nbk_tensor noise = random_tensor(NBK_F32, count + ranks->ranks);
  const nbk_view own = nbk_view_range(noise.view, 0, ranks->rank + 1, count);
  const nbk_view first = nbk_view_range(noise.view, 0, 0, count);
  reduction self = {ranks, .in = copy_to(ranks->device, &own),
                    .sum = copy_to(ranks->device, &first)};
  uint64_t bytes;
  require(nbk_comm_workspace(&bytes, ranks->ranks, NULL));
  require(nbk_tensor_create(&self.workspace, NBK_U8, ranks->device, 1, &(int64_t){(int64_t)bytes},
                            NULL));
  require(nbk_tensor_create(&self.residual, NBK_BF16, ranks->device, 1, &count, NULL));
  require(nbk_tensor_create(&self.out, NBK_BF16, ranks->device, 1, &count, NULL));
  require(nbk_cast(NULL, &self.residual.view, &self.sum.view, NULL));
  const double raw = time_calls(ranks, &self, run_nccl_all_reduce);
  const double ordered = time_calls(ranks, &self, run_all_reduce);
  check_sum(&self, noise.view.data);
  nbk_tensor *all[] = {&noise,    &self.in,        &self.sum, &self.residual,
                       &self.out, &self.workspace, NULL};
  for (nbk_tensor **tensor = all; *tensor; ++tensor) nbk_tensor_destroy(*tensor);
  if (ranks->rank == 0) printf("%14d %23.1f %20.1f\n", (int)tokens, raw, ordered);
}

int main(int argc, char **argv) {
  const long count = argc == 2 ? strtol(argv[1], NULL, 10) : 1;
  if (argc > 2 || count < 1 || count > 64) {
    fputs("Usage: comm [RANKS]\n", stderr);
    return 2;
  }
  setvbuf(stdout, NULL, _IOLBF, 0);
  const team ranks = start_ranks((int32_t)count);
  if (ranks.rank == 0) {
    int version;
    nbk_cuda_info gpu = {.struct_size = sizeof gpu};
    require(nbk_cuda_describe(&gpu, 0));
    require_nccl(ncclGetVersion(&version), ranks.comm);
    printf("%s, NCCL %d, ranks: %d%s\n", gpu.name, version, ranks.ranks,
           ranks.shares_gpu ? ", sharing a GPU, so no link is measured" : "");
    printf("%9s %12s %12s %12s %12s %12s   (us)\n", "shard MiB", "ncclScatter", "ncclSend",
           "unchecked", "checked", "from host");
  }
  measure_contiguous(&ranks, 1);
  measure_contiguous(&ranks, 64);
  if (ranks.rank == 0) {
    printf("\n%14s %23s %20s   (us)\n", "tokens of 4096", "ncclAllReduce and cast",
           "nbk_comm_all_reduce");
  }
  for (int64_t tokens = 1; tokens <= 512; tokens *= 8) measure_all_reduce(&ranks, tokens);
  if (ranks.ranks == 1) measure_packing(&ranks);
  require(nbk_comm_destroy(ranks.comm, NULL));
  return EXIT_SUCCESS;
}
