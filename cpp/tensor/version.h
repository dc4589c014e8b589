// What was built.
#ifndef NIBKERN_TENSOR_VERSION_H
#define NIBKERN_TENSOR_VERSION_H

#include <nibkern/types/config.h>

#define NBK_VERSION_MAJOR 1
#define NBK_VERSION_MINOR 1
#define NBK_VERSION_PATCH 0
#define NBK_VERSION (NBK_VERSION_MAJOR * 10000 + NBK_VERSION_MINOR * 100 + NBK_VERSION_PATCH)

NBK_BEGIN_C

// The NBK_VERSION of the library, which may be newer than the caller's header.
NBK_API int32_t nbk_version(void);

// The GPU code in the library, such as "sm_80,sm_90,compute_90"; empty without CUDA.
NBK_API const char *nbk_cuda_architectures(void);

NBK_END_C

#endif  // NIBKERN_TENSOR_VERSION_H
