#include "cpp/io/safetensors_format.h"

#include <inttypes.h>
#include <string.h>

#include "cpp/tensor/error.h"

typedef struct stored_type {
  const char *name;
  nbk_dtype dtype;
  int32_t other_bits;  // For the types that are not number formats of ours.
} stored_type;

// clang-format off
static const stored_type types[] = {
    {"F64", NBK_F64, 0}, {"F32", NBK_F32, 0}, {"F16", NBK_F16, 0}, {"BF16", NBK_BF16, 0},
    {"F8_E4M3", NBK_F8_E4M3, 0}, {"F8_E4M3FNUZ", NBK_F8_E4M3FNUZ, 0},
    {"F8_E5M2", NBK_F8_E5M2, 0}, {"F8_E5M2FNUZ", NBK_F8_E5M2FNUZ, 0},
    {"F8_E8M0", NBK_F8_E8M0, 0},
    {"F6_E2M3", NBK_F6_E2M3, 0}, {"F6_E3M2", NBK_F6_E3M2, 0}, {"F4", NBK_F4_E2M1, 0},
    {"I8", NBK_I8, 0}, {"I16", NBK_I16, 0}, {"I32", NBK_I32, 0}, {"I64", NBK_I64, 0},
    {"U8", NBK_U8, 0}, {"U16", NBK_U16, 0}, {"U32", NBK_U32, 0}, {"U64", NBK_U64, 0},
    {"BOOL", NBK_DTYPE_NONE, 8}, {"C64", NBK_DTYPE_NONE, 64},
    {NULL, NBK_DTYPE_NONE, 0},
};
// clang-format on

static const stored_type *find_type(const char *name) {
  const stored_type *type = types;
  while (type->name && strcmp(type->name, name) != 0) ++type;
  return type;
}

const char *nbk_safetensors_type(nbk_dtype dtype) {
  const stored_type *type = types;
  while (type->name && (type->dtype != dtype || dtype == NBK_DTYPE_NONE)) ++type;
  return type->name;
}

int32_t nbk_safetensors_bits(const char *type) {
  const stored_type *found = find_type(type);
  return nbk_dtype_bits(found->dtype) + found->other_bits;
}

nbk_status nbk_safetensors_measure(const char *path, nbk_status invalid,
                                   nbk_safetensors_entry *entry) {
  const stored_type *type = find_type(entry->type);
  if (!type->name) {
    return NBK_FAIL(NBK_UNSUPPORTED, path, "tensor \"%.200s\" has the unknown dtype \"%.40s\"",
                    entry->name, entry->type);
  }
  int64_t count = 1;
  for (int32_t axis = 0; axis < entry->rank; ++axis) {
    if (entry->shape[axis] < 0) {
      return NBK_FAIL(invalid, path, "tensor \"%.200s\" has the negative extent %" PRId64,
                      entry->name, entry->shape[axis]);
    }
    // Saturating lets a later zero still empty the tensor.
    if (__builtin_mul_overflow(count, entry->shape[axis], &count)) count = INT64_MAX;
  }
  if (count > NBK_MAX_ELEMENTS) {
    return NBK_FAIL(NBK_TOO_LARGE, path, "tensor \"%.200s\" has over 2^56 elements", entry->name);
  }
  const int64_t bits = count * nbk_safetensors_bits(type->name);
  if (bits % 8 != 0) {
    return NBK_FAIL(invalid, path,
                    "tensor \"%.200s\" has %" PRId64 " elements of %s, which are not whole bytes",
                    entry->name, count, type->name);
  }
  entry->type = type->name;
  entry->dtype = type->dtype;
  entry->count = count;
  entry->bytes = (uint64_t)bits / 8;
  return NBK_OK;
}
