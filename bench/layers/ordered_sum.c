// Times nbk_ordered_sum on eight ranks' f32 terms of 4,096 columns, with a bf16 residual.
#include "bench/layers/output.h"

enum { WIDTH = 4096, COUNT = 8 };
enum { TERMS = FIRST_OWN, RESIDUAL };

static nbk_view terms_in(const tensor_sets *self, int set) {
  nbk_view terms = view_in_set(self, TERMS, set);
  require(nbk_view_reshape(&terms, &terms, 3, (int64_t[]){COUNT, terms.shape[0] / COUNT, WIDTH}));
  return terms;
}

static void run(void *given, const nbk_exec *exec, int set) {
  const nbk_view out = view_in_set(given, OUT, set);
  const nbk_view terms = terms_in(given, set);
  const nbk_view residual = view_in_set(given, RESIDUAL, set);
  const nbk_ordered_sum_options options = {sizeof options, .residual = &residual};
  require(nbk_ordered_sum(exec, &out, &terms, &options));
}

static bool is_correct(void *given) {
  const tensor_sets *self = given;
  const nbk_view terms = terms_in(self, self->count - 1);
  const nbk_view last = view_at(&terms, 1, terms.shape[1] - 1);
  nbk_tensor host[] = {floats_on_host(&last), last_row(self, RESIDUAL)};
  double wanted[WIDTH];
  for (int i = 0; i < WIDTH; ++i) wanted[i] = ((const float *)host[1].view.data)[i];
  for (int i = 0; i < COUNT * WIDTH; ++i)
    wanted[i % WIDTH] += ((const float *)host[0].view.data)[i];
  for (int i = 0; i < 2; ++i) nbk_tensor_destroy(&host[i]);
  return last_output_is(self, BF16, wanted);
}

static bench_job prepare(const bench_case *given) {
  const int64_t rows = *(const int64_t *)given->parameters;
  const int64_t read = rows * WIDTH * (COUNT * 4 + 2);
  tensor_sets *self = create_sets(given, read);
  add_to_sets(self, TERMS, NBK_F32, COUNT * rows, WIDTH);
  add_to_sets(self, RESIDUAL, NBK_BF16, rows, WIDTH);
  const int64_t bytes = read + add_output(self, BF16, rows, WIDTH);
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"ordered_sum/f32/t1", NBK_DEVICE_CUDA, prepare, &(const int64_t){1}},
    {"ordered_sum/f32/t256", NBK_DEVICE_CUDA, prepare, &(const int64_t){256}},
    {0},
};
BENCH_CASES(cases)
