// The library beside a program's own calls of the CUDA runtime.
#include <cuda_runtime_api.h>
#include <math.h>
#include <nibkern/tensor/dlpack.h>

#include "tests/support/harness.h"

TestSuite(runtime, .init = test_require_backend);

// An argmax of one logit, with no status word.
typedef struct choice {
  nbk_tensor logit;
  nbk_tensor token;
} choice;

static choice create_choice(float logit) {
  choice self;
  REQUIRE_OK(nbk_tensor_create(&self.logit, NBK_F32, nbk_pinned(), 2, (int64_t[]){1, 1}, NULL));
  REQUIRE_OK(nbk_tensor_create(&self.token, NBK_I32, nbk_cuda(0), 1, (int64_t[]){1}, NULL));
  *(float *)self.logit.view.data = logit;
  return self;
}

static void choose(const choice *self, void *stream) {
  const nbk_exec exec = nbk_exec_on(stream);
  REQUIRE_OK(nbk_argmax(&exec, &self->token.view, &self->logit.view, NULL));
}

static void destroy_choice(choice *self) {
  nbk_tensor_destroy(&self->logit);
  nbk_tensor_destroy(&self->token);
}

// With no nbk_warm_up, so the fault word is set up during the capture.
Test(runtime, each_replay_of_a_graph_reports_its_own_fault) {
  choice self = create_choice(0);
  void *stream = test_stream_create();
  int nodes;
  test_capture_begin(stream);
  choose(&self, stream);
  REQUIRE_OK(nbk_check_faults(nbk_cuda(0)));
  void *graph = test_capture_end(stream, &nodes);
  cr_assert_eq(nodes, 1);
  for (int replay = 0; replay < 4; ++replay) {
    *(float *)self.logit.view.data = replay % 2 ? 0 : NAN;
    test_graph_launch(graph, stream);
    cr_assert_eq(cudaStreamSynchronize(stream), cudaSuccess);
    cr_expect_eq(nbk_check_faults(nbk_cuda(0)), replay % 2 ? NBK_OK : NBK_INVALID);
    cr_expect_eq(nbk_check_faults(nbk_cuda(0)), NBK_OK);
  }
  test_graph_destroy(graph);
  test_stream_destroy(stream);
  destroy_choice(&self);
}

Test(runtime, faults_are_reported_after_a_device_reset) {
  for (int round = 0; round < 2; ++round) {
    choice self = create_choice(NAN);
    choose(&self, NULL);
    EXPECT_REFUSAL(nbk_synchronize(nbk_cuda(0), NULL), NBK_INVALID, "NaN");
    destroy_choice(&self);
    cr_assert_eq(cudaDeviceReset(), cudaSuccess);
    REQUIRE_OK(nbk_synchronize(nbk_cuda(0), NULL));
  }
}

Test(runtime, it_says_where_memory_lives) {
  const nbk_device devices[] = {nbk_cpu(), nbk_pinned(), nbk_cuda(0)};
  for (int i = 0; i < COUNT_OF(devices); ++i) {
    nbk_tensor tensor;
    nbk_device found;
    REQUIRE_OK(nbk_tensor_create(&tensor, NBK_U8, devices[i], 1, (int64_t[]){1}, NULL));
    REQUIRE_OK(nbk_device_of(&found, tensor.view.data));
    cr_expect(found.kind == devices[i].kind && found.index == 0);
    nbk_tensor_destroy(&tensor);
  }
}

// The id is not DLPack's 0, so that the test means something with one GPU too.
Test(runtime, managed_memory_is_on_the_gpu_that_it_was_allocated_for) {
  int32_t count;
  REQUIRE_OK(nbk_cuda_count(&count));
  DLTensor given = {NULL, {kDLCUDAManaged, count}, 0, {kDLFloat, 32, 1}, NULL, NULL, 0};
  cr_assert_eq(cudaSetDevice(count - 1), cudaSuccess);
  cr_assert_eq(cudaMallocManaged(&given.data, sizeof(float), cudaMemAttachGlobal), cudaSuccess);
  cr_assert_eq(cudaSetDevice(0), cudaSuccess);
  nbk_view view;
  REQUIRE_OK(nbk_dlpack_view(&view, &given));
  cr_expect(view.device.kind == NBK_DEVICE_CUDA && view.device.index == count - 1);
  cr_expect_eq(cudaFree(given.data), cudaSuccess);
}
