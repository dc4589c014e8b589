// Takes a framework's tensor through DLPack, converts it in the engine's own memory, and hands the
// result back. Nothing is copied on the way in or out.
#include <nibkern/tensor/dlpack.h>

#include "examples/check.h"

// The engine's allocator. This one only counts what is in use.
static void *allocate(void *in_use, nbk_device device, uint64_t bytes, void *stream) {
  (void)device, (void)stream;
  *(uint64_t *)in_use += bytes;
  return malloc(bytes);
}

static void release(void *in_use, nbk_device device, void *data, uint64_t bytes, void *stream) {
  (void)device, (void)stream;
  *(uint64_t *)in_use -= bytes;
  free(data);
}

static DLManagedTensorVersioned *to_float(DLManagedTensorVersioned *given,
                                          const nbk_allocator *allocator) {
  nbk_tensor in;
  check(nbk_dlpack_import(&in, given, NBK_DLPACK_READ_ONLY));
  nbk_tensor out;
  const nbk_tensor_options options = {.struct_size = sizeof options, .allocator = allocator};
  check(nbk_tensor_create(&out, NBK_F32, in.view.device, in.view.rank, in.view.shape, &options));
  check(nbk_cast(NULL, &out.view, &in.view, NULL));
  nbk_tensor_destroy(&in);
  DLManagedTensorVersioned *result;
  check(nbk_dlpack_export(&result, &out, 0));
  return result;
}

int main(void) {
  // As a framework's __dlpack__ would give it: bf16 1, 2, 3 and 4.
  uint16_t codes[] = {0x3F80, 0x4000, 0x4040, 0x4080};
  int64_t shape[] = {2, 2};
  int64_t transposed[] = {1, 2};
  DLManagedTensorVersioned given = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .flags = DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {codes, {kDLCPU, 0}, 2, {kDLBfloat, 16, 1}, shape, transposed, 0}};
  uint64_t in_use = 0;
  const nbk_allocator allocator = {.struct_size = sizeof allocator,
                                   .context = &in_use,
                                   .allocate = allocate,
                                   .release = release};

  DLManagedTensorVersioned *result = to_float(&given, &allocator);
  nbk_view view;
  check(nbk_dlpack_view(&view, &result->dl_tensor));
  const float *values = view.data;
  printf("[[%g, %g], [%g, %g]]\n", values[0], values[1], values[2], values[3]);
  const bool correct = values[0] == 1 && values[1] == 3 && values[2] == 2 && values[3] == 4;
  result->deleter(result);
  return correct && in_use == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
