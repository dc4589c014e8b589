// Transfers that succeed, over real NCCL.
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>

#include "tests/comm/ranks.h"

TestSuite(comm, .init = require_loopback);

static void run_case(const member *self, const transfer_case *which, int turn) {
  for (nbk_direction way = NBK_SCATTER; way <= NBK_ALL_GATHER; ++way) {
    transfer made;
    // The cases put only even ranks' inputs in other layouts or on the host.
    const bool needs_even = way == NBK_SCATTER && (which->on_host || which->in != PACKED);
    prepare(&made, self, which, way, turn % self->ranks & (needs_even ? ~1 : ~0));
    const bool checked = (turn + (int)way) % 3 == 0;
    if (turn % 2) made.exec.flags = NBK_EXEC_OVERLAP;
    REQUIRE(run(&made, self, checked ? 0 : NBK_COMM_UNCHECKED) == NBK_OK, "%s: %s", made.label,
            nbk_last_error());
    if (!checked) REQUIRE_OK(nbk_comm_wait(self->comm, self->stream, &self->options));
    transfer_verify(&made, 0);
    transfer_destroy(&made);
  }
}

static void run_cases(const member *self) {
  for (int i = 0; transfer_cases[i].name; ++i) run_case(self, &transfer_cases[i], i + self->ranks);
  // Large enough that a message is still under way when the next upload starts.
  const transfer_case large = {"large, from the host", {[NBK_PART_CODES] = NBK_U64}, 2, {512, 1024},
                               .on_host = true,        .chunk_bytes = 1 << 18};
  run_case(self, &large, 0);
}

static void replay(const member *self, const char *name, nbk_direction direction) {
  transfer made;
  int nodes;
  prepare(&made, self, find_case(name), direction, self->ranks - 1);
  made.exec.flags = direction == NBK_SCATTER ? NBK_EXEC_OVERLAP : 0;
  test_capture_begin(self->stream);
  EXPECT_REFUSAL(run(&made, self, 0), NBK_UNSUPPORTED, "a checked transfer blocks");
  REQUIRE_OK(run(&made, self, NBK_COMM_UNCHECKED));
  void *graph = test_capture_end(self->stream, &nodes);
  transfer_verify_untouched(&made);
  for (uint64_t seed = 1; seed <= 2; ++seed) {
    transfer_fill(&made, seed);
    test_graph_launch(graph, self->stream);
    REQUIRE_OK(nbk_comm_wait(self->comm, self->stream, &self->options));
    transfer_verify(&made, seed);
  }
  test_graph_destroy(graph);
  transfer_destroy(&made);
}

static void scatter_with_nccl_alone(const transfer *made, const member *self) {
  const size_t bytes = (size_t)nbk_view_bytes(&made->out.codes);
  ncclGroupStart();
  for (int32_t peer = 0; self->rank == 0 && peer < self->ranks; ++peer) {
    ncclSend((const uint8_t *)made->in.codes.data + peer * bytes, bytes, ncclUint8, peer,
             self->comm, self->stream);
  }
  ncclRecv(made->out.codes.data, bytes, ncclUint8, 0, self->comm, self->stream);
  ncclResult_t state = ncclGroupEnd();
  while (state == ncclInProgress) ncclCommGetAsyncError(self->comm, &state);
  REQUIRE(state == ncclSuccess, "%s", ncclGetErrorString(state));
}

// Of a scatter from rank 0.
static int count_nodes(const member *self, const char *name, bool nccl_alone) {
  transfer made;
  int nodes;
  prepare(&made, self, find_case(name), NBK_SCATTER, 0);
  if (strcmp(name, "rows") == 0) made.exec.workspace = NULL;
  test_capture_begin(self->stream);
  if (nccl_alone) {
    scatter_with_nccl_alone(&made, self);
  } else {
    REQUIRE_OK(run(&made, self, NBK_COMM_UNCHECKED));
  }
  void *graph = test_capture_end(self->stream, &nodes);
  test_graph_launch(graph, self->stream);
  REQUIRE_OK(nbk_comm_wait(self->comm, self->stream, &self->options));
  transfer_verify(&made, 0);
  test_graph_destroy(graph);
  transfer_destroy(&made);
  return nodes;
}

static void run_graphs(const member *self) {
  replay(self, "int4 groups by column", NBK_SCATTER);
  replay(self, "narrowing", NBK_GATHER);
  replay(self, "fused columns", NBK_ALL_GATHER);
  const int of_nccl = count_nodes(self, "rows", true);
  const int contiguous_nodes = count_nodes(self, "rows", false);
  const int packing_nodes = count_nodes(self, "columns", false);
  cr_expect_eq(contiguous_nodes, of_nccl, "%d nodes, and NCCL has %d", contiguous_nodes, of_nccl);
  if (self->rank == 0 && self->ranks > 1) cr_expect_gt(packing_nodes, of_nccl);
}

static void run_processes(int32_t ranks, uint32_t flags) {
  member self;
  if (!become_rank(&self, ranks, false)) return;
  join(&self, flags);
  run_cases(&self);
  run_graphs(&self);
  leave(&self);
}

Test(comm, one_process) { run_processes(1, 0); }
Test(comm, two_processes) { run_processes(2, 0); }
Test(comm, three_processes_blocking) { run_processes(3, NBK_COMM_BLOCKING); }
Test(comm, four_processes) { run_processes(4, 0); }

static void *run_thread(void *self) {
  join(self, 0);
  run_cases(self);
  leave(self);
  return NULL;
}

Test(comm, a_thread_for_each_gpu, .timeout = 90) {
  int32_t ranks;
  nbk_comm_id id;
  REQUIRE_OK(nbk_cuda_count(&ranks));
  REQUIRE_OK(nbk_comm_make_id(&id));
  ranks = nbk_min(ranks, 4);
  if (ranks == 1) fputs("There is one GPU, so the threads' test runs with one rank.\n", stderr);
  member members[4];
  pthread_t threads[4];
  for (int32_t rank = 0; rank < ranks; ++rank) {
    members[rank] = (member){.rank = rank, .ranks = ranks, .device = nbk_cuda(rank), .id = id};
    REQUIRE(pthread_create(&threads[rank], NULL, run_thread, &members[rank]) == 0, "no thread");
  }
  for (int32_t rank = 0; rank < ranks; ++rank) pthread_join(threads[rank], NULL);
}
