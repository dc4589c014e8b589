// Streams, graphs, threads, and launches that overlap the kernels before them.
#include "tests/kernels/attention/call.h"

TestSuite(attention_overlap, .init = test_require_backend);

// clang-format off
static const attention_case cases[] = {
    {"300 0 40 700", "bf16", NULL, 64, 2, 4, .flags = 0},
    {"100 17", "f16", NULL, 128, 1, 8, CSR | SINKS | SLOPES, .out = NBK_F16},
    {"300:3 20:0 140:8", "u4", NULL, 128, 1, 4, CSR | WIDE | PADDED, .window = 200},
    {"280 30", "e4m3", "i8 head", 32, 2, 3, NO_LSE, .page_size = 1},
    {"260:2 9:2", "e4m3 token", "u4 g32", 256, 1, 2, .flags = SINKS},
    {"260 150", "i8 zeros", NULL, 40, 1, 9, .moved = MOVE_ALL},
    {"300 1*30 700", "bf16", NULL, 32, 2, 16, .flags = 0},
    {"280:9 40:3 20", "u4", NULL, 64, 1, 2, HADAMARD, .mask = TREE},
    {"270 9:2", "e4m3 g128", NULL, 192, 1, 2, ALIASED, .v_size = 128, .tail = 64},
    {"9:0", "bf16", NULL, 8, 1, 1, .flags = 0},
};
// clang-format on

// A graph is replayed with other lengths, pages and query_starts than it was captured with.
Test(attention_overlap, late_inputs_and_graphs) {
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    attention_case which = cases[i];
    which.flags |= VARIED;
    which.seed = (uint64_t)i;
    check_attention(which, test_every_way);
  }
}

Test(attention_overlap, late_inputs_with_a_constant_table) {
  void *stream = test_stream_create();
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    attention_case which = cases[i];
    which.flags |= CONSTANT;
    attention_call call;
    attention_call_init(&call, which);
    for (test_tensor **late = call.call.inputs; *late; ++late) {
      const bool is_promised = *late == &call.entries || *late == &call.lengths ||
                               *late == &call.indptr || *late == &call.starts;
      if (!is_promised) test_overlapped(&call.call, *late, 1, stream);
    }
    attention_call_destroy(&call);
  }
  test_stream_destroy(stream);
}

// Layers share one workspace, which each overwrites while the one before may still be running.
static void share_a_workspace(const char *requests, int32_t gqa_ratio) {
  enum { LAYERS = 4 };
  static attention_call layers[LAYERS];
  void *stream = test_stream_create();
  for (uint64_t i = 0; i < LAYERS; ++i) {
    attention_call_init(&layers[i], (attention_case){requests, i % 2 ? "u4" : "bf16", NULL, 64, 2,
                                                     gqa_ratio, i < 3 ? CONSTANT : 0, .seed = i});
    test_directly(&layers[i].call, 1);
    attention_call_pin(&layers[i]);
  }
  nbk_exec exec = nbk_exec_on(stream);
  exec.flags = NBK_EXEC_OVERLAP;
  exec.workspace = layers[0].workspace.view.data;
  exec.workspace_bytes = (uint64_t)layers[0].workspace.view.shape[0];
  for (int round = 0; round < (test_on_gpu() ? 20 : 1); ++round) {
    for (int i = 0; i < LAYERS; ++i) REQUIRE_OK(nbk_fill_constant(&exec, &layers[i].out.view, NAN));
    // This holds the stream up until all the layers are queued.
    test_copy_late(stream, layers[0].q.view.data, layers[0].q.view.data, 0);
    for (const attention_call *own = layers; own < layers + LAYERS; ++own) {
      REQUIRE_OK(nbk_attention(&exec, &own->out.view, &own->q.view, &own->k.cache, &own->v.cache,
                               &own->table, &own->options));
    }
    REQUIRE_OK(nbk_synchronize(test_device(), stream));
    for (int i = 0; i < LAYERS; ++i) test_tensor_verify(&layers[i].out, layers[i].call.label);
  }
  for (int i = 0; i < LAYERS; ++i) attention_call_destroy(&layers[i]);
  test_stream_destroy(stream);
}

Test(attention_overlap, layers_that_share_a_workspace) { share_a_workspace("1500 300", 4); }

Test(attention_overlap, layers_with_many_rows_that_share_a_workspace) {
  share_a_workspace("1500 300*31", 16);
}

// The graph of one request runs after a large batch has used its workspace.
Test(attention_overlap, a_graph_outlives_a_larger_call) {
  attention_call small;
  attention_call large;
  attention_call_init(&small, (attention_case){"900", "e4m3", NULL, 64, 1, .gqa_ratio = 4});
  attention_call_init(&large,
                      (attention_case){"20*250 400*6", "e4m3", NULL, 64, 1, .gqa_ratio = 4});
  test_directly(&small.call, 1);
  nbk_exec exec = nbk_exec_on(test_stream_create());
  exec.workspace = large.workspace.view.data;
  exec.workspace_bytes = (uint64_t)large.workspace.view.shape[0];
  int nodes;
  test_capture_begin(exec.stream);
  REQUIRE_OK(nbk_attention(&exec, &small.out.view, &small.q.view, &small.k.cache, &small.v.cache,
                           &small.table, &small.options));
  void *graph = test_capture_end(exec.stream, &nodes);
  test_directly(&large.call, 2);
  if (graph) REQUIRE_OK(nbk_fill_constant(&exec, &small.out.view, NAN));
  test_graph_launch(graph, exec.stream);
  REQUIRE_OK(nbk_synchronize(test_device(), exec.stream));
  attention_call_pin(&small);
  test_tensor_verify(&small.out, small.call.label);
  test_graph_destroy(graph);
  test_stream_destroy(exec.stream);
  attention_call_destroy(&small);
  attention_call_destroy(&large);
}

Test(attention_overlap, two_threads) {
  attention_call calls[2];
  attention_call_init(&calls[0], cases[0]);
  attention_call_init(&calls[1], cases[2]);
  test_in_two_threads(&calls[0].call, &calls[1].call);
  for (int i = 0; i < 2; ++i) attention_call_destroy(&calls[i]);
}
