// The all-reduce over real NCCL.
#include "tests/comm/ranks.h"
#include "tests/comm/sums.h"

TestSuite(comm_all_reduce, .init = require_loopback);

static void create(rank_sum *sum, const member *self, const sum_case *which) {
  sum_create(sum, which, self->rank, self->ranks, self->device);
  sum->exec.stream = self->stream;
  sum_fill(sum, 0);
}

static nbk_status reduce(const rank_sum *sum, const member *self, uint32_t flags) {
  nbk_comm_options options = self->options;
  options.flags |= flags;
  options.chunk_bytes = sum->which->chunk_bytes;
  return nbk_comm_all_reduce(&sum->exec, &sum->out->view, &sum->in.view, sum_residual(sum),
                             self->comm, &options);
}

static void check(const member *self, const sum_case *which, uint32_t flags) {
  rank_sum sum;
  create(&sum, self, which);
  REQUIRE(reduce(&sum, self, flags) == NBK_OK, "%s: %s", sum.label, nbk_last_error());
  if (flags) REQUIRE_OK(nbk_comm_wait(self->comm, self->stream, &self->options));
  sum_verify(&sum, 0);
  sum_destroy(&sum);
}

// An op with PDL follows the call, and must see all of its result.
static void replay(const member *self, const sum_case *which) {
  rank_sum sum;
  nbk_tensor copy;
  int nodes;
  create(&sum, self, which);
  const nbk_view *out = &sum.out->view;
  REQUIRE_OK(nbk_tensor_create(&copy, out->dtype, self->device, out->rank, out->shape, NULL));
  sum.exec.flags = NBK_EXEC_OVERLAP;
  test_capture_begin(self->stream);
  EXPECT_REFUSAL(reduce(&sum, self, 0), NBK_UNSUPPORTED, "a checked transfer blocks");
  REQUIRE_OK(reduce(&sum, self, NBK_COMM_UNCHECKED));
  REQUIRE_OK(nbk_cast(&sum.exec, &copy.view, out, NULL));
  REQUIRE_OK(nbk_cast(&sum.exec, out, &copy.view, NULL));
  void *graph = test_capture_end(self->stream, &nodes);
  sum_verify_untouched(&sum);
  for (uint64_t seed = 1; seed <= 2; ++seed) {
    sum_fill(&sum, seed);
    test_graph_launch(graph, self->stream);
    REQUIRE_OK(nbk_comm_wait(self->comm, self->stream, &self->options));
    sum_verify(&sum, seed);
  }
  test_graph_destroy(graph);
  nbk_tensor_destroy(&copy);
  sum_destroy(&sum);
}

static void run_processes(int32_t ranks, uint32_t flags) {
  const sum_case prompt = {"a prompt", 70,       4099,          NBK_F32,
                           NBK_BF16,   NBK_BF16, OVER_RESIDUAL, .chunk_bytes = 2 << 20};
  member self;
  if (!become_rank(&self, ranks, false)) return;
  join(&self, flags);
  // The graphs go first, so that NCCL connects during a capture, as it does in an engine.
  for (int i = 0; i < 3; ++i) replay(&self, &sum_cases[i]);
  for (int i = 0; sum_cases[i].name; ++i)
    check(&self, &sum_cases[i], (i + ranks) % 2 ? NBK_COMM_UNCHECKED : 0);
  check(&self, &prompt, 0);
  leave(&self);
}

Test(comm_all_reduce, one_process) { run_processes(1, 0); }
Test(comm_all_reduce, two_processes_blocking) { run_processes(2, NBK_COMM_BLOCKING); }
Test(comm_all_reduce, three_processes) { run_processes(3, 0); }
Test(comm_all_reduce, four_processes) { run_processes(4, 0); }

Test(comm_all_reduce, every_rank_hears_of_a_mistake) {
  const char *const words[] = {"of [2, 576]", "to f16", "with no residual", "chunk_bytes 512",
                               "in is i32"};
  member self;
  if (!become_rank(&self, 3, false)) return;
  join(&self, 0);
  for (int i = 0; i < COUNT_OF(words); ++i) {
    sum_case which = sum_cases[0];
    const int mistake = self.rank == 1 ? i : -1;
    if (mistake == 0) which.rows = 2;
    if (mistake == 1) which.out = NBK_F16;
    if (mistake == 2) which.residual = NBK_DTYPE_NONE;
    if (mistake == 3) which.chunk_bytes = 512;
    rank_sum sum;
    create(&sum, &self, &which);
    if (mistake == 4) sum.in.view.dtype = NBK_I32;
    EXPECT_REFUSAL(reduce(&sum, &self, 0), mistake == 4 ? NBK_UNSUPPORTED : NBK_INVALID, words[i]);
    sum.in.view.dtype = which.in;
    sum_verify_untouched(&sum);
    sum_destroy(&sum);
  }
  check(&self, &sum_cases[0], 0);
  leave(&self);
}
