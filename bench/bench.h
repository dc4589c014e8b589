// What the benchmark's cases, timers and report share.
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <nibkern.h>
#include <stddef.h>

NBK_BEGIN_C

// Inputs of this size or more between two uses of a set keep every cache cold.
#define COLD_BYTES 400000000

enum { REPEATS = 15 };

// A prepared case: several sets of tensors, and one call on any of them.
typedef struct bench_job {
  void *state;
  int sets;
  int64_t bytes;  // That one call must read and write.
  void (*run)(void *state, const nbk_exec *exec, int set);
  bool (*is_correct)(void *state);  // After every set has been run.
  void (*release)(void *state);
  // For a job that has no `run`, because it launches and waits by itself.
  double (*time)(void *state, uint32_t exec_flags);
} bench_job;

// A model's step, as its timeline needs it.
typedef struct bench_step {
  const void *engine;
  // Calls `mark` before each layer and after the last.
  void (*enqueue)(const void *engine, void *stream, void (*mark)(void *stream));
  int64_t layers;
  struct {
    int64_t layer;
    const char *kind;  // NULL if there is no such layer.
  } shown[2];
  double host_us;
} bench_step;

typedef struct bench_case {
  const char *name;
  nbk_device_kind device;
  bench_job (*prepare)(const struct bench_case *self);
  const void *parameters;
} bench_case;

typedef struct bench_list {
  const char *file;
  const bench_case *cases;
  struct bench_list *next;
} bench_list;

void bench_register(bench_list *list);

// Adds an array of cases, which ends with one that has no name, to the benchmark. Arrays run in the
// order of their files' paths.
#define BENCH_CASES(array)                                          \
  __attribute__((constructor)) static void register_##array(void) { \
    static bench_list list = {__FILE__, array, NULL};               \
    bench_register(&list);                                          \
  }

// Exits with the library's message on failure.
void require(nbk_status status);
void *allocate(size_t bytes);

// A contiguous tensor of roughly normal values, the same on every run.
nbk_tensor random_tensor(nbk_dtype dtype, int64_t count);

// The view at one index of an axis, without that axis.
nbk_view view_at(const nbk_view *view, int32_t axis, int64_t index);

// Cuts an axis into runs of `inner`, such as a row into heads.
nbk_view split_axis(nbk_view view, int32_t axis, int64_t inner);

// A contiguous copy, complete on return.
nbk_tensor copy_to(nbk_device device, const nbk_view *view);

// Likewise, as f32.
nbk_tensor floats_on_host(const nbk_view *view);

// Frees `values`.
nbk_tensor upload_indices(nbk_device device, int32_t *values, int32_t rank, const int64_t *shape);

// The numbers below `count`, in a random order.
void shuffle(int32_t *order, int64_t count, uint64_t seed);

// Of floats_on_host of every set's output. It reports the first element that is not.
bool is_finite(const nbk_view *out);

// ||got - wanted|| / ||wanted||
double relative_error(const float *got, const double *wanted, int64_t count);

float round_to_bf16(float value);

double now_us(void);

// Sorts the values.
double median(double *values, int count);

// Each timer returns the median microseconds of one call. The other functions are the ceilings.
double time_on_cpu(const bench_job *job);
bench_job prepare_cpu_copy(const bench_case *self);

double time_on_gpu(const bench_job *job, uint32_t exec_flags);
bench_job prepare_gpu_read(const bench_case *self);
bench_job prepare_gpu_copy(const bench_case *self);

bool is_decode_step(const bench_case *which);
// Returns whether the steps passed their checks.
bool print_step_timeline(const bench_case *which);
void print_gpu_timeline(const bench_step *step);

NBK_END_C

#endif  // BENCH_BENCH_H
