// Converts packed f16 and bf16 tensors to float, checks every element and prints the bandwidth.
#include <time.h>

#include "examples/check.h"

enum { ROWS = 8192, COLUMNS = 8192, REPEATS = 10 };

static nbk_tensor matrix(nbk_dtype dtype, nbk_device device) {
  nbk_tensor tensor;
  check(nbk_tensor_create(&tensor, dtype, device, 2, (int64_t[]){ROWS, COLUMNS}, NULL));
  return tensor;
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// Compares with the header-only packed conversions, which also work inside your own kernels.
static int64_t count_wrong(const nbk_view *floats, const nbk_view *halves) {
  const uint16_t *codes = halves->data;
  const float *got = floats->data;
  int64_t wrong = 0;
  for (int64_t i = 0; i < nbk_view_count(halves); ++i) {
    const float expected = halves->dtype == NBK_F16 ? nbk_to_float((nbk_f16x1){codes[i]})
                                                    : nbk_to_float((nbk_bf16x1){codes[i]});
    wrong += isnan(expected) ? !isnan(got[i]) : nbk_f32_bits(got[i]) != nbk_f32_bits(expected);
  }
  return wrong;
}

static bool convert(nbk_dtype dtype, nbk_device device) {
  nbk_tensor host_in = matrix(dtype, nbk_cpu());
  nbk_tensor host_out = matrix(NBK_F32, nbk_cpu());
  nbk_tensor in = matrix(dtype, device);
  nbk_tensor out = matrix(NBK_F32, device);
  // Every one of the 65,536 codes, many times over.
  uint16_t *codes = host_in.view.data;
  for (uint32_t i = 0; i < ROWS * COLUMNS; ++i) codes[i] = (uint16_t)(i * 40503U + (i >> 16));

  check(nbk_copy(NULL, &in.view, &host_in.view));
  check(nbk_cast(NULL, &out.view, &in.view, NULL));
  check(nbk_copy(NULL, &host_out.view, &out.view));
  check(nbk_synchronize(device, NULL));
  const int64_t wrong = count_wrong(&host_out.view, &host_in.view);

  const double start = seconds();
  for (int i = 0; i < REPEATS; ++i) check(nbk_cast(NULL, &out.view, &in.view, NULL));
  check(nbk_synchronize(device, NULL));
  const double bytes = (double)(nbk_view_bytes(&in.view) + nbk_view_bytes(&out.view));
  printf("%4s -> f32, %d x %d: %s, %.1f GB/s\n", nbk_dtype_name(dtype), ROWS, COLUMNS,
         wrong == 0 ? "every element exact" : "WRONG", REPEATS * bytes / (seconds() - start) / 1e9);

  nbk_tensor_destroy(&host_in);
  nbk_tensor_destroy(&host_out);
  nbk_tensor_destroy(&in);
  nbk_tensor_destroy(&out);
  return wrong == 0;
}

int main(void) {
  int32_t gpus;
  nbk_device device = nbk_cpu();
  if (nbk_cuda_count(&gpus) == NBK_OK) {
    nbk_cuda_info gpu = {.struct_size = sizeof gpu};
    check(nbk_cuda_describe(&gpu, 0));
    device = nbk_cuda(0);
    printf("Running on the GPU: %s\n", gpu.name);
  } else {
    printf("Running on the CPU back end (%s)\n", nbk_last_error());
  }
  check(nbk_warm_up(device));
  const bool halves_exact = convert(NBK_F16, device);
  return convert(NBK_BF16, device) && halves_exact ? EXIT_SUCCESS : EXIT_FAILURE;
}
