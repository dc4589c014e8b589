#include "tests/support/placement.h"

const char *placement_name(placement where) {
  static const char *const names[PLACEMENTS] = {"dense",   "padded",   "shifted",   "odd bytes",
                                                "strided", "reversed", "transposed"};
  return names[where];
}

test_layout place_matrix(placement where, int64_t rows, int64_t columns) {
  const int64_t padded = nbk_round_up(columns + 1, 32);
  const int64_t strides[PLACEMENTS][2] = {{columns, 1}, {padded, 1},          {padded, 1},
                                          {columns, 1}, {2 * columns + 3, 2}, {-columns - 1, -1},
                                          {1, rows + 1}};
  return (test_layout){2,
                       {rows, columns},
                       {strides[where][0], strides[where][1]},
                       where == SHIFTED ? 1 + (rows + columns) % 7 : 0,
                       where == ODD_BYTES};
}

test_layout place_vector(placement where, int64_t count) {
  const test_layout row = place_matrix(where, 1, count);
  return (test_layout){1, {count}, {row.strides[1]}, row.offset, row.byte_shift};
}

void surround(test_tensor *tensor, uint64_t seed) {
  const bool is_fnuz =
      tensor->view.dtype == NBK_F8_E4M3FNUZ || tensor->view.dtype == NBK_F8_E5M2FNUZ;
  const int nan = is_fnuz ? 0x80 : 0xFF;
  const nbk_view *bytes = &tensor->expected_buffer.view;
  memset(bytes->data, seed % 2 ? 0x71 : nan, (size_t)bytes->shape[0]);
}

test_tensor create_scratch(placement where, uint64_t bytes) {
  const int64_t offset = where == DENSE ? 0 : 2 * (int64_t)where - 1;
  test_tensor tensor =
      test_tensor_create(NBK_U8, (test_layout){1, {(int64_t)bytes}, {1}, offset, 0});
  surround(&tensor, 0);
  test_tensor_upload(&tensor);
  return tensor;
}

nbk_exec exec_with_workspace(const nbk_exec *given, const test_tensor *scratch) {
  nbk_exec exec = given ? *given : nbk_exec_on(NULL);
  const nbk_view *workspace = &scratch->view;
  if (workspace->data) exec.workspace = (uint8_t *)workspace->data + workspace->offset;
  exec.workspace_bytes = (uint64_t)workspace->shape[0];
  return exec;
}
