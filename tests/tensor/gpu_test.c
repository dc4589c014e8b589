// What only a GPU has: streams, pinned memory and capture.
#include "tests/support/harness.h"

TestSuite(gpu, .init = test_require_backend);

Test(gpu, describes_itself_and_warms_up) {
  nbk_cuda_info info = {.struct_size = sizeof info};
  REQUIRE_OK(nbk_cuda_describe(&info, 0));
  cr_assert(info.architecture >= 80 && info.memory_bytes > 0 && info.name[0] != '\0');
  REQUIRE_OK(nbk_warm_up(nbk_cuda(0)));
}

Test(gpu, a_stream_ordered_tensor_lives_inside_a_graph) {
  const int64_t shape[] = {3};
  nbk_tensor in;
  nbk_tensor out;
  REQUIRE_OK(nbk_tensor_create(&in, NBK_F32, nbk_pinned(), 1, shape, NULL));
  REQUIRE_OK(nbk_tensor_create(&out, NBK_U16, nbk_pinned(), 1, shape, NULL));
  const nbk_exec exec = nbk_exec_on(test_stream_create());
  const nbk_tensor_options options = {sizeof options, NBK_TENSOR_STREAM_ORDERED, exec.stream, NULL};
  REQUIRE_OK(nbk_warm_up(nbk_cuda(0)));

  // A capture fails on an allocation or release that is not stream-ordered.
  nbk_tensor between;
  int nodes;
  test_capture_begin(exec.stream);
  REQUIRE_OK(nbk_tensor_create(&between, NBK_BF16, nbk_cuda(0), 1, shape, &options));
  REQUIRE_OK(nbk_cast(&exec, &between.view, &in.view, NULL));
  REQUIRE_OK(nbk_cast(&exec, &out.view, &between.view, NULL));
  nbk_tensor_destroy(&between);
  void *graph = test_capture_end(exec.stream, &nodes);
  cr_assert_eq(nodes, 4);

  memcpy(in.view.data, (float[]){1, 257, 259}, 3 * sizeof(float));
  test_graph_launch(graph, exec.stream);
  REQUIRE_OK(nbk_synchronize(nbk_cuda(0), exec.stream));
  cr_assert_arr_eq(out.view.data, ((uint16_t[]){1, 256, 260}), 3 * sizeof(uint16_t));
  test_graph_destroy(graph);
  test_stream_destroy(exec.stream);
  nbk_tensor_destroy(&in);
  nbk_tensor_destroy(&out);
}

Test(gpu, a_copy_that_would_block_leaves_a_capture_intact) {
  test_tensor out = test_tensor_create(NBK_U4, CONTIGUOUS(3));
  test_tensor in = test_tensor_create(NBK_U4, CONTIGUOUS(3));
  const nbk_exec exec = nbk_exec_on(test_stream_create());
  int nodes;
  test_capture_begin(exec.stream);
  EXPECT_REFUSAL(nbk_copy(&exec, &out.view, &in.view), NBK_UNSUPPORTED, "cannot be captured");
  test_graph_destroy(test_capture_end(exec.stream, &nodes));
  cr_assert_eq(nodes, 0);
  test_stream_destroy(exec.stream);
  test_tensor_destroy(&out);
  test_tensor_destroy(&in);
}
