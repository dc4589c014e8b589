// Runs attention on a model's tensors with each cache type, and reports the errors.
#include <math.h>
#include <nibkern/io/safetensors.h>
#include <string.h>

#include "tests/models/attention_layer.h"
#include "tests/support/tolerances.h"

static const char usage[] =
    "Usage: check_attention FILE [--device cpu|cuda]\n"
    "Runs nbk_attention with each cache type on a FILE from tests/models/save_attention.py.\n"
    "An error is ||out - wanted|| / ||wanted|| over a layer, where what is wanted is:\n"
    "  Kernel   a double-precision result from the values that the cache holds\n"
    "  PyTorch  the file's own result, for 16-bit caches\n"
    "  Cache    a double-precision result from the unquantized values\n"
    "Fails if either of the first two passes the limit in any layer.\n";

typedef struct scheme {
  const char *name;
  cache_type sides[2];
} scheme;

#define BOTH(...) {{__VA_ARGS__, 0}, {__VA_ARGS__, 0}}

static const scheme schemes[] = {
    {"bf16", BOTH(NBK_BF16, UNSCALED, 0)},
    {"f16", BOTH(NBK_F16, UNSCALED, 0)},
    {"f8_e4m3 per tensor", BOTH(NBK_F8_E4M3, PER_TENSOR, 0)},
    {"f8_e4m3 per head", BOTH(NBK_F8_E4M3, PER_HEAD, 0)},
    {"f8_e4m3 per token", BOTH(NBK_F8_E4M3, PER_TOKEN, 0)},
    {"f8_e5m2 per tensor", BOTH(NBK_F8_E5M2, PER_TENSOR, 0)},
    {"int8 per token", BOTH(NBK_I8, PER_TOKEN, 0)},
    {"int4 per token", BOTH(NBK_U4, PER_TOKEN, 0)},
    {"int4 in groups of 32", BOTH(NBK_U4, PER_TOKEN, 32)},
    {"int4, K rotated", {{NBK_U4, PER_TOKEN, 0, NBK_CACHE_HADAMARD}, {NBK_U4, PER_TOKEN, 0, 0}}},
    {"f8_e4m3 K, int4 V", {{NBK_F8_E4M3, PER_TENSOR, 0, 0}, {NBK_U4, PER_TOKEN, 0, 0}}},
    {"int8 K, int4 V", {{NBK_I8, PER_TOKEN, 0, 0}, {NBK_U4, PER_TOKEN, 0, 0}}},
};

enum { SCHEMES = sizeof schemes / sizeof *schemes, MOST_LAYERS = 256 };

typedef struct tally {
  double kernel;  // The worst, as is the next.
  double pytorch;
  double cache[MOST_LAYERS];
} tally;

typedef struct report {
  nbk_device device;
  int layers;
  int failures;
  tally tallies[SCHEMES];
} report;

static double limit_of(const scheme *which, nbk_device device) {
  if (device.kind == NBK_DEVICE_CPU) return MODEL_ATTENTION_F32;
  if (which->sides[0].data == NBK_U4) return MODEL_ATTENTION_ROUNDED_K;
  return which->sides[1].data == NBK_BF16 ? MODEL_ATTENTION_BF16 : MODEL_ATTENTION_F16;
}

// A NaN counts as infinity.
static double error_of(const nbk_view *got, const nbk_view *wanted) {
  nbk_tensor both[] = {converted(NBK_F64, got), converted(NBK_F64, wanted)};
  const double *a = both[0].view.data;
  const double *b = both[1].view.data;
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < nbk_view_count(got); ++i) {
    errors += (a[i] - b[i]) * (a[i] - b[i]);
    squares += b[i] * b[i];
  }
  for (int i = 0; i < 2; ++i) nbk_tensor_destroy(&both[i]);
  const double error = errors == 0 ? 0 : sqrt(errors / squares);
  return isnan(error) ? INFINITY : error;
}

static void check_scheme(report *self, int number, int index, const attention_layer *layer,
                         const nbk_view *exact, const nbk_view *pytorch) {
  const scheme *which = &schemes[index];
  nbk_tensor stored[2];
  nbk_tensor out = attend_through_cache(layer, which->sides, self->device, stored);
  nbk_tensor wanted = attend_exactly(
      &(attention_layer){layer->positions, layer->q, stored[0].view, stored[1].view});
  const double errors[] = {error_of(&out.view, &wanted.view),
                           which->sides[0].scales == UNSCALED ? error_of(&out.view, pytorch) : 0};
  for (int i = 0; i < 2; ++i) {
    if (errors[i] <= limit_of(which, self->device)) continue;
    fprintf(stderr, "Layer %d, %s: the error against %s is %.3g\n", number, which->name,
            i ? "PyTorch" : "double precision", errors[i]);
    ++self->failures;
  }
  tally *entry = &self->tallies[index];
  entry->kernel = fmax(entry->kernel, errors[0]);
  entry->pytorch = fmax(entry->pytorch, errors[1]);
  entry->cache[self->layers] = error_of(&out.view, exact);
  for (int i = 0; i < 2; ++i) nbk_tensor_destroy(&stored[i]);
  nbk_tensor_destroy(&wanted);
  nbk_tensor_destroy(&out);
}

static nbk_status find(nbk_view *view, const nbk_safetensors *file, int number, const char *part) {
  char name[32];
  snprintf(name, sizeof name, "layers.%d.%s", number, part);
  return nbk_safetensors_view(view, file, name);
}

static bool have_one_shape(const nbk_view *a, const nbk_view *b) {
  return a->rank == 3 && b->rank == 3 && nbk_view_count(a) > 0 &&
         memcmp(a->shape, b->shape, 3 * sizeof *a->shape) == 0;
}

static bool is_consistent(const attention_layer *layer, const nbk_view *pytorch) {
  const int64_t *q = layer->q.shape;
  const int64_t *k = layer->k.shape;
  bool fits = have_one_shape(&layer->q, pytorch) && have_one_shape(&layer->k, &layer->v) &&
              q[1] % k[1] == 0 && q[2] == k[2] && layer->positions.rank == 1 &&
              layer->positions.shape[0] == q[0];
  const int32_t *positions = layer->positions.data;
  for (int64_t i = 0; fits && i < q[0]; ++i) fits = positions[i] >= 0 && positions[i] < k[0];
  return fits;
}

// Does nothing if the file lacks the layer.
static void check_layer(report *self, const nbk_safetensors *file, int number,
                        const nbk_view *positions) {
  attention_layer layer = {.positions = *positions};
  nbk_view pytorch;
  if (find(&layer.q, file, number, "q") != NBK_OK) return;
  check(find(&layer.k, file, number, "k"));
  check(find(&layer.v, file, number, "v"));
  check(find(&pytorch, file, number, "out"));
  if (!is_consistent(&layer, &pytorch)) {
    fprintf(stderr, "Layer %d: its shapes and the positions do not fit together\n", number);
    exit(EXIT_FAILURE);
  }
  nbk_tensor exact = attend_exactly(&layer);
  for (int i = 0; i < SCHEMES; ++i) check_scheme(self, number, i, &layer, &exact.view, &pytorch);
  nbk_tensor_destroy(&exact);
  ++self->layers;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_table(report *self) {
  const int count = self->layers;
  printf("%-22s %9s %9s %9s %14s %13s\n", "Cache type", "Kernel", "PyTorch", "Limit",
         "Cache, median", "Cache, worst");
  for (int i = 0; i < SCHEMES; ++i) {
    tally *entry = &self->tallies[i];
    char pytorch[16] = "";
    if (schemes[i].sides[0].scales == UNSCALED)
      snprintf(pytorch, sizeof pytorch, "%.2e", entry->pytorch);
    qsort(entry->cache, (size_t)count, sizeof *entry->cache, ascending);
    printf("%-22s %9.2e %9s %9.2e %14.2e %13.2e\n", schemes[i].name, entry->kernel, pytorch,
           limit_of(&schemes[i], self->device),
           (entry->cache[(count - 1) / 2] + entry->cache[count / 2]) / 2, entry->cache[count - 1]);
  }
}

// Returns the file, or NULL if the arguments are wrong.
static const char *read_arguments(int argc, char **argv, nbk_device *device) {
  const char *path = NULL;
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "--device") == 0 && i + 1 < argc) {
      const bool on_gpu = strcmp(argv[++i], "cuda") == 0;
      if (!on_gpu && strcmp(argv[i], "cpu") != 0) return NULL;
      *device = on_gpu ? nbk_cuda(0) : nbk_cpu();
    } else if (path || argv[i][0] == '-') {
      return NULL;
    } else {
      path = argv[i];
    }
  }
  return path;
}

int main(int argc, char **argv) {
  report self = {.device = nbk_cpu()};
  const char *path = read_arguments(argc, argv, &self.device);
  if (!path) {
    fputs(usage, stderr);
    return 2;
  }
  nbk_safetensors *file;
  nbk_view stored;
  check(nbk_safetensors_open(&file, path));
  check(nbk_safetensors_view(&stored, file, "positions"));
  nbk_tensor positions = converted(NBK_I32, &stored);
  for (int number = 0; number < MOST_LAYERS; ++number)
    check_layer(&self, file, number, &positions.view);
  nbk_tensor_destroy(&positions);
  nbk_safetensors_close(file);
  if (self.layers == 0) {
    fprintf(stderr, "%s has no layer\n", path);
    return EXIT_FAILURE;
  }
  print_table(&self);
  if (self.failures) return EXIT_FAILURE;
  printf("All within the limits; layers: %d\n", self.layers);
  return EXIT_SUCCESS;
}
