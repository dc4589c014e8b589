#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <inttypes.h>
#include <nibkern/tensor/version.h>
#include <stdio.h>

#include "cpp/tensor/error.h"
#include "cpp/tensor/runtime.h"

// The oldest PTX target whose kernels wait for the one before them.
enum { OVERLAP_ARCHITECTURE = 90 };

static int architecture_of(int32_t device) {
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  return major * 10 + minor;
}

static nbk_status report(nbk_queue queue, cudaError_t error) {
  if (error == cudaSuccess) return NBK_OK;
  // Cleared, or the caller's next check of a launch would find this error again.
  (void)cudaGetLastError();
  const char *reason = cudaGetErrorString(error);
  switch (error) {
    case cudaErrorMemoryAllocation:
      return NBK_FAIL(NBK_OUT_OF_MEMORY, queue.op, "CUDA device %d is out of memory", queue.device);
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
      return NBK_FAIL(NBK_UNAVAILABLE, queue.op, "there is no NVIDIA driver that runs CUDA %d",
                      CUDART_VERSION / 1000);
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
    case cudaErrorDevicesUnavailable:
    case cudaErrorSystemDriverMismatch:
      return NBK_FAIL(NBK_UNAVAILABLE, queue.op, "CUDA device %d is not available: %s",
                      queue.device, reason);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion: {
      const int architecture = architecture_of(queue.device);
      return NBK_FAIL(NBK_UNSUPPORTED, queue.op,
                      "CUDA device %d is sm_%d, and this build has %s; for sm_80 and later, build "
                      "with --@nibkern//:cuda_archs=%d",
                      queue.device, architecture, nbk_cuda_architectures(), architecture);
    }
    default:
      return NBK_FAIL(NBK_DEVICE_FAILURE, queue.op, "CUDA device %d: %s (%s)", queue.device, reason,
                      cudaGetErrorName(error));
  }
}

// Makes the queue's device current. After a failure `*previous` is the device that failed.
static cudaError_t enter(nbk_queue queue, int *previous) {
  *previous = queue.device;
  cudaError_t error = cudaGetDevice(previous);
  if (error != cudaSuccess || *previous == queue.device) return error;
  // Coming back needs a context there. If it cannot have one, fail before any work is done.
  error = cudaSetDevice(*previous);
  if (error != cudaSuccess) return error;
  error = cudaSetDevice(queue.device);
  if (error != cudaSuccess) *previous = queue.device;
  return error;
}

static cudaError_t leave(nbk_queue queue, int previous, cudaError_t error) {
  const cudaError_t restored = previous == queue.device ? cudaSuccess : cudaSetDevice(previous);
  return error != cudaSuccess ? error : restored;
}

// Returns the status of one call, made with the queue's device current.
#define RETURN_ON_DEVICE(queue, call)                                                        \
  do {                                                                                       \
    int previous;                                                                            \
    const cudaError_t error = enter(queue, &previous);                                       \
    if (error != cudaSuccess) return report((nbk_queue){(queue).op, NULL, previous}, error); \
    return report(queue, leave(queue, previous, call));                                      \
  } while (0)

nbk_status nbk_runtime_count(const char *op, int32_t *count) {
  int found = 0;
  NBK_TRY(report((nbk_queue){.op = op}, cudaGetDeviceCount(&found)));
  *count = found;
  return NBK_OK;
}

nbk_status nbk_runtime_describe(const char *op, int32_t device, nbk_cuda_info *info) {
  struct cudaDeviceProp properties;
  NBK_TRY(report((nbk_queue){op, NULL, device}, cudaGetDeviceProperties(&properties, device)));
  info->architecture = architecture_of(device);
  info->memory_bytes = properties.totalGlobalMem;
  snprintf(info->name, sizeof info->name, "%s", properties.name);
  return NBK_OK;
}

nbk_status nbk_runtime_synchronize(nbk_queue queue) {
  RETURN_ON_DEVICE(queue, cudaStreamSynchronize(queue.stream));
}

static cudaError_t query_stream(cudaStream_t stream, bool *idle) {
  const cudaError_t error = cudaStreamQuery(stream);
  *idle = error == cudaSuccess;
  return error == cudaErrorNotReady ? cudaSuccess : error;
}

nbk_status nbk_runtime_is_idle(nbk_queue queue, bool *idle) {
  RETURN_ON_DEVICE(queue, query_stream(queue.stream, idle));
}

nbk_status nbk_runtime_select(nbk_queue queue) {
  return report(queue, cudaSetDevice(queue.device));
}

nbk_status nbk_runtime_create_stream(nbk_queue queue, void **stream) {
  RETURN_ON_DEVICE(queue, cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking));
}

void nbk_runtime_destroy_stream(void *stream) {
  if (cudaStreamDestroy(stream) != cudaSuccess) (void)cudaGetLastError();
}

nbk_status nbk_runtime_check_not_capturing(nbk_queue queue, const char *why) {
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (queue.stream) NBK_TRY(report(queue, cudaStreamIsCapturing(queue.stream, &capture)));
  if (capture == cudaStreamCaptureStatusNone) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, queue.op, "%s, which cannot be captured in a graph", why);
}

nbk_status nbk_runtime_allocate(nbk_queue queue, nbk_memory memory, uint64_t bytes, void **data) {
  // Portable memory is pinned for every GPU, so it may come from whichever is current.
  if (memory == NBK_MEMORY_PINNED) {
    return report(queue, cudaHostAlloc(data, bytes, cudaHostAllocPortable));
  }
  RETURN_ON_DEVICE(queue, memory == NBK_MEMORY_STREAM ? cudaMallocAsync(data, bytes, queue.stream)
                                                      : cudaMalloc(data, bytes));
}

// A release has no status to return, and must not replace the message of the failure it cleans up.
void nbk_runtime_release(nbk_queue queue, nbk_memory memory, void *data) {
  cudaError_t error;
  if (memory == NBK_MEMORY_PINNED) {
    error = cudaFreeHost(data);
  } else {
    int previous;
    error = enter(queue, &previous);
    if (error == cudaSuccess) {
      error =
          leave(queue, previous,
                memory == NBK_MEMORY_STREAM ? cudaFreeAsync(data, queue.stream) : cudaFree(data));
    }
  }
  if (error != cudaSuccess) (void)cudaGetLastError();
}

// The runtime is asked each time, because cudaDeviceReset undoes the registration.
static cudaError_t pin(void *data, uint64_t bytes, void **on_device) {
  struct cudaPointerAttributes attributes;
  cudaError_t error = cudaPointerGetAttributes(&attributes, data);
  if (error != cudaSuccess) return error;
  *on_device = attributes.devicePointer;
  if (attributes.type == cudaMemoryTypeHost) return cudaSuccess;
  enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  error = cudaThreadExchangeStreamCaptureMode(&mode);
  if (error != cudaSuccess) return error;
  error = cudaHostRegister(data, bytes, cudaHostRegisterMapped);
  (void)cudaThreadExchangeStreamCaptureMode(&mode);
  return error != cudaSuccess ? error : cudaHostGetDevicePointer(on_device, data, 0);
}

nbk_status nbk_runtime_pin(nbk_queue queue, void *data, uint64_t bytes, void **on_device) {
  RETURN_ON_DEVICE(queue, pin(data, bytes, on_device));
}

nbk_status nbk_runtime_device_of(const char *op, const void *data, nbk_device *device) {
  struct cudaPointerAttributes attributes;
  NBK_TRY(report((nbk_queue){.op = op}, cudaPointerGetAttributes(&attributes, data)));
  switch (attributes.type) {
    case cudaMemoryTypeUnregistered: *device = nbk_cpu(); break;
    case cudaMemoryTypeHost: *device = nbk_pinned(); break;
    default: *device = nbk_cuda(attributes.device); break;
  }
  return NBK_OK;
}

static cudaError_t copy_block(const nbk_block_copy *copy, cudaStream_t stream) {
  // A two-dimensional copy takes pitches of 31 bits.
  if (copy->rows > 1 && copy->out_pitch <= INT32_MAX && copy->in_pitch <= INT32_MAX) {
    return cudaMemcpy2DAsync(copy->out, (size_t)copy->out_pitch, copy->in, (size_t)copy->in_pitch,
                             (size_t)copy->width, (size_t)copy->rows, cudaMemcpyDefault, stream);
  }
  cudaError_t error = cudaSuccess;
  for (int64_t row = 0; row < copy->rows && error == cudaSuccess; ++row) {
    error = cudaMemcpyAsync(copy->out + row * copy->out_pitch, copy->in + row * copy->in_pitch,
                            (size_t)copy->width, cudaMemcpyDefault, stream);
  }
  return error;
}

nbk_status nbk_runtime_copy(nbk_queue queue, const nbk_block_copy *copy) {
  RETURN_ON_DEVICE(queue, copy_block(copy, queue.stream));
}

nbk_status nbk_runtime_gpu(nbk_queue queue, nbk_gpu *gpu) {
  NBK_TRY(report(queue, cudaDeviceGetAttribute(&gpu->multiprocessors,
                                               cudaDevAttrMultiProcessorCount, queue.device)));
  NBK_TRY(
      report(queue, cudaDeviceGetAttribute(&gpu->shared_bytes,
                                           cudaDevAttrMaxSharedMemoryPerBlockOptin, queue.device)));
  gpu->architecture = architecture_of(queue.device);
  return NBK_OK;
}

static cudaError_t find_code(const void *kernel, bool *has_code) {
  struct cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
  *has_code = error == cudaSuccess;
  if (error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction)
    return error;
  (void)cudaGetLastError();
  return cudaSuccess;
}

nbk_status nbk_runtime_has_code(nbk_queue queue, const void *kernel, bool *has_code) {
  RETURN_ON_DEVICE(queue, find_code(kernel, has_code));
}

nbk_status nbk_runtime_load(nbk_queue queue, const void *kernel) {
  struct cudaFuncAttributes attributes;
  RETURN_ON_DEVICE(queue, cudaFuncGetAttributes(&attributes, kernel));
}

// Also lets the kernel have that much shared memory. Every caller sets the same value, so none
// race.
static cudaError_t find_resources(int device, const void *kernel, nbk_favour favour,
                                  nbk_resources *resources) {
  struct cudaFuncAttributes attributes;
  cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
  if (error != cudaSuccess) return error;
  resources->architecture = attributes.ptxVersion;
  error =
      cudaDeviceGetAttribute(&resources->multiprocessors, cudaDevAttrMultiProcessorCount, device);
  if (error != cudaSuccess) return error;
  error = cudaDeviceGetAttribute(&resources->shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                 device);
  if (error != cudaSuccess) return error;
  resources->shared_bytes -= (int32_t)attributes.sharedSizeBytes;
  if (attributes.maxDynamicSharedSizeBytes == resources->shared_bytes) return cudaSuccess;
  error = cudaFuncSetAttribute(
      kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
      favour == NBK_FAVOUR_SHARED ? cudaSharedmemCarveoutMaxShared : cudaSharedmemCarveoutDefault);
  if (error != cudaSuccess) return error;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              resources->shared_bytes);
}

nbk_status nbk_runtime_resources(nbk_queue queue, const void *kernel, nbk_favour favour,
                                 nbk_resources *resources) {
  RETURN_ON_DEVICE(queue, find_resources(queue.device, kernel, favour, resources));
}

static CUtensorMapDataType element_type(int32_t bytes) {
  if (bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (bytes == 2) return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  return bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

static CUtensorMapSwizzle swizzle_of(int32_t bytes) {
  if (bytes == 0) return CU_TENSOR_MAP_SWIZZLE_NONE;
  if (bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
  return bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B;
}

// The driver has this function, and the runtime finds it without the library linking the driver.
static cudaError_t encode_map(const nbk_boxed_tensor *tensor, nbk_tensor_map *map) {
  _Static_assert(sizeof *map == sizeof(CUtensorMap), "nbk_tensor_map is a CUtensorMap");
  union {
    void *address;
    PFN_cuTensorMapEncodeTiled_v12000 call;
  } encode = {NULL};
#if CUDART_VERSION >= 12050
  const cudaError_t error = cudaGetDriverEntryPointByVersion(
      "cuTensorMapEncodeTiled", &encode.address, 12000, cudaEnableDefault, NULL);
#else
  const cudaError_t error =
      cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &encode.address, cudaEnableDefault, NULL);
#endif
  if (error != cudaSuccess) return error;
  if (!encode.address) return cudaErrorInsufficientDriver;
  const cuuint32_t steps[NBK_MOST_MAP_AXES] = {1, 1, 1, 1, 1};
  const CUresult result =
      encode.call((CUtensorMap *)map, element_type(tensor->element_bytes), (cuuint32_t)tensor->rank,
                  (void *)tensor->data, tensor->shape, tensor->pitches, tensor->box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(tensor->swizzle_bytes),
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

nbk_status nbk_runtime_tensor_map(nbk_queue queue, const nbk_boxed_tensor *tensor,
                                  nbk_tensor_map *map) {
  RETURN_ON_DEVICE(queue, encode_map(tensor, map));
}

// `extras` holds the config's attributes.
static cudaLaunchConfig_t config_of(const nbk_launch *launch, cudaStream_t stream,
                                    cudaLaunchAttribute *extras) {
  cudaLaunchConfig_t config = {.gridDim = {(unsigned)launch->blocks, 1, 1},
                               .blockDim = {(unsigned)launch->threads, 1, 1},
                               .dynamicSmemBytes = (size_t)launch->shared_bytes,
                               .stream = stream,
                               .attrs = extras};
  if (launch->cluster_blocks > 1) {
    extras[config.numAttrs++] =
        (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                              .val.clusterDim = {(unsigned)launch->cluster_blocks, 1, 1}};
  }
  return config;
}

nbk_status nbk_runtime_resident_clusters(nbk_queue queue, const nbk_launch *launch,
                                         int32_t *clusters) {
  cudaLaunchAttribute extra;
  const cudaLaunchConfig_t config = config_of(launch, queue.stream, &extra);
  RETURN_ON_DEVICE(queue, cudaOccupancyMaxActiveClusters(clusters, launch->kernel, &config));
}

static cudaError_t launch_kernel(const nbk_launch *launch, cudaStream_t stream) {
  cudaLaunchAttribute extras[2];
  cudaLaunchConfig_t config = config_of(launch, stream, extras);
  if (launch->overlap) {
    // The card does not decide: compiled from older PTX, a kernel has no wait and would race.
    struct cudaFuncAttributes attributes;
    const cudaError_t error = cudaFuncGetAttributes(&attributes, launch->kernel);
    if (error != cudaSuccess) return error;
    if (attributes.ptxVersion >= OVERLAP_ARCHITECTURE) {
      extras[config.numAttrs++] =
          (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                .val.programmaticStreamSerializationAllowed = 1};
    }
  }
  void *parameters[] = {(void *)launch->arguments};
  return cudaLaunchKernelExC(&config, launch->kernel, parameters);
}

nbk_status nbk_runtime_launch(nbk_queue queue, const nbk_launch *launch) {
  // Blocks take hundreds of elements each, so this is more output than any card can hold.
  if (launch->blocks > INT32_MAX) {
    return NBK_FAIL(NBK_TOO_LARGE, queue.op, "%" PRId64 " blocks are more than a launch can have",
                    launch->blocks);
  }
  RETURN_ON_DEVICE(queue, launch_kernel(launch, queue.stream));
}
