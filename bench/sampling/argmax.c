// Times nbk_argmax on rows of 128,256 in f32.
#include "bench/sets.h"

enum { VOCABULARY = 128256 };
enum { LOGITS, OUT, WORKSPACE, TENSORS };

static void run(void *given, const nbk_exec *exec, int set) {
  nbk_view views[TENSORS];
  for (int i = 0; i < TENSORS; ++i) views[i] = view_in_set(given, i, set);
  nbk_exec with_workspace = exec ? *exec : nbk_exec_on(NULL);
  with_workspace.workspace = (uint8_t *)views[WORKSPACE].data + views[WORKSPACE].offset;
  with_workspace.workspace_bytes = (uint64_t)views[WORKSPACE].shape[0];
  require(nbk_argmax(&with_workspace, &views[OUT], &views[LOGITS], NULL));
}

static bool is_correct(void *given) {
  nbk_tensor host[OUT + 1];
  const float *values[OUT + 1];
  for (int i = 0; i <= OUT; ++i) {
    host[i] = last_row(given, i);
    values[i] = host[i].view.data;
  }
  int best = 0;
  for (int i = 0; i < VOCABULARY; ++i) {
    if (values[LOGITS][i] > values[LOGITS][best]) best = i;
  }
  const bool correct = values[OUT][host[OUT].view.shape[0] - 1] == (float)best;
  for (int i = 0; i <= OUT; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bench_job prepare(const bench_case *given) {
  const int64_t rows = *(const int64_t *)given->parameters;
  const int64_t bytes = rows * VOCABULARY * 4;
  tensor_sets *self = create_sets(given, bytes);
  uint64_t workspace;
  require(nbk_argmax_workspace(&workspace, rows, VOCABULARY, NULL));
  add_to_sets(self, LOGITS, NBK_F32, rows, VOCABULARY);
  add_to_sets(self, OUT, NBK_I32, rows, 0);
  add_to_sets(self, WORKSPACE, NBK_U8, (int64_t)workspace, 0);
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"argmax/f32/b1", NBK_DEVICE_CUDA, prepare, &(const int64_t){1}},
    {"argmax/f32/b64", NBK_DEVICE_CUDA, prepare, &(const int64_t){64}},
    {0},
};
BENCH_CASES(cases)
