#include <nibkern/tensor/dlpack.h>
#include <stdlib.h>

#include "cpp/tensor/check.h"
#include "cpp/tensor/storage.h"

typedef struct imported {
  nbk_storage storage;
  DLManagedTensorVersioned *managed;
} imported;

typedef struct exported {
  DLManagedTensorVersioned managed;
  nbk_tensor tensor;
} exported;

enum { NO_CODE = -1 };

static int code_of(nbk_dtype dtype) {
  switch (dtype) {
    case NBK_F64:
    case NBK_F32:
    case NBK_F16: return kDLFloat;
    case NBK_BF16: return kDLBfloat;
    case NBK_F8_E4M3: return kDLFloat8_e4m3fn;
    case NBK_F8_E5M2: return kDLFloat8_e5m2;
    case NBK_F8_E4M3FNUZ: return kDLFloat8_e4m3fnuz;
    case NBK_F8_E5M2FNUZ: return kDLFloat8_e5m2fnuz;
    case NBK_F8_E8M0: return kDLFloat8_e8m0fnu;
    case NBK_F6_E2M3: return kDLFloat6_e2m3fn;
    case NBK_F6_E3M2: return kDLFloat6_e3m2fn;
    case NBK_F4_E2M1: return kDLFloat4_e2m1fn;
    default: break;
  }
  const nbk_kind kind = nbk_format_of(dtype).kind;
  if (kind == NBK_KIND_FLOAT) return NO_CODE;
  return kind == NBK_KIND_SIGNED ? kDLInt : kDLUInt;
}

static nbk_status import_dtype(const char *op, DLDataType type, nbk_dtype *dtype) {
  const int code = type.code == kDLBool && type.bits == 8 ? kDLUInt : type.code;
  for (*dtype = 1; *dtype < NBK_DTYPE_END && type.lanes > 0; ++*dtype) {
    if (code_of(*dtype) == code && nbk_dtype_bits(*dtype) == type.bits) return NBK_OK;
  }
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "in has DLPack type code %d with %d bits and %d lanes, which "
                  "is not one of nibkern's formats",
                  type.code, type.bits, type.lanes);
}

static nbk_status import_device(const char *op, const DLTensor *in, nbk_device *device) {
  const DLDevice given = in->device;
  switch (given.device_type) {
    case kDLCPU: *device = nbk_cpu(); return NBK_OK;
    case kDLCUDAHost: *device = nbk_pinned(); return NBK_OK;
    case kDLCUDA: *device = nbk_cuda(given.device_id); return NBK_OK;
    case kDLCUDAManaged:
      // DLPack gives managed memory a device_id of 0, whichever GPU it was allocated for.
      *device = nbk_cuda(given.device_id);
      return in->data ? nbk_device_of(device, in->data) : NBK_OK;
    default:
      return NBK_FAIL(NBK_UNSUPPORTED, op, "in has DLPack device type %d, not a CPU or CUDA one",
                      (int)given.device_type);
  }
}

static nbk_status unpack_lanes(const char *op, nbk_view *view, int64_t lanes) {
  if (view->rank == 0) view->shape[view->rank++] = 1;
  const int32_t last = view->rank - 1;
  if (view->shape[last] > 1 && view->strides[last] != 1 && nbk_view_count(view) > 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "in has lanes, so its last axis must be contiguous");
  }
  bool overflows = __builtin_mul_overflow(view->shape[last], lanes, &view->shape[last]);
  for (int32_t axis = 0; axis < last; ++axis)
    overflows |= __builtin_mul_overflow(view->strides[axis], lanes, &view->strides[axis]);
  view->strides[last] = 1;
  return overflows ? NBK_FAIL(NBK_TOO_LARGE, op, "an extent or stride of in overflows") : NBK_OK;
}

static nbk_status import_view(const char *op, nbk_view *out, const DLTensor *in) {
  nbk_dtype dtype;
  nbk_device device;
  nbk_view view;
  NBK_TRY(import_dtype(op, in->dtype, &dtype));
  NBK_TRY(import_device(op, in, &device));
  NBK_TRY(nbk_contiguous_layout(op, &view, dtype, device, in->ndim, in->shape));
  for (int32_t axis = 0; in->strides && axis < in->ndim; ++axis) {
    view.strides[axis] = in->strides[axis];
  }
  if (in->dtype.lanes > 1) NBK_TRY(unpack_lanes(op, &view, in->dtype.lanes));
  if (in->data) view.data = (uint8_t *)in->data + in->byte_offset;
  NBK_TRY(nbk_check_view(op, "in", &view));
  *out = view;
  return NBK_OK;
}

static nbk_status check_flags(const char *op, uint32_t flags) {
  if (!(flags & ~(uint32_t)NBK_DLPACK_READ_ONLY)) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "flags is 0x%x, which has unknown bits", flags);
}

nbk_status nbk_dlpack_view(nbk_view *out, const DLTensor *in) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, in);
  return import_view(__func__, out, in);
}

static void release_imported(nbk_storage *storage) {
  DLManagedTensorVersioned *managed = ((imported *)storage)->managed;
  if (managed->deleter) managed->deleter(managed);
}

nbk_status nbk_dlpack_import(nbk_tensor *out, DLManagedTensorVersioned *in, uint32_t flags) {
  NBK_REQUIRE_POINTER(__func__, out);
  *out = (nbk_tensor){0};
  NBK_REQUIRE_POINTER(__func__, in);
  NBK_TRY(check_flags(__func__, flags));
  if (in->version.major != 1) {
    return NBK_FAIL(NBK_UNSUPPORTED, __func__, "in is DLPack %u.%u; only 1.x is known",
                    in->version.major, in->version.minor);
  }
  if (in->flags & DLPACK_FLAG_BITMASK_READ_ONLY && !(flags & NBK_DLPACK_READ_ONLY)) {
    return NBK_FAIL(NBK_INVALID, __func__, "in is read-only; pass NBK_DLPACK_READ_ONLY");
  }
  if (in->flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED && in->dl_tensor.dtype.bits < 8) {
    return NBK_FAIL(NBK_UNSUPPORTED, __func__, "in pads its sub-byte elements; views pack them");
  }
  nbk_view view;
  NBK_TRY(import_view(__func__, &view, &in->dl_tensor));
  imported *owner = malloc(sizeof *owner);
  if (!owner) return NBK_FAIL(NBK_OUT_OF_MEMORY, __func__, "the host is out of memory");
  *owner = (imported){{release_imported}, in};
  *out = (nbk_tensor){view, &owner->storage};
  return NBK_OK;
}

static void delete_exported(DLManagedTensorVersioned *managed) {
  exported *self = managed->manager_ctx;
  nbk_tensor_destroy(&self->tensor);
  free(self);
}

static DLDevice export_device(nbk_device device) {
  if (device.kind == NBK_DEVICE_CUDA) return (DLDevice){kDLCUDA, device.index};
  return (DLDevice){device.kind == NBK_DEVICE_PINNED ? kDLCUDAHost : kDLCPU, 0};
}

nbk_status nbk_dlpack_export(DLManagedTensorVersioned **out, nbk_tensor *in, uint32_t flags) {
  NBK_REQUIRE_POINTER(__func__, out);
  *out = NULL;
  NBK_REQUIRE_POINTER(__func__, in);
  NBK_TRY(check_flags(__func__, flags));
  NBK_TRY(nbk_check_view(__func__, "in", &in->view));
  const int code = code_of(in->view.dtype);
  if (code == NO_CODE) {
    return NBK_FAIL(NBK_UNSUPPORTED, __func__, "in is %s, for which DLPack has no type",
                    nbk_dtype_name(in->view.dtype));
  }
  const int32_t bits = nbk_dtype_bits(in->view.dtype);
  const bool empty = nbk_view_count(&in->view) == 0;
  if (!empty && in->view.offset * bits % 8 != 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, __func__, "in starts inside a byte, which DLPack cannot say");
  }
  exported *self = malloc(sizeof *self);
  if (!self) return NBK_FAIL(NBK_OUT_OF_MEMORY, __func__, "the host is out of memory");
  self->tensor = nbk_tensor_move(in);
  nbk_view *view = &self->tensor.view;
  self->managed = (DLManagedTensorVersioned){
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = self,
      .deleter = delete_exported,
      .flags = flags & NBK_DLPACK_READ_ONLY ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      // The offset goes into the pointer, because many consumers ignore byte_offset.
      .dl_tensor = {.data = empty ? NULL : (uint8_t *)view->data + view->offset * bits / 8,
                    .device = export_device(view->device),
                    .ndim = view->rank,
                    .dtype = {(uint8_t)code, (uint8_t)bits, 1},
                    .shape = view->shape,
                    .strides = view->strides}};
  *out = &self->managed;
  return NBK_OK;
}
