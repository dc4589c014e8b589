#include <stdlib.h>

#include "tools/cli/commands.h"
#include "tools/cli/messages.h"

int print_version(void) {
  const int32_t version = nbk_version();
  printf("nibkern %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
  return EXIT_SUCCESS;
}

static void print_gpu(int32_t index) {
  nbk_cuda_info info = {.struct_size = sizeof info};
  if (nbk_cuda_describe(&info, index) != NBK_OK) {
    printf("  cuda:%d  %s\n", index, nbk_last_error());
    return;
  }
  printf("  cuda:%d  %s, sm_%d, %.1f GiB\n", index, info.name, info.architecture,
         (double)info.memory_bytes / (1 << 30));
}

int run_info(int argc, char **argv) {
  if (argc > 1) return usage_error("info takes no arguments, and got \"%s\"", argv[1]);
  print_version();
  const char *architectures = nbk_cuda_architectures();
  printf("architectures: %s\n", architectures[0] ? architectures : "none (built without CUDA)");
  puts("devices:\n  cpu");
  int32_t count;
  const nbk_status status = nbk_cuda_count(&count);
  if (status != NBK_OK) printf("  cuda    %s (%s)\n", nbk_status_name(status), nbk_last_error());
  for (int32_t index = 0; index < count; ++index) print_gpu(index);
  return EXIT_SUCCESS;
}
