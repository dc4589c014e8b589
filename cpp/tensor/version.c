#include <nibkern/tensor/version.h>

int32_t nbk_version(void) { return NBK_VERSION; }

const char *nbk_cuda_architectures(void) { return NBK_CUDA_ARCHS; }
