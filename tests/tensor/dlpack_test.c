#include <nibkern/tensor/dlpack.h>

#include "tests/support/harness.h"

static float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
static int64_t shape[] = {2, 3};
static int deletions;

static void count_deletion(DLManagedTensorVersioned *managed) { deletions += managed != NULL; }

static DLManagedTensorVersioned offered(void) {
  return (DLManagedTensorVersioned){
      .version = {1, 0},
      .deleter = count_deletion,
      .dl_tensor = {numbers, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 8}};
}

Test(dlpack, import_follows_byte_offset_and_null_strides) {
  DLManagedTensorVersioned managed = offered();
  nbk_tensor tensor;
  REQUIRE_OK(nbk_dlpack_import(&tensor, &managed, 0));
  for (int i = 0; i < 6; ++i) cr_expect_eq(test_get(&tensor.view, i), nbk_f32_bits((float)i + 2));
  cr_assert(tensor.view.data == &numbers[2] && deletions == 0);
  nbk_tensor_destroy(&tensor);
  cr_assert_eq(deletions, 1);
}

Test(dlpack, type_codes_are_the_specifications) {
  const struct {
    nbk_dtype dtype;
    uint8_t code;
  } types[] = {{NBK_I4, 0},           {NBK_U64, 1},      {NBK_F16, 2},          {NBK_F64, 2},
               {NBK_BF16, 4},         {NBK_F8_E4M3, 10}, {NBK_F8_E4M3FNUZ, 11}, {NBK_F8_E5M2, 12},
               {NBK_F8_E5M2FNUZ, 13}, {NBK_F8_E8M0, 14}, {NBK_F6_E2M3, 15},     {NBK_F6_E3M2, 16},
               {NBK_F4_E2M1, 17},     {NBK_F32, 2}};
  for (int i = 0; i < COUNT_OF(types); ++i) {
    nbk_tensor tensor;
    DLManagedTensorVersioned *managed;
    REQUIRE_OK(nbk_tensor_create(&tensor, types[i].dtype, nbk_cpu(), 2, shape, NULL));
    const nbk_view view = tensor.view;
    REQUIRE_OK(nbk_dlpack_export(&managed, &tensor, 0));
    cr_assert_null(tensor.storage);
    cr_expect_eq(managed->dl_tensor.dtype.code, types[i].code);
    REQUIRE_OK(nbk_dlpack_import(&tensor, managed, 0));
    cr_expect_arr_eq(&tensor.view, &view, sizeof view);
    nbk_tensor_destroy(&tensor);
  }
}

Test(dlpack, export_of_a_borrowed_slice) {
  nbk_tensor borrowed = {0};
  DLManagedTensorVersioned *managed;
  REQUIRE_OK(nbk_view_init(&borrowed.view, numbers, NBK_F32, nbk_cuda(2), 1, (int64_t[]){8}, NULL));
  REQUIRE_OK(nbk_view_slice(&borrowed.view, &borrowed.view, 0, 5, 2, -3));
  REQUIRE_OK(nbk_dlpack_export(&managed, &borrowed, NBK_DLPACK_READ_ONLY));
  const DLTensor *tensor = &managed->dl_tensor;
  cr_expect(tensor->data == &numbers[5] && tensor->byte_offset == 0 && tensor->strides[0] == -3);
  cr_expect(tensor->device.device_type == kDLCUDA && tensor->device.device_id == 2);
  cr_expect(managed->version.major == 1 && managed->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  managed->deleter(managed);
}

Test(dlpack, lanes_bools_and_device_kinds) {
  DLTensor given = offered().dl_tensor;
  nbk_view view;
  given.dtype = (DLDataType){kDLFloat4_e2m1fn, 4, 2};
  given.device = (DLDevice){kDLCUDAHost, 1};
  REQUIRE_OK(nbk_dlpack_view(&view, &given));
  cr_expect(view.dtype == NBK_F4_E2M1 && view.rank == 2 && view.shape[1] == 2 * given.shape[1] &&
            nbk_view_is_contiguous(&view));
  cr_expect_eq(view.device.kind, NBK_DEVICE_PINNED);
  DLTensor transposed = given;
  transposed.strides = (int64_t[]){1, given.shape[0]};
  EXPECT_REFUSAL(nbk_dlpack_view(&view, &transposed), NBK_UNSUPPORTED,
                 "last axis must be contiguous");
  given.dtype = (DLDataType){kDLBool, 8, 1};
  given.device = (DLDevice){kDLCUDA, 0};
  REQUIRE_OK(nbk_dlpack_view(&view, &given));
  cr_expect(view.dtype == NBK_U8 && view.device.kind == NBK_DEVICE_CUDA);
}

#define EXPECT_IMPORT_REFUSED(change, status, words)                            \
  do {                                                                          \
    DLManagedTensorVersioned in = offered();                                    \
    change;                                                                     \
    EXPECT_REFUSAL(nbk_dlpack_import(&(nbk_tensor){0}, &in, 0), status, words); \
  } while (0)

Test(dlpack, a_refused_import_stays_the_callers) {
  EXPECT_IMPORT_REFUSED(in.version.major = 2, NBK_UNSUPPORTED, "DLPack 2.0");
  EXPECT_IMPORT_REFUSED(in.flags = DLPACK_FLAG_BITMASK_READ_ONLY, NBK_INVALID, "read-only");
  EXPECT_IMPORT_REFUSED(in.dl_tensor.dtype.code = kDLComplex, NBK_UNSUPPORTED, "code 5");
  EXPECT_IMPORT_REFUSED((in.dl_tensor.dtype = (DLDataType){kDLFloat8_e4m3, 8, 1}), NBK_UNSUPPORTED,
                        "code 8");
  EXPECT_IMPORT_REFUSED(in.dl_tensor.device.device_type = kDLVulkan, NBK_UNSUPPORTED,
                        "device type 7");
  EXPECT_IMPORT_REFUSED(in.dl_tensor.ndim = 9, NBK_TOO_LARGE, "rank 9");
  EXPECT_IMPORT_REFUSED((in.dl_tensor.dtype = (DLDataType){kDLInt, 4, 1}, in.flags = 4),
                        NBK_UNSUPPORTED, "pads");
  cr_assert_eq(deletions, 0);
}

Test(dlpack, a_refused_export_stays_the_callers) {
  nbk_tensor tensor;
  DLManagedTensorVersioned *managed;
  REQUIRE_OK(nbk_tensor_create(&tensor, NBK_TF32, nbk_cpu(), 2, shape, NULL));
  EXPECT_REFUSAL(nbk_dlpack_export(&managed, &tensor, 0), NBK_UNSUPPORTED, "tf32");
  tensor.view.dtype = NBK_U4;
  tensor.view.offset = 1;
  EXPECT_REFUSAL(nbk_dlpack_export(&managed, &tensor, 0), NBK_UNSUPPORTED, "inside a byte");
  cr_assert(tensor.storage && !managed);
  nbk_tensor_destroy(&tensor);
}
