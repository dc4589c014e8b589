// Finding GPUs and waiting for them. nbk_device, which says where memory lives, is in
// device_types.h.
#ifndef NIBKERN_TENSOR_DEVICE_H
#define NIBKERN_TENSOR_DEVICE_H

#include <nibkern/tensor/device_types.h>
#include <nibkern/tensor/status.h>

NBK_BEGIN_C

// How many GPUs there are. With none, *count is 0 and NBK_UNAVAILABLE's message says why.
NBK_API nbk_status nbk_cuda_count(int32_t *count);

// Fills `info`, whose struct_size the caller has set.
NBK_API nbk_status nbk_cuda_describe(nbk_cuda_info *info, int32_t index);

// Asks CUDA where memory lives. Managed memory counts as on the GPU that it was allocated for.
NBK_API nbk_status nbk_device_of(nbk_device *out, const void *data);

// Blocks until the work on a GPU's stream is done, and reports its failure if it had one. Then it
// does as nbk_check_faults. `stream` is a cudaStream_t. For the other kinds of device it is NULL,
// and there is no wait.
NBK_API nbk_status nbk_synchronize(nbk_device device, void *stream);

// NBK_INVALID if an op with no status word has met a fault (see exec.h) on this GPU, on any stream,
// since the last report. It names the cause, and clears it. It waits for nothing and makes no CUDA
// call, so it suits a program that synchronises by other means, and is safe during a capture.
NBK_API nbk_status nbk_check_faults(nbk_device device);

NBK_END_C

#endif  // NIBKERN_TENSOR_DEVICE_H
