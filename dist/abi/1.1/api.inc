// Written by .ci/abi --update.
#ifndef NIBKERN_COMM_COMM_H
#define NIBKERN_COMM_COMM_H
#ifndef NIBKERN_COMM_SHARD_H
#define NIBKERN_COMM_SHARD_H
#ifndef NIBKERN_COMM_SHARD_TYPES_H
#define NIBKERN_COMM_SHARD_TYPES_H
#ifndef NIBKERN_TYPES_CONFIG_H
#define NIBKERN_TYPES_CONFIG_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "nibkern needs a little-endian machine"
#endif
#if defined(__CUDACC__) || defined(__HIPCC__)
#define NBK_HOST_DEVICE __host__ __device__
#else
#define NBK_HOST_DEVICE
#endif
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define NBK_UNROLL _Pragma("unroll")
#else
#define NBK_UNROLL
#endif
#if defined(__SANITIZE_ADDRESS__) || !defined(__OPTIMIZE__) && !defined(__CUDACC__)
#define NBK_ALWAYS_INLINE_
#else
#define NBK_ALWAYS_INLINE_ __attribute__((always_inline))
#endif
#ifdef __cplusplus
#define NBK_INLINE NBK_HOST_DEVICE inline NBK_ALWAYS_INLINE_
#define NBK_CONSTEXPR NBK_INLINE constexpr
#define NBK_OVERLOAD_(function, suffix) function
#define NBK_ALIGNAS(bytes) alignas(bytes)
#define NBK_BEGIN_C extern "C" {
#define NBK_END_C }
#else
#define NBK_INLINE static inline NBK_ALWAYS_INLINE_
#define NBK_CONSTEXPR NBK_INLINE
#define NBK_OVERLOAD_(function, suffix) function##_##suffix##_
#define NBK_ALIGNAS(bytes) _Alignas(bytes)
#define NBK_BEGIN_C
#define NBK_END_C
#endif
#define NBK_API __attribute__((visibility("default")))
#endif
NBK_BEGIN_C
#define NBK_MAX_SECTIONS 8
typedef struct nbk_split {
  uint32_t struct_size;
  int32_t axis;
  int64_t alignment;
  int32_t section_count;
  uint32_t replicated;
  int64_t sections[NBK_MAX_SECTIONS];
  const int64_t *sizes;
} nbk_split;
typedef struct nbk_shard_range {
  int64_t start;
  int64_t count;
} nbk_shard_range;
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_QUANTIZED_H
#define NIBKERN_TENSOR_QUANTIZED_H
#ifndef NIBKERN_TENSOR_VIEW_H
#define NIBKERN_TENSOR_VIEW_H
#ifndef NIBKERN_TENSOR_DEVICE_H
#define NIBKERN_TENSOR_DEVICE_H
#ifndef NIBKERN_TENSOR_DEVICE_TYPES_H
#define NIBKERN_TENSOR_DEVICE_TYPES_H
NBK_BEGIN_C
typedef int32_t nbk_device_kind;
enum {
  NBK_DEVICE_CPU = 0,
  NBK_DEVICE_CUDA = 1,
  NBK_DEVICE_PINNED = 2,
};
typedef struct nbk_device {
  nbk_device_kind kind;
  int32_t index;
} nbk_device;
NBK_CONSTEXPR nbk_device nbk_cpu(void) {
  const nbk_device device = {NBK_DEVICE_CPU, 0};
  return device;
}
NBK_CONSTEXPR nbk_device nbk_cuda(int32_t index) {
  const nbk_device device = {NBK_DEVICE_CUDA, index};
  return device;
}
NBK_CONSTEXPR nbk_device nbk_pinned(void) {
  const nbk_device device = {NBK_DEVICE_PINNED, 0};
  return device;
}
typedef struct nbk_cuda_info {
  uint32_t struct_size;
  int32_t architecture;
  uint64_t memory_bytes;
  char name[256];
} nbk_cuda_info;
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_STATUS_H
#define NIBKERN_TENSOR_STATUS_H
NBK_BEGIN_C
typedef int32_t nbk_status;
enum {
  NBK_OK = 0,
  NBK_INVALID = 1,
  NBK_UNSUPPORTED = 2,
  NBK_TOO_LARGE = 3,
  NBK_OUT_OF_MEMORY = 4,
  NBK_UNAVAILABLE = 5,
  NBK_DEVICE_FAILURE = 6,
  NBK_IO_FAILURE = 7,
  NBK_BAD_FILE = 8,
  NBK_TIMEOUT = 9,
};
NBK_API const char *nbk_status_name(nbk_status status);
NBK_API const char *nbk_last_error(void);
NBK_API uint64_t nbk_escape(char *out, uint64_t capacity, const char *text, uint64_t bytes);
NBK_END_C
#endif
NBK_BEGIN_C
NBK_API nbk_status nbk_cuda_count(int32_t *count);
NBK_API nbk_status nbk_cuda_describe(nbk_cuda_info *info, int32_t index);
NBK_API nbk_status nbk_device_of(nbk_device *out, const void *data);
NBK_API nbk_status nbk_synchronize(nbk_device device, void *stream);
NBK_API nbk_status nbk_check_faults(nbk_device device);
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_VIEW_TYPES_H
#define NIBKERN_TENSOR_VIEW_TYPES_H
#ifndef NIBKERN_TYPES_FORMAT_H
#define NIBKERN_TYPES_FORMAT_H
typedef int32_t nbk_kind;
enum { NBK_KIND_NONE = 0, NBK_KIND_FLOAT = 1, NBK_KIND_SIGNED = 2, NBK_KIND_UNSIGNED = 3 };
typedef int32_t nbk_specials;
enum {
  NBK_SPECIALS_NONE = 0,
  NBK_SPECIALS_IEEE = 1,
  NBK_SPECIALS_FN = 2,
  NBK_SPECIALS_FNUZ = 3,
  NBK_SPECIALS_FNU = 4,
};
#define NBK_FORMATS(X)                                               \
  X(F64,          1, "f64",         FLOAT,    64, 11, 52, 1023, IEEE) \
  X(F32,          2, "f32",         FLOAT,    32,  8, 23,  127, IEEE) \
  X(TF32,         3, "tf32",        FLOAT,    32,  8, 10,  127, IEEE) \
  X(F16,          4, "f16",         FLOAT,    16,  5, 10,   15, IEEE) \
  X(BF16,         5, "bf16",        FLOAT,    16,  8,  7,  127, IEEE) \
  X(F8_E4M3,      6, "f8_e4m3",     FLOAT,     8,  4,  3,    7, FN)   \
  X(F8_E5M2,      7, "f8_e5m2",     FLOAT,     8,  5,  2,   15, IEEE) \
  X(F8_E4M3FNUZ,  8, "f8_e4m3fnuz", FLOAT,     8,  4,  3,    8, FNUZ) \
  X(F8_E5M2FNUZ,  9, "f8_e5m2fnuz", FLOAT,     8,  5,  2,   16, FNUZ) \
  X(F6_E2M3,     10, "f6_e2m3",     FLOAT,     6,  2,  3,    1, NONE) \
  X(F6_E3M2,     11, "f6_e3m2",     FLOAT,     6,  3,  2,    3, NONE) \
  X(F4_E2M1,     12, "f4_e2m1",     FLOAT,     4,  2,  1,    1, NONE) \
  X(F8_E8M0,     13, "f8_e8m0",     FLOAT,     8,  8,  0,  127, FNU)  \
  X(I2,          14, "i2",          SIGNED,    2,  0,  0,    0, NONE) \
  X(I4,          15, "i4",          SIGNED,    4,  0,  0,    0, NONE) \
  X(I8,          16, "i8",          SIGNED,    8,  0,  0,    0, NONE) \
  X(I16,         17, "i16",         SIGNED,   16,  0,  0,    0, NONE) \
  X(I32,         18, "i32",         SIGNED,   32,  0,  0,    0, NONE) \
  X(I64,         19, "i64",         SIGNED,   64,  0,  0,    0, NONE) \
  X(U1,          20, "u1",          UNSIGNED,  1,  0,  0,    0, NONE) \
  X(U2,          21, "u2",          UNSIGNED,  2,  0,  0,    0, NONE) \
  X(U4,          22, "u4",          UNSIGNED,  4,  0,  0,    0, NONE) \
  X(U8,          23, "u8",          UNSIGNED,  8,  0,  0,    0, NONE) \
  X(U16,         24, "u16",         UNSIGNED, 16,  0,  0,    0, NONE) \
  X(U32,         25, "u32",         UNSIGNED, 32,  0,  0,    0, NONE) \
  X(U64,         26, "u64",         UNSIGNED, 64,  0,  0,    0, NONE)
typedef int32_t nbk_dtype;
#define NBK_ENUMERATOR_(ID, id, ...) NBK_##ID = (id),
enum { NBK_DTYPE_NONE = 0, NBK_FORMATS(NBK_ENUMERATOR_) NBK_DTYPE_END };
#undef NBK_ENUMERATOR_
typedef struct nbk_format {
  nbk_dtype dtype;
  nbk_kind kind;
  int32_t bits;
  int32_t exponent_bits;
  int32_t mantissa_bits;
  int32_t bias;
  nbk_specials specials;
} nbk_format;
NBK_CONSTEXPR nbk_format nbk_format_of(nbk_dtype dtype) {
#define NBK_CASE_(ID, id, name, kind, bits, exponent, mantissa, bias, specials)        \
  case id: {                                                                           \
    const nbk_format format = {id,   NBK_KIND_##kind,        bits, exponent, mantissa, \
                               bias, NBK_SPECIALS_##specials};                         \
    return format;                                                                     \
  }
  switch (dtype) {
    NBK_FORMATS(NBK_CASE_)
    default: {
      const nbk_format none = {0, 0, 0, 0, 0, 0, 0};
      return none;
    }
  }
#undef NBK_CASE_
}
NBK_CONSTEXPR int32_t nbk_dtype_bits(nbk_dtype dtype) { return nbk_format_of(dtype).bits; }
NBK_CONSTEXPR const char *nbk_dtype_name(nbk_dtype dtype) {
#define NBK_CASE_(ID, id, name, ...) \
  case id: return name;
  switch (dtype) {
    NBK_FORMATS(NBK_CASE_)
    default: return "none";
  }
#undef NBK_CASE_
}
NBK_CONSTEXPR nbk_dtype nbk_dtype_from_name(const char *name) {
  for (nbk_dtype dtype = 1; name && dtype < NBK_DTYPE_END; ++dtype) {
    const char *known = nbk_dtype_name(dtype);
    int i = 0;
    while (known[i] != '\0' && known[i] == name[i]) ++i;
    if (known[i] == name[i]) return dtype;
  }
  return NBK_DTYPE_NONE;
}
NBK_CONSTEXPR nbk_dtype nbk_int_dtype(int32_t bits, bool is_signed) {
  const nbk_kind kind = is_signed ? NBK_KIND_SIGNED : NBK_KIND_UNSIGNED;
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    const nbk_format format = nbk_format_of(dtype);
    if (format.kind == kind && format.bits == bits) return dtype;
  }
  return NBK_DTYPE_NONE;
}
NBK_CONSTEXPR nbk_dtype nbk_float_dtype(int32_t exponent_bits, int32_t mantissa_bits) {
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    const nbk_format format = nbk_format_of(dtype);
    if (format.kind == NBK_KIND_FLOAT && format.specials != NBK_SPECIALS_FNUZ &&
        format.exponent_bits == exponent_bits && format.mantissa_bits == mantissa_bits) {
      return dtype;
    }
  }
  return NBK_DTYPE_NONE;
}
NBK_CONSTEXPR bool nbk_has_infinity(nbk_format format) {
  return format.specials == NBK_SPECIALS_IEEE;
}
NBK_CONSTEXPR bool nbk_has_nan(nbk_format format) { return format.specials != NBK_SPECIALS_NONE; }
NBK_CONSTEXPR bool nbk_is_narrow(nbk_format format) {
  return format.bits <= (format.kind == NBK_KIND_FLOAT ? 32 : 16);
}
NBK_CONSTEXPR uint64_t nbk_low_bits(int32_t bits) {
  return bits == 0 ? 0 : UINT64_MAX >> (64 - bits);
}
NBK_CONSTEXPR uint64_t nbk_int_max(nbk_format format) {
  return nbk_low_bits(format.kind == NBK_KIND_SIGNED ? format.bits - 1 : format.bits);
}
NBK_CONSTEXPR int64_t nbk_int_min(nbk_format format) {
  return format.kind == NBK_KIND_SIGNED ? -(int64_t)nbk_int_max(format) - 1 : 0;
}
NBK_CONSTEXPR uint64_t nbk_max_magnitude_(nbk_format format) {
  const uint64_t all = nbk_low_bits(format.exponent_bits + format.mantissa_bits);
  switch (format.specials) {
    case NBK_SPECIALS_IEEE: return all - nbk_low_bits(format.mantissa_bits) - 1;
    case NBK_SPECIALS_FN:
    case NBK_SPECIALS_FNU: return all - 1;
    default: return all;
  }
}
NBK_CONSTEXPR double nbk_times_power_of_two_(double value, int32_t exponent) {
  for (; exponent > 0; --exponent) value *= 2;
  for (; exponent < 0; ++exponent) value /= 2;
  return value;
}
typedef struct nbk_limits {
  double lowest;
  double max;
  double min_normal;
  double min_positive;
  double epsilon;
} nbk_limits;
NBK_CONSTEXPR nbk_limits nbk_limits_of(nbk_format format) {
  nbk_limits limits = {(double)nbk_int_min(format), (double)nbk_int_max(format), 1, 1, 1};
  if (format.kind != NBK_KIND_FLOAT) return limits;
  const int32_t mantissa = format.mantissa_bits;
  const bool only_powers = format.specials == NBK_SPECIALS_FNU;
  const uint64_t top = nbk_max_magnitude_(format);
  const uint64_t significand = (top & nbk_low_bits(mantissa)) + nbk_low_bits(mantissa) + 1;
  limits.max = nbk_times_power_of_two_((double)significand,
                                       (int32_t)(top >> mantissa) - format.bias - mantissa);
  limits.min_normal = nbk_times_power_of_two_(1, (only_powers ? 0 : 1) - format.bias);
  limits.min_positive = nbk_times_power_of_two_(limits.min_normal, -mantissa);
  limits.epsilon = nbk_times_power_of_two_(1, -mantissa);
  limits.lowest = only_powers ? limits.min_positive : -limits.max;
  return limits;
}
#endif
NBK_BEGIN_C
#define NBK_MAX_RANK 8
#define NBK_MAX_ELEMENTS (INT64_C(1) << 56)
typedef struct nbk_view {
  void *data;
  int64_t offset;
  nbk_dtype dtype;
  nbk_device device;
  int32_t rank;
  int64_t shape[NBK_MAX_RANK];
  int64_t strides[NBK_MAX_RANK];
} nbk_view;
NBK_INLINE bool nbk_view_is_present(const nbk_view *view) {
  return view->dtype != NBK_DTYPE_NONE || view->data;
}
NBK_INLINE nbk_view nbk_view_range(nbk_view view, int32_t axis, int64_t start, int64_t count) {
  view.offset += start * view.strides[axis];
  view.shape[axis] = count;
  return view;
}
NBK_INLINE int64_t nbk_view_count(const nbk_view *view) {
  uint64_t count = 1;
  for (int32_t axis = 0; axis < view->rank; ++axis) count *= (uint64_t)view->shape[axis];
  return (int64_t)count;
}
NBK_INLINE int64_t nbk_view_bytes(const nbk_view *view) {
  return (nbk_view_count(view) * nbk_dtype_bits(view->dtype) + 7) / 8;
}
NBK_INLINE bool nbk_view_is_contiguous(const nbk_view *view) {
  if (nbk_view_count(view) == 0) return true;
  int64_t expected = 1;
  for (int32_t axis = view->rank - 1; axis >= 0; --axis) {
    if (view->shape[axis] != 1 && view->strides[axis] != expected) return false;
    expected *= view->shape[axis];
  }
  return true;
}
NBK_END_C
#endif
NBK_BEGIN_C
NBK_API nbk_status nbk_view_init(nbk_view *out, const void *data, nbk_dtype dtype,
                                 nbk_device device, int32_t rank, const int64_t *shape,
                                 const int64_t *strides);
NBK_API nbk_status nbk_view_slice(nbk_view *out, const nbk_view *in, int32_t axis, int64_t start,
                                  int64_t count, int64_t step);
NBK_API nbk_status nbk_view_reshape(nbk_view *out, const nbk_view *in, int32_t rank,
                                    const int64_t *shape);
NBK_API nbk_status nbk_view_permute(nbk_view *out, const nbk_view *in, const int32_t *axes);
NBK_END_C
#endif
enum { NBK_QUANTIZED_DIVIDES = 1 };
typedef struct nbk_quantized {
  uint32_t struct_size;
  uint32_t flags;
  int64_t group[NBK_MAX_RANK];
  nbk_view codes;
  nbk_view scales;
  nbk_view zero_points;
  nbk_view offsets;
  nbk_view tensor_scale;
  nbk_view group_index;
  nbk_view table;
} nbk_quantized;
#define NBK_NF4_LEVELS    \
  {-1.0F,                 \
   -0.6961928009986877F,  \
   -0.5250730514526367F,  \
   -0.39491748809814453F, \
   -0.28444138169288635F, \
   -0.18477343022823334F, \
   -0.09105003625154495F, \
   0.0F,                  \
   0.07958029955625534F,  \
   0.16093020141124725F,  \
   0.24611230194568634F,  \
   0.33791524171829224F,  \
   0.44070982933044434F,  \
   0.5626170039176941F,   \
   0.7229568362236023F,   \
   1.0F}
#endif
NBK_BEGIN_C
NBK_API nbk_status nbk_shard_describe(nbk_quantized *out, nbk_shard_range *ranges,
                                      const nbk_quantized *in, const nbk_split *split, int32_t rank,
                                      int32_t ranks);
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_EXEC_H
#define NIBKERN_TENSOR_EXEC_H
enum {
  NBK_EXEC_OVERLAP = 1,
};
enum {
  NBK_FAULT_INDEX = 1,
  NBK_FAULT_CODE_TABLE = 2,
  NBK_FAULT_LOGITS = 4,
};
typedef struct nbk_exec {
  uint32_t struct_size;
  uint32_t flags;
  void *stream;
  void *workspace;
  uint64_t workspace_bytes;
  uint32_t *device_status;
} nbk_exec;
NBK_INLINE nbk_exec nbk_exec_on(void *stream) {
  nbk_exec exec;
  __builtin_memset(&exec, 0, sizeof exec);
  exec.struct_size = sizeof exec;
  exec.stream = stream;
  return exec;
}
#endif
NBK_BEGIN_C
struct ncclComm;
enum {
  NBK_COMM_UNCHECKED = 1,
  NBK_COMM_BLOCKING = 2,
};
typedef struct nbk_comm_options {
  uint32_t struct_size;
  uint32_t flags;
  int64_t timeout_ms;
  int64_t chunk_bytes;
} nbk_comm_options;
typedef struct nbk_comm_id {
  char bytes[128];
} nbk_comm_id;
NBK_API nbk_status nbk_comm_make_id(nbk_comm_id *out);
NBK_API nbk_status nbk_comm_create(struct ncclComm **out, const nbk_comm_id *id, nbk_device device,
                                   int32_t rank, int32_t ranks, const nbk_comm_options *options);
NBK_API nbk_status nbk_comm_destroy(struct ncclComm *comm, const nbk_comm_options *options);
NBK_API void nbk_comm_abort(struct ncclComm *comm);
NBK_API nbk_status nbk_comm_wait(struct ncclComm *comm, void *stream,
                                 const nbk_comm_options *options);
NBK_API nbk_status nbk_comm_settle(struct ncclComm *comm, const nbk_comm_options *options);
NBK_API nbk_status nbk_comm_workspace(uint64_t *bytes, int32_t ranks,
                                      const nbk_comm_options *options);
NBK_API nbk_status nbk_comm_scatter(const nbk_exec *exec, const nbk_quantized *out,
                                    const nbk_quantized *in, const nbk_split *split, int32_t root,
                                    struct ncclComm *comm, const nbk_comm_options *options);
NBK_API nbk_status nbk_comm_gather(const nbk_exec *exec, const nbk_quantized *out,
                                   const nbk_quantized *in, const nbk_split *split, int32_t root,
                                   struct ncclComm *comm, const nbk_comm_options *options);
NBK_API nbk_status nbk_comm_all_gather(const nbk_exec *exec, const nbk_quantized *out,
                                       const nbk_quantized *in, const nbk_split *split,
                                       struct ncclComm *comm, const nbk_comm_options *options);
NBK_API nbk_status nbk_comm_all_reduce(const nbk_exec *exec, const nbk_view *out,
                                       const nbk_view *in, const nbk_view *residual,
                                       struct ncclComm *comm, const nbk_comm_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_IO_MODEL_H
#define NIBKERN_IO_MODEL_H
#ifndef NIBKERN_IO_SAFETENSORS_H
#define NIBKERN_IO_SAFETENSORS_H
NBK_BEGIN_C
typedef struct nbk_safetensors_entry {
  const char *name;
  uint64_t name_bytes;
  const char *type;
  const int64_t *shape;
  int32_t rank;
  nbk_dtype dtype;
  int64_t count;
  uint64_t bytes;
  const void *data;
} nbk_safetensors_entry;
typedef struct nbk_safetensors_pair {
  const char *key;
  uint64_t key_bytes;
  const char *value;
  uint64_t value_bytes;
} nbk_safetensors_pair;
typedef struct nbk_safetensors_contents {
  const nbk_safetensors_entry *tensors;
  int64_t tensor_count;
  const nbk_safetensors_pair *metadata;
  int64_t metadata_count;
} nbk_safetensors_contents;
NBK_API const char *nbk_safetensors_type(nbk_dtype dtype);
typedef struct nbk_safetensors nbk_safetensors;
NBK_API nbk_status nbk_safetensors_open(nbk_safetensors **out, const char *path);
NBK_API void nbk_safetensors_close(nbk_safetensors *checkpoint);
NBK_API const nbk_safetensors_contents *nbk_safetensors_list(const nbk_safetensors *checkpoint);
NBK_API nbk_status nbk_safetensors_view(nbk_view *out, const nbk_safetensors *checkpoint,
                                        const char *name);
NBK_API void nbk_safetensors_evict(const nbk_safetensors *checkpoint, const void *data,
                                   uint64_t bytes);
typedef struct nbk_safetensors_writer nbk_safetensors_writer;
NBK_API nbk_status nbk_safetensors_create(nbk_safetensors_writer **out, const char *path,
                                          const nbk_safetensors_contents *contents);
NBK_API nbk_status nbk_safetensors_append(nbk_safetensors_writer *writer, int64_t index,
                                          const void *data, uint64_t bytes);
NBK_API nbk_status nbk_safetensors_commit(nbk_safetensors_writer *writer);
NBK_API void nbk_safetensors_discard(nbk_safetensors_writer *writer);
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_TENSOR_H
#define NIBKERN_TENSOR_TENSOR_H
#ifndef NIBKERN_TYPES_OWNER_H
#define NIBKERN_TYPES_OWNER_H
#ifdef __cplusplus
#include <utility>
namespace nbk {
template <class T, void (*kDestroy)(T *)>
class owner {
 public:
  owner() = default;
  explicit owner(T owned) noexcept : value_(owned) {}
  owner(owner &&other) noexcept : value_(other.release()) {}
  owner(const owner &) = delete;
  owner &operator=(const owner &) = delete;
  ~owner() { kDestroy(&value_); }
  owner &operator=(owner &&other) noexcept {
    const T taken = other.release();
    *put() = taken;
    return *this;
  }
  const T &operator*() const noexcept { return value_; }
  const T *operator->() const noexcept { return &value_; }
  T *get() noexcept { return &value_; }
  T *put() noexcept {
    kDestroy(&value_);
    value_ = T{};
    return &value_;
  }
  [[nodiscard]] T release() noexcept { return std::exchange(value_, T{}); }
 private:
  T value_{};
};
}
#endif
#endif
NBK_BEGIN_C
typedef struct nbk_storage nbk_storage;
typedef struct nbk_tensor {
  nbk_view view;
  nbk_storage *storage;
} nbk_tensor;
typedef struct nbk_allocator {
  uint32_t struct_size;
  uint32_t reserved;
  void *context;
  void *(*allocate)(void *context, nbk_device device, uint64_t bytes, void *stream);
  void (*release)(void *context, nbk_device device, void *data, uint64_t bytes, void *stream);
} nbk_allocator;
enum {
  NBK_TENSOR_STREAM_ORDERED = 1,
};
typedef struct nbk_tensor_options {
  uint32_t struct_size;
  uint32_t flags;
  void *stream;
  const nbk_allocator *allocator;
} nbk_tensor_options;
NBK_API nbk_status nbk_tensor_create(nbk_tensor *out, nbk_dtype dtype, nbk_device device,
                                     int32_t rank, const int64_t *shape,
                                     const nbk_tensor_options *options);
NBK_API void nbk_tensor_destroy(nbk_tensor *tensor);
NBK_INLINE nbk_tensor nbk_tensor_move(nbk_tensor *from) {
  const nbk_tensor moved = *from;
  __builtin_memset(from, 0, sizeof *from);
  return moved;
}
NBK_END_C
#ifdef __cplusplus
namespace nbk {
using tensor = owner<nbk_tensor, nbk_tensor_destroy>;
}
#endif
#endif
NBK_BEGIN_C
typedef struct nbk_model nbk_model;
NBK_API nbk_status nbk_model_open(nbk_model **out, const char *path);
enum {
  NBK_MODEL_AS_STORED = 1,
  NBK_MODEL_ACTIVATION_SCALES = 2,
};
typedef struct nbk_model_options {
  uint32_t struct_size;
  uint32_t flags;
} nbk_model_options;
NBK_API nbk_status nbk_model_open_with(nbk_model **out, const char *path,
                                       const nbk_model_options *options);
NBK_API void nbk_model_close(nbk_model *model);
NBK_API const nbk_safetensors_contents *nbk_model_list(const nbk_model *model);
NBK_API int64_t nbk_model_find(const nbk_model *model, const char *name);
NBK_API nbk_status nbk_model_load(nbk_quantized *out, nbk_tensor *backing, const nbk_model *model,
                                  int64_t index, int64_t first, int64_t count);
NBK_API void nbk_model_evict(const nbk_model *model, int64_t index);
NBK_API bool nbk_model_has_file(const nbk_model *model, const char *path);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_ATTENTION_APPEND_ATTENTION_APPEND_ATTENTION_H
#define NIBKERN_KERNELS_ATTENTION_APPEND_ATTENTION_APPEND_ATTENTION_H
#ifndef NIBKERN_KERNELS_ATTENTION_ATTENTION_H
#define NIBKERN_KERNELS_ATTENTION_ATTENTION_H
#ifndef NIBKERN_KERNELS_COMMON_CACHE_H
#define NIBKERN_KERNELS_COMMON_CACHE_H
enum {
  NBK_CACHE_HADAMARD = 1,
};
typedef struct nbk_cache {
  uint32_t struct_size;
  uint32_t flags;
  int64_t group;
  nbk_view data;
  nbk_view scales;
  nbk_view zero_points;
  nbk_view tail;
} nbk_cache;
typedef struct nbk_page_table {
  uint32_t struct_size;
  uint32_t flags;
  nbk_view pages;
  nbk_view lengths;
  nbk_view indptr;
} nbk_page_table;
#endif
NBK_BEGIN_C
enum {
  NBK_ATTENTION_LSE_BASE_2 = 1,
  NBK_ATTENTION_NOT_CAUSAL = 2,
  NBK_ATTENTION_CONSTANT_TABLE = 4,
  NBK_ATTENTION_CONSTANT_CACHE = 8,
};
typedef struct nbk_attention_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *query_starts;
  const nbk_view *sinks;
  const nbk_view *slopes;
  const nbk_view *lse;
  int64_t window;
  int64_t max_length;
  float scale;
  float soft_cap;
  const nbk_view *mask;
  const nbk_view *gate;
} nbk_attention_options;
NBK_API nbk_status nbk_attention_workspace(uint64_t *bytes, const nbk_view *q,
                                           const nbk_cache *k_cache, const nbk_cache *v_cache,
                                           const nbk_page_table *table,
                                           const nbk_attention_options *options);
NBK_API nbk_status nbk_attention(const nbk_exec *exec, const nbk_view *out, const nbk_view *q,
                                 const nbk_cache *k_cache, const nbk_cache *v_cache,
                                 const nbk_page_table *table, const nbk_attention_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_ATTENTION_KV_CACHE_APPEND_APPEND_H
#define NIBKERN_KERNELS_ATTENTION_KV_CACHE_APPEND_APPEND_H
NBK_BEGIN_C
enum {
  NBK_ROPE_INTERLEAVED = 1,
  NBK_ROPE_INTERLEAVED_SECTIONS = 2,
};
typedef struct nbk_rope {
  uint32_t struct_size;
  uint32_t flags;
  nbk_view positions;
  nbk_view cos;
  nbk_view sin;
  nbk_view q;
  nbk_view q_out;
  int64_t offset;
  int64_t sections[3];
} nbk_rope;
enum {
  NBK_APPEND_CONSTANT_INDICES = 1,
  NBK_APPEND_WEIGHT_PLUS_ONE = 2,
  NBK_APPEND_V_NORM = 4,
};
typedef struct nbk_cache_append_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_rope *rope;
  const nbk_view *q_norm;
  const nbk_view *k_norm;
  float epsilon;
  uint32_t reserved;
} nbk_cache_append_options;
NBK_API nbk_status nbk_cache_append(const nbk_exec *exec, const nbk_cache *k_cache,
                                    const nbk_cache *v_cache, const nbk_view *k, const nbk_view *v,
                                    const nbk_view *slots, const nbk_cache_append_options *options);
typedef struct nbk_rope_apply_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *norm;
  float epsilon;
  uint32_t reserved;
} nbk_rope_apply_options;
NBK_API nbk_status nbk_rope_apply(const nbk_exec *exec, const nbk_rope *rope,
                                  const nbk_rope_apply_options *options);
NBK_END_C
#endif
NBK_BEGIN_C
NBK_API nbk_status nbk_append_attention(const nbk_exec *exec, const nbk_view *out,
                                        const nbk_cache *k_cache, const nbk_cache *v_cache,
                                        const nbk_view *k, const nbk_view *v, const nbk_view *slots,
                                        const nbk_view *q, const nbk_page_table *table,
                                        const nbk_cache_append_options *append_options,
                                        const nbk_attention_options *attention_options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_COPY_PAGES_H
#define NIBKERN_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_COPY_PAGES_H
NBK_BEGIN_C
typedef struct nbk_cache_copy_pages_options {
  uint32_t struct_size;
  uint32_t flags;
} nbk_cache_copy_pages_options;
NBK_API nbk_status nbk_cache_copy_pages(const nbk_exec *exec, const nbk_cache *out,
                                        const nbk_cache *in, const nbk_view *out_pages,
                                        const nbk_view *in_pages,
                                        const nbk_cache_copy_pages_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_ATTENTION_KV_CACHE_GATHER_GATHER_H
#define NIBKERN_KERNELS_ATTENTION_KV_CACHE_GATHER_GATHER_H
NBK_BEGIN_C
typedef struct nbk_cache_gather_options {
  uint32_t struct_size;
  uint32_t flags;
} nbk_cache_gather_options;
NBK_API nbk_status nbk_cache_gather(const nbk_exec *exec, const nbk_view *out,
                                    const nbk_cache *cache, const nbk_page_table *table,
                                    const nbk_cache_gather_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_ATTENTION_MERGE_MERGE_H
#define NIBKERN_KERNELS_ATTENTION_MERGE_MERGE_H
NBK_BEGIN_C
typedef struct nbk_attention_merge_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *lse;
} nbk_attention_merge_options;
NBK_API nbk_status nbk_attention_merge(const nbk_exec *exec, const nbk_view *out,
                                       const nbk_view *parts, const nbk_view *part_lses,
                                       const nbk_attention_merge_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_COMMON_ACTIVATION_H
#define NIBKERN_KERNELS_COMMON_ACTIVATION_H
#include <stdint.h>
typedef int32_t nbk_activation;
enum {
  NBK_ACTIVATION_NONE = 0,
  NBK_ACTIVATION_SILU = 1,
  NBK_ACTIVATION_GELU = 2,
  NBK_ACTIVATION_GELU_TANH = 3,
  NBK_ACTIVATION_RELU2 = 4,
  NBK_ACTIVATION_SWIGLU_OAI = 5,
  NBK_ACTIVATION_SIGMOID = 6,
  NBK_ACTIVATION_SOFT_CAP = 7,
};
#endif
#ifndef NIBKERN_KERNELS_COMMON_STACK_H
#define NIBKERN_KERNELS_COMMON_STACK_H
#include <stdint.h>
typedef struct nbk_stack {
  int64_t experts;
  int64_t rows;
  int64_t columns;
  uint64_t opaque[253];
} nbk_stack;
typedef int32_t nbk_stack_part;
enum {
  NBK_STACK_WHOLE = 0,
  NBK_STACK_GATE = 1,
  NBK_STACK_UP = 2,
  NBK_STACK_JOINED = 3,
  NBK_STACK_INTERLEAVED = 4,
};
#endif
#ifndef NIBKERN_KERNELS_COMMON_WEIGHT_H
#define NIBKERN_KERNELS_COMMON_WEIGHT_H
NBK_BEGIN_C
typedef struct nbk_weight {
  int64_t rows;
  int64_t columns;
  uint64_t opaque[254];
} nbk_weight;
NBK_API nbk_status nbk_weight_init(nbk_weight *out, const nbk_view *in);
NBK_API nbk_status nbk_weight_init_quantized(nbk_weight *out, const nbk_quantized *in);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_CONVERT_CAST_CAST_H
#define NIBKERN_KERNELS_CONVERT_CAST_CAST_H
#ifndef NIBKERN_TYPES_SCALAR_H
#define NIBKERN_TYPES_SCALAR_H
#include <math.h>
typedef int32_t nbk_overflow;
enum {
  NBK_OVERFLOW_DEFAULT = 0,
  NBK_OVERFLOW_SATURATE = 1,
  NBK_OVERFLOW_NONFINITE = 2,
};
typedef int32_t nbk_rounding;
enum { NBK_ROUND_NEAREST_EVEN = 0, NBK_ROUND_TOWARD_ZERO = 1 };
#define NBK_BIT_CAST_(name, To, From)        \
  NBK_INLINE To name(From from) {            \
    To to;                                   \
    __builtin_memcpy(&to, &from, sizeof to); \
    return to;                               \
  }
NBK_BIT_CAST_(nbk_f32_bits, uint32_t, float)
NBK_BIT_CAST_(nbk_f32_from_bits, float, uint32_t)
NBK_BIT_CAST_(nbk_f64_bits, uint64_t, double)
NBK_BIT_CAST_(nbk_f64_from_bits, double, uint64_t)
#undef NBK_BIT_CAST_
#define NBK_F32_MAGNITUDE_ 0x7FFFFFFFU
#define NBK_F32_INFINITY_ 0x7F800000U
#define NBK_F32_NAN_ 0x7FC00000U
#define NBK_F64_MAGNITUDE_ UINT64_C(0x7FFFFFFFFFFFFFFF)
#define NBK_F64_INFINITY_ UINT64_C(0x7FF0000000000000)
NBK_CONSTEXPR bool nbk_saturates(nbk_format format, nbk_overflow overflow) {
  if (overflow != NBK_OVERFLOW_DEFAULT && nbk_has_nan(format)) {
    return overflow == NBK_OVERFLOW_SATURATE;
  }
  return !nbk_has_infinity(format) && format.specials != NBK_SPECIALS_FNU;
}
NBK_INLINE uint32_t nbk_decode_float_bits_(nbk_format format, uint32_t code) {
  const int32_t mantissa = format.mantissa_bits;
  const int32_t width = format.exponent_bits + mantissa;
  if (format.specials == NBK_SPECIALS_FNU) {
    return code == 0xFF ? NBK_F32_NAN_ : (code == 0 ? 0x00400000U : code << 23);
  }
  if (format.exponent_bits == 8) {
    return code << (32 - format.bits) & UINT32_MAX << (23 - mantissa);
  }
  const uint32_t sign = code >> width << 31;
  const uint32_t magnitude = code & ((1U << width) - 1);
  const uint32_t fields = magnitude << (23 - mantissa);
  const float step = nbk_f32_from_bits((uint32_t)(128 - format.bias - mantissa) << 23);
  const uint32_t subnormal = nbk_f32_bits((float)(int32_t)magnitude * step);
  const uint32_t normal = fields + ((uint32_t)(127 - format.bias) << 23);
  const uint32_t is_subnormal = 0U - (magnitude >> mantissa == 0);
  uint32_t result = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  if (magnitude > (uint32_t)nbk_max_magnitude_(format)) result = fields | NBK_F32_INFINITY_;
  if (format.specials == NBK_SPECIALS_FNUZ && code == 1U << width) result = NBK_F32_NAN_;
  return sign | result;
}
NBK_INLINE uint32_t nbk_encode_e8m0_(uint32_t bits, bool saturate) {
  if (bits == 0 || bits > NBK_F32_INFINITY_) return 0xFF;
  const uint32_t code = bits <= 0x00400000U ? 0 : (bits + 0x00400000U) >> 23;
  return saturate && code == 0xFF ? 0xFE : code;
}
NBK_INLINE uint32_t nbk_round_magnitude_(nbk_format format, uint32_t magnitude) {
  int32_t shift = 23 - format.mantissa_bits;
  uint32_t unrounded = magnitude;
  if (shift == 0) return magnitude;
  if (format.exponent_bits != 8) {
    const int32_t exponent = (int32_t)(magnitude >> 23) - 127 + format.bias;
    const int32_t deeper = shift + 1 - exponent;
    unrounded = exponent > 0 ? magnitude - ((uint32_t)(127 - format.bias) << 23)
                             : (magnitude & 0x007FFFFFU) | 0x00800000U;
    shift = exponent > 0 ? shift : (deeper < 25 ? deeper : 25);
  }
  return (unrounded + (1U << (shift - 1)) - 1 + (unrounded >> shift & 1)) >> shift;
}
NBK_INLINE uint32_t nbk_encode_float_bits_(nbk_format format, uint32_t bits, bool saturate) {
  if (format.specials == NBK_SPECIALS_FNU) return nbk_encode_e8m0_(bits, saturate);
  const int32_t width = format.exponent_bits + format.mantissa_bits;
  const uint32_t magnitude = bits & NBK_F32_MAGNITUDE_;
  const uint32_t max = (uint32_t)nbk_max_magnitude_(format);
  const uint32_t ceiling = saturate ? max : max + 1;
  uint32_t sign = bits >> 31 << width;
  uint32_t code = nbk_round_magnitude_(format, magnitude);
  code = code < ceiling ? code : ceiling;
  if (format.specials == NBK_SPECIALS_FNUZ && code == 0) sign = 0;
  code |= sign;
  if (magnitude > NBK_F32_INFINITY_) {
    const uint32_t quiet = nbk_has_infinity(format) ? 1U << (format.mantissa_bits - 1) : 0;
    code = nbk_has_nan(format) ? (max + 1) | quiet : 0;
  }
  return code << (format.bits - 1 - width);
}
NBK_INLINE float nbk_decode(nbk_format format, uint32_t code) {
  code &= (uint32_t)nbk_low_bits(format.bits);
  if (format.kind == NBK_KIND_FLOAT) return nbk_f32_from_bits(nbk_decode_float_bits_(format, code));
  const int32_t sign = (int32_t)-nbk_int_min(format);
  return (float)(((int32_t)code ^ sign) - sign);
}
NBK_INLINE uint32_t nbk_encode(nbk_format format, float value, nbk_overflow overflow,
                               nbk_rounding rounding) {
  const uint32_t bits = nbk_f32_bits(value);
  if (format.kind == NBK_KIND_FLOAT) {
    return nbk_encode_float_bits_(format, bits, nbk_saturates(format, overflow));
  }
  const float lowest = (float)(int32_t)nbk_int_min(format);
  const float max = (float)(int32_t)nbk_int_max(format);
  value = (bits & NBK_F32_MAGNITUDE_) > NBK_F32_INFINITY_ ? 0.0F : value;
  value = value < lowest ? lowest : value;
  value = value > max ? max : value;
  const int32_t whole = (int32_t)(rounding == NBK_ROUND_TOWARD_ZERO ? value : rintf(value));
  return (uint32_t)whole & (uint32_t)nbk_low_bits(format.bits);
}
NBK_INLINE uint64_t nbk_decode_wide(nbk_format format, uint64_t code) {
  if (format.kind == NBK_KIND_FLOAT) {
    return format.bits == 64 ? code : nbk_f64_bits((double)nbk_decode(format, (uint32_t)code));
  }
  const uint64_t sign = 0 - (uint64_t)nbk_int_min(format);
  return ((code & nbk_low_bits(format.bits)) ^ sign) - sign;
}
NBK_INLINE float nbk_round_to_odd_(double value) {
  const float nearest = (float)value;
  const uint64_t wanted = nbk_f64_bits(value) & NBK_F64_MAGNITUDE_;
  const uint64_t got = nbk_f64_bits((double)nearest) & NBK_F64_MAGNITUDE_;
  if (wanted == got || wanted > NBK_F64_INFINITY_) return nearest;
  return nbk_f32_from_bits((nbk_f32_bits(nearest) - (got > wanted)) | 1);
}
NBK_INLINE uint64_t nbk_encode_f64_(nbk_format format, double value, nbk_overflow overflow,
                                    nbk_rounding rounding) {
  const uint64_t bits = nbk_f64_bits(value);
  const uint64_t magnitude = bits & NBK_F64_MAGNITUDE_;
  if (format.kind == NBK_KIND_FLOAT) {
    if (format.bits == 64) {
      return bits - (magnitude == NBK_F64_INFINITY_ && nbk_saturates(format, overflow));
    }
    const float single = format.dtype == NBK_F32 ? (float)value : nbk_round_to_odd_(value);
    return nbk_encode_float_bits_(format, nbk_f32_bits(single), nbk_saturates(format, overflow));
  }
  if (magnitude > NBK_F64_INFINITY_) return 0;
  const double whole = rounding == NBK_ROUND_TOWARD_ZERO ? trunc(value) : rint(value);
  if (whole >= (double)nbk_int_max(format)) return nbk_int_max(format);
  if (whole >= 0) return (uint64_t)whole;
  const int64_t lowest = nbk_int_min(format);
  return (uint64_t)(whole > (double)lowest ? (int64_t)whole : lowest) & nbk_low_bits(format.bits);
}
NBK_INLINE uint64_t nbk_encode_wide(nbk_format format, nbk_kind kind, uint64_t wide,
                                    nbk_overflow overflow, nbk_rounding rounding) {
  double value = nbk_f64_from_bits(wide);
  if (kind != NBK_KIND_FLOAT) {
    const bool negative = kind == NBK_KIND_SIGNED && wide >> 63 != 0;
    uint64_t magnitude = negative ? 0 - wide : wide;
    if (format.kind != NBK_KIND_FLOAT) {
      const uint64_t limit = negative ? 0 - (uint64_t)nbk_int_min(format) : nbk_int_max(format);
      magnitude = magnitude < limit ? magnitude : limit;
      return (negative ? 0 - magnitude : magnitude) & nbk_low_bits(format.bits);
    }
    if (format.bits < 64 && magnitude >> 53 != 0) {
      magnitude = (magnitude | ((magnitude & 0x7FF) + 0x7FF)) & ~UINT64_C(0x7FF);
    }
    value = negative ? -(double)magnitude : (double)magnitude;
  }
  return nbk_encode_f64_(format, value, overflow, rounding);
}
NBK_INLINE uint64_t nbk_convert(nbk_format to, nbk_format from, uint64_t code,
                                nbk_overflow overflow, nbk_rounding rounding) {
  if (nbk_is_narrow(to) && nbk_is_narrow(from)) {
    return nbk_encode(to, nbk_decode(from, (uint32_t)code), overflow, rounding);
  }
  return nbk_encode_wide(to, from.kind, nbk_decode_wide(from, code), overflow, rounding);
}
#endif
NBK_BEGIN_C
typedef struct nbk_cast_options {
  uint32_t struct_size;
  nbk_overflow overflow;
  nbk_rounding rounding;
} nbk_cast_options;
NBK_API nbk_status nbk_cast(const nbk_exec *exec, const nbk_view *out, const nbk_view *in,
                            const nbk_cast_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_CONVERT_DEQUANTIZE_DEQUANTIZE_H
#define NIBKERN_KERNELS_CONVERT_DEQUANTIZE_DEQUANTIZE_H
NBK_BEGIN_C
typedef struct nbk_dequantize_options {
  uint32_t struct_size;
  nbk_overflow overflow;
} nbk_dequantize_options;
NBK_API nbk_status nbk_dequantize(const nbk_exec *exec, const nbk_view *out,
                                  const nbk_quantized *in, const nbk_dequantize_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_CONVERT_FILL_FILL_H
#define NIBKERN_KERNELS_CONVERT_FILL_FILL_H
NBK_BEGIN_C
typedef struct nbk_fill_options {
  uint32_t struct_size;
  uint32_t flags;
  uint64_t seed;
  uint64_t offset;
  const nbk_view *device_offset;
  int64_t first_index;
  const int64_t *index_strides;
} nbk_fill_options;
NBK_API nbk_status nbk_fill_constant(const nbk_exec *exec, const nbk_view *out, double value);
NBK_API nbk_status nbk_fill_bits(const nbk_exec *exec, const nbk_view *out,
                                 const nbk_fill_options *options);
NBK_API nbk_status nbk_fill_uniform(const nbk_exec *exec, const nbk_view *out, double low,
                                    double high, const nbk_fill_options *options);
NBK_API nbk_status nbk_fill_integers(const nbk_exec *exec, const nbk_view *out, int64_t low,
                                     int64_t max, const nbk_fill_options *options);
NBK_API nbk_status nbk_fill_normal(const nbk_exec *exec, const nbk_view *out, double mean,
                                   double deviation, const nbk_fill_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_CONVERT_QUANTIZE_QUANTIZE_H
#define NIBKERN_KERNELS_CONVERT_QUANTIZE_QUANTIZE_H
NBK_BEGIN_C
typedef int32_t nbk_scale_rule;
enum {
  NBK_SCALE_DEFAULT = 0,
  NBK_SCALE_SUPPLIED = 1,
  NBK_SCALE_ROUND_UP = 2,
  NBK_SCALE_FULL_RANGE = 3,
};
enum {
  NBK_QUANTIZE_SUPPLIED_TENSOR_SCALE = 1,
};
typedef struct nbk_quantize_options {
  uint32_t struct_size;
  uint32_t flags;
  nbk_scale_rule rule;
} nbk_quantize_options;
NBK_API nbk_status nbk_quantize(const nbk_exec *exec, const nbk_quantized *out, const nbk_view *in,
                                const nbk_quantize_options *options);
NBK_API nbk_status nbk_quantize_workspace(uint64_t *bytes, const nbk_quantized *out,
                                          const nbk_quantize_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_CONVERT_UNPACK_UNPACK_H
#define NIBKERN_KERNELS_CONVERT_UNPACK_UNPACK_H
NBK_BEGIN_C
NBK_API nbk_status nbk_weight_dequantize(const nbk_exec *exec, const nbk_view *out,
                                         const nbk_weight *in,
                                         const nbk_dequantize_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_LAYERS_EMBED_EMBED_H
#define NIBKERN_KERNELS_LAYERS_EMBED_EMBED_H
NBK_BEGIN_C
typedef struct nbk_embed_options {
  uint32_t struct_size;
  uint32_t flags;
  float scale;
} nbk_embed_options;
NBK_API nbk_status nbk_embed(const nbk_exec *exec, const nbk_view *out, const nbk_weight *table,
                             const nbk_view *ids, const nbk_embed_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_LAYERS_GATE_GATE_H
#define NIBKERN_KERNELS_LAYERS_GATE_GATE_H
NBK_BEGIN_C
typedef struct nbk_gate_options {
  uint32_t struct_size;
  uint32_t flags;
  float limit;
} nbk_gate_options;
NBK_API nbk_status nbk_gate(const nbk_exec *exec, const nbk_view *out, const nbk_view *gate,
                            const nbk_view *up, nbk_activation activation,
                            const nbk_gate_options *options);
NBK_API nbk_status nbk_gate_quantized(const nbk_exec *exec, const nbk_quantized *out,
                                      const nbk_view *gate, const nbk_view *up,
                                      nbk_activation activation, const nbk_gate_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_LAYERS_ORDERED_SUM_ORDERED_SUM_H
#define NIBKERN_KERNELS_LAYERS_ORDERED_SUM_ORDERED_SUM_H
NBK_BEGIN_C
typedef struct nbk_ordered_sum_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *residual;
} nbk_ordered_sum_options;
NBK_API nbk_status nbk_ordered_sum(const nbk_exec *exec, const nbk_view *out, const nbk_view *terms,
                                   const nbk_ordered_sum_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_LAYERS_RMS_NORM_RMS_NORM_H
#define NIBKERN_KERNELS_LAYERS_RMS_NORM_RMS_NORM_H
NBK_BEGIN_C
enum {
  NBK_NORM_WEIGHT_PLUS_ONE = 1,
  NBK_NORM_BEFORE_RESIDUAL = 2,
  NBK_NORM_SUBTRACT_MEAN = 4,
};
typedef struct nbk_rms_norm_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *residual;
  const nbk_view *sum;
  const nbk_view *bias;
  float scale;
  uint32_t reserved;
} nbk_rms_norm_options;
NBK_API nbk_status nbk_rms_norm(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                                const nbk_view *weight, float epsilon,
                                const nbk_rms_norm_options *options);
NBK_API nbk_status nbk_rms_norm_quantized(const nbk_exec *exec, const nbk_quantized *out,
                                          const nbk_view *x, const nbk_view *weight, float epsilon,
                                          const nbk_rms_norm_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_MATMUL_MATMUL_H
#define NIBKERN_KERNELS_MATMUL_MATMUL_H
NBK_BEGIN_C
enum {
  NBK_MATMUL_CONSTANT_WEIGHTS = 1,
};
typedef struct nbk_matmul_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *bias;
  const nbk_view *residual;
  const nbk_weight *up;
  const nbk_view *up_bias;
  const nbk_view *norm;
  float epsilon;
  nbk_activation activation;
  float limit;
  uint32_t reserved;
} nbk_matmul_options;
NBK_API nbk_status nbk_matmul_workspace(uint64_t *bytes, int64_t rows, const nbk_weight *weight,
                                        const nbk_matmul_options *options);
NBK_API nbk_status nbk_matmul(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                              const nbk_weight *weight, const nbk_matmul_options *options);
NBK_API nbk_status nbk_matmul_quantized(const nbk_exec *exec, const nbk_view *out,
                                        const nbk_quantized *x, const nbk_weight *weight,
                                        const nbk_matmul_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_MATMUL_PACK_PACK_H
#define NIBKERN_KERNELS_MATMUL_PACK_PACK_H
NBK_BEGIN_C
enum {
  NBK_PACK_MANY_ROWS = 1,
};
typedef struct nbk_weight_pack_options {
  uint32_t struct_size;
  uint32_t flags;
} nbk_weight_pack_options;
NBK_API nbk_status nbk_weight_packed_size(uint64_t *bytes, const nbk_quantized *in,
                                          nbk_device device,
                                          const nbk_weight_pack_options *options);
NBK_API nbk_status nbk_weight_pack(const nbk_exec *exec, nbk_weight *out, const nbk_view *buffer,
                                   const nbk_quantized *in, const nbk_weight_pack_options *options);
typedef struct nbk_weight_label {
  uint64_t opaque[64];
} nbk_weight_label;
NBK_API nbk_status nbk_weight_get_label(nbk_weight_label *out, const nbk_weight *weight,
                                        const nbk_view *buffer);
NBK_API nbk_status nbk_weight_packed_label(nbk_weight_label *out, const nbk_quantized *in,
                                           nbk_device device,
                                           const nbk_weight_pack_options *options);
NBK_API nbk_status nbk_weight_attach(nbk_weight *out, const nbk_view *buffer,
                                     const nbk_weight_label *label);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_MOE_MOE_H
#define NIBKERN_KERNELS_MOE_MOE_H
#ifndef NIBKERN_KERNELS_MOE_STACK_STACK_H
#define NIBKERN_KERNELS_MOE_STACK_STACK_H
NBK_BEGIN_C
typedef struct nbk_stack_options {
  uint32_t struct_size;
  uint32_t flags;
  nbk_stack_part part;
  uint32_t reserved;
} nbk_stack_options;
NBK_API nbk_status nbk_stack_size(uint64_t *bytes, int64_t experts, const nbk_quantized *like,
                                  nbk_device device, const nbk_stack_options *options);
NBK_API nbk_status nbk_stack_init(nbk_stack *out, const nbk_view *buffer, int64_t experts,
                                  const nbk_quantized *like, const nbk_stack_options *options);
NBK_API nbk_status nbk_stack_pack(const nbk_exec *exec, const nbk_stack *stack, int64_t first,
                                  const nbk_quantized *in, const nbk_stack_options *options);
typedef struct nbk_stack_label {
  uint64_t opaque[64];
} nbk_stack_label;
NBK_API nbk_status nbk_stack_get_label(nbk_stack_label *out, const nbk_stack *stack,
                                       const nbk_view *buffer);
NBK_API nbk_status nbk_stack_attach(nbk_stack *out, const nbk_view *buffer,
                                    const nbk_stack_label *label);
NBK_END_C
#endif
NBK_BEGIN_C
typedef struct nbk_moe_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *gate_bias;
  const nbk_view *up_bias;
  const nbk_view *down_bias;
  const nbk_view *residual;
  const nbk_view *norm;
  const nbk_view *shared_gate;
  float epsilon;
  float limit;
  nbk_activation activation;
  int32_t shared_experts;
  int32_t first_expert;
  int32_t all_experts;
} nbk_moe_options;
NBK_API nbk_status nbk_moe_workspace(uint64_t *bytes, int64_t tokens, int64_t choices,
                                     const nbk_stack *up, const nbk_stack *down,
                                     const nbk_moe_options *options);
NBK_API nbk_status nbk_moe(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                           const nbk_view *ids, const nbk_view *weights, const nbk_stack *up,
                           const nbk_stack *down, const nbk_moe_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_MOE_ROUTE_ROUTE_H
#define NIBKERN_KERNELS_MOE_ROUTE_ROUTE_H
NBK_BEGIN_C
enum {
  NBK_ROUTE_RENORMALIZE = 1,
  NBK_ROUTE_GROUP_BEST_TWO = 2,
  NBK_ROUTE_GIVEN_IDS = 4,
};
typedef int32_t nbk_route_score;
enum {
  NBK_ROUTE_SOFTMAX = 0,
  NBK_ROUTE_SIGMOID = 1,
  NBK_ROUTE_SQRT_SOFTPLUS = 2,
};
typedef struct nbk_route_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *selection_bias;
  const nbk_view *expert_scales;
  nbk_route_score score;
  float scale;
  int32_t groups;
  int32_t kept_groups;
} nbk_route_options;
NBK_API nbk_status nbk_route(const nbk_exec *exec, const nbk_view *ids, const nbk_view *weights,
                             const nbk_view *logits, const nbk_route_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_MOE_ROUTED_MOE_ROUTED_MOE_H
#define NIBKERN_KERNELS_MOE_ROUTED_MOE_ROUTED_MOE_H
NBK_BEGIN_C
NBK_API nbk_status nbk_routed_moe(const nbk_exec *exec, const nbk_view *out, const nbk_view *ids,
                                  const nbk_view *weights, const nbk_view *logits,
                                  const nbk_view *x, const nbk_stack *up, const nbk_stack *down,
                                  const nbk_route_options *route_options,
                                  const nbk_moe_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_OPS_H
#define NIBKERN_KERNELS_OPS_H
#ifndef NIBKERN_KERNELS_RECURRENT_CONV_CONV_H
#define NIBKERN_KERNELS_RECURRENT_CONV_CONV_H
#ifndef NIBKERN_KERNELS_RECURRENT_RECURRENT_H
#define NIBKERN_KERNELS_RECURRENT_RECURRENT_H
typedef struct nbk_state_batch {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *start_slots;
  const nbk_view *final_slots;
  const nbk_view *query_starts;
  const nbk_view *kept_slots;
} nbk_state_batch;
typedef struct nbk_conv {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *weight;
  const nbk_view *states;
  const nbk_view *bias;
  nbk_activation activation;
  uint32_t reserved;
} nbk_conv;
#endif
NBK_BEGIN_C
NBK_API nbk_status nbk_causal_conv(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                                   const nbk_conv *conv, const nbk_state_batch *batch);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_RECURRENT_DELTA_DELTA_H
#define NIBKERN_KERNELS_RECURRENT_DELTA_DELTA_H
NBK_BEGIN_C
enum {
  NBK_DELTA_CONSTANT_STATES = 1,
};
typedef struct nbk_delta_rule_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *a_log;
  const nbk_view *dt_bias;
  const nbk_conv *conv;
  const nbk_view *norm;
  const nbk_view *z;
  nbk_activation activation;
  float epsilon;
  float scale;
  uint32_t reserved;
} nbk_delta_rule_options;
NBK_API nbk_status nbk_delta_rule(const nbk_exec *exec, const nbk_view *out, const nbk_view *states,
                                  const nbk_view *q, const nbk_view *k, const nbk_view *v,
                                  const nbk_view *a, const nbk_view *b,
                                  const nbk_state_batch *batch,
                                  const nbk_delta_rule_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_SAMPLING_ADJUST_LOGITS_ADJUST_LOGITS_H
#define NIBKERN_KERNELS_SAMPLING_ADJUST_LOGITS_ADJUST_LOGITS_H
NBK_BEGIN_C
typedef struct nbk_adjust_logits_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *slots;
  const nbk_view *history;
  const nbk_view *lengths;
  const nbk_view *prompt_lengths;
  const nbk_view *repetition;
  const nbk_view *frequency;
  const nbk_view *presence;
  const nbk_view *bias_tokens;
  const nbk_view *bias;
  const nbk_view *mask;
} nbk_adjust_logits_options;
NBK_API nbk_status nbk_adjust_logits(const nbk_exec *exec, const nbk_view *out,
                                     const nbk_view *logits,
                                     const nbk_adjust_logits_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_SAMPLING_ARGMAX_ARGMAX_H
#define NIBKERN_KERNELS_SAMPLING_ARGMAX_ARGMAX_H
NBK_BEGIN_C
typedef struct nbk_argmax_options {
  uint32_t struct_size;
  uint32_t flags;
} nbk_argmax_options;
NBK_API nbk_status nbk_argmax_workspace(uint64_t *bytes, int64_t rows, int64_t vocabulary,
                                        const nbk_argmax_options *options);
NBK_API nbk_status nbk_argmax(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                              const nbk_argmax_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_SAMPLING_LOGPROBS_LOGPROBS_H
#define NIBKERN_KERNELS_SAMPLING_LOGPROBS_LOGPROBS_H
NBK_BEGIN_C
typedef struct nbk_logprobs_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *temperature;
  const nbk_view *top_tokens;
  const nbk_view *top_logprobs;
} nbk_logprobs_options;
NBK_API nbk_status nbk_logprobs(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                                const nbk_view *tokens, const nbk_logprobs_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_SAMPLING_SAMPLE_SAMPLE_H
#define NIBKERN_KERNELS_SAMPLING_SAMPLE_SAMPLE_H
NBK_BEGIN_C
typedef struct nbk_sample_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *temperature;
  const nbk_view *top_k;
  const nbk_view *top_p;
  const nbk_view *min_p;
} nbk_sample_options;
NBK_API nbk_status nbk_sample(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                              const nbk_view *seeds, const nbk_view *positions,
                              const nbk_sample_options *options);
NBK_END_C
#endif
#ifndef NIBKERN_KERNELS_SAMPLING_VERIFY_DRAFTS_VERIFY_DRAFTS_H
#define NIBKERN_KERNELS_SAMPLING_VERIFY_DRAFTS_VERIFY_DRAFTS_H
NBK_BEGIN_C
typedef struct nbk_verify_drafts_options {
  uint32_t struct_size;
  uint32_t flags;
  const nbk_view *temperature;
  const nbk_view *top_k;
  const nbk_view *top_p;
  const nbk_view *min_p;
  const nbk_view *draft_probs;
  const nbk_view *draft_logits;
} nbk_verify_drafts_options;
NBK_API nbk_status nbk_verify_drafts(const nbk_exec *exec, const nbk_view *out,
                                     const nbk_view *counts, const nbk_view *logits,
                                     const nbk_view *drafts, const nbk_view *query_starts,
                                     const nbk_view *seeds, const nbk_view *positions,
                                     const nbk_verify_drafts_options *options);
NBK_END_C
#endif
#endif
#ifndef NIBKERN_KERNELS_WARM_UP_H
#define NIBKERN_KERNELS_WARM_UP_H
NBK_BEGIN_C
NBK_API nbk_status nbk_warm_up(nbk_device device);
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_COPY_H
#define NIBKERN_TENSOR_COPY_H
NBK_BEGIN_C
NBK_API nbk_status nbk_copy(const nbk_exec *exec, const nbk_view *out, const nbk_view *in);
NBK_API nbk_status nbk_copy_first(const nbk_exec *exec, const nbk_view *out, const nbk_view *in,
                                  int64_t count);
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_DLPACK_H
#define NIBKERN_TENSOR_DLPACK_H
#include <dlpack/dlpack.h>
NBK_BEGIN_C
enum {
  NBK_DLPACK_READ_ONLY = 1,
};
NBK_API nbk_status nbk_dlpack_view(nbk_view *out, const DLTensor *in);
NBK_API nbk_status nbk_dlpack_import(nbk_tensor *out, DLManagedTensorVersioned *in, uint32_t flags);
NBK_API nbk_status nbk_dlpack_export(DLManagedTensorVersioned **out, nbk_tensor *in,
                                     uint32_t flags);
NBK_END_C
#endif
#ifndef NIBKERN_TENSOR_PARTS_H
#define NIBKERN_TENSOR_PARTS_H
enum { NBK_QUANTIZED_PARTS = 7 };
NBK_INLINE nbk_view *nbk_quantized_part(const nbk_quantized *quantized, int32_t index) {
  const nbk_view *const parts[NBK_QUANTIZED_PARTS] = {
      &quantized->codes,   &quantized->scales,       &quantized->zero_points,
      &quantized->offsets, &quantized->tensor_scale, &quantized->group_index,
      &quantized->table};
  return (nbk_view *)parts[index];
}
#endif
#ifndef NIBKERN_TENSOR_VERSION_H
#define NIBKERN_TENSOR_VERSION_H
#define NBK_VERSION_MAJOR 1
#define NBK_VERSION_MINOR 1
#define NBK_VERSION_PATCH 0
#define NBK_VERSION (NBK_VERSION_MAJOR * 10000 + NBK_VERSION_MINOR * 100 + NBK_VERSION_PATCH)
NBK_BEGIN_C
NBK_API int32_t nbk_version(void);
NBK_API const char *nbk_cuda_architectures(void);
NBK_END_C
#endif
