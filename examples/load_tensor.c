// Loads one tensor of a checkpoint as float, on the GPU if there is one, and prints how it starts.
#include <nibkern/io/safetensors.h>

#include "examples/check.h"

enum { SHOWN = 8 };

int main(int argc, char **argv) {
  if (argc != 3) {
    fputs("Usage: load_tensor CHECKPOINT NAME\n", stderr);
    return 2;
  }
  int32_t gpus;
  const nbk_device device = nbk_cuda_count(&gpus) == NBK_OK ? nbk_cuda(0) : nbk_cpu();
  nbk_safetensors *checkpoint;
  nbk_view stored;
  check(nbk_safetensors_open(&checkpoint, argv[1]));
  check(nbk_safetensors_view(&stored, checkpoint, argv[2]));

  // The narrow type crosses the bus, and widens on the other side.
  nbk_tensor packed;
  nbk_tensor floats;
  check(nbk_tensor_create(&packed, stored.dtype, device, stored.rank, stored.shape, NULL));
  check(nbk_tensor_create(&floats, NBK_F32, device, stored.rank, stored.shape, NULL));
  check(nbk_copy(NULL, &packed.view, &stored));
  check(nbk_cast(NULL, &floats.view, &packed.view, NULL));

  float values[SHOWN] = {0};
  const int64_t count = nbk_min(nbk_view_count(&stored), SHOWN);
  nbk_view first;
  check(nbk_view_init(&first, values, NBK_F32, nbk_cpu(), 1, &count, NULL));
  check(nbk_copy_first(NULL, &first, &floats.view, count));
  check(nbk_synchronize(device, NULL));
  for (int64_t i = 0; i < count; ++i) printf("%.9g\n", values[i]);

  nbk_tensor_destroy(&floats);
  nbk_tensor_destroy(&packed);
  nbk_safetensors_close(checkpoint);
  return EXIT_SUCCESS;
}
