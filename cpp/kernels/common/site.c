#include "cpp/kernels/common/site.h"

#include <inttypes.h>

nbk_status nbk_find_site(const char *op, const nbk_exec *exec, const nbk_operand *operands,
                         int count, nbk_site *site) {
  nbk_exec known;
  NBK_TRY(nbk_read_exec(op, exec, &known));
  const nbk_operand *on_gpu = NULL;
  const nbk_operand *on_cpu = NULL;
  for (const nbk_operand *operand = operands; operand < operands + count; ++operand) {
    NBK_TRY(nbk_check_view(op, operand->name, operand->view));
    const nbk_device device = operand->view->device;
    if (device.kind == NBK_DEVICE_CPU) on_cpu = operand;
    if (device.kind != NBK_DEVICE_CUDA) continue;
    if (on_gpu && on_gpu->view->device.index != device.index) {
      return NBK_FAIL(NBK_INVALID, op, "%s is on CUDA device %d and %s on device %d; use nbk_copy",
                      on_gpu->name, on_gpu->view->device.index, operand->name, device.index);
    }
    on_gpu = operand;
  }
  if (on_gpu && on_cpu) {
    return NBK_FAIL(NBK_INVALID, op, "%s is on a GPU and %s in unpinned host memory; use nbk_copy",
                    on_gpu->name, on_cpu->name);
  }
  if (!on_gpu) NBK_TRY(nbk_check_no_stream(op, known.stream));
  *site = (nbk_site){.queue = {op, known.stream, on_gpu ? on_gpu->view->device.index : 0},
                     .on_gpu = on_gpu != NULL,
                     .overlap = known.flags & NBK_EXEC_OVERLAP,
                     .workspace = known.workspace,
                     .workspace_bytes = known.workspace ? known.workspace_bytes : 0,
                     .device_status = known.device_status};
  return NBK_OK;
}

nbk_status nbk_find_faults(const nbk_site *site, nbk_faults *faults) {
  *faults = (nbk_faults){site->device_status, site->on_gpu && !site->device_status};
  return faults->poisons ? nbk_find_fault_word(site->queue, &faults->word) : NBK_OK;
}

nbk_status nbk_check_output(const char *op, const nbk_operand *operands, int count) {
  NBK_TRY(nbk_check_writable(op, operands[0].name, operands[0].view));
  for (int i = 1; i < count; ++i) {
    if (operands[i].view && nbk_views_meet(operands[0].view, operands[i].view))
      return NBK_FAIL(NBK_INVALID, op, "%s and %s overlap", operands[0].name, operands[i].name);
  }
  return NBK_OK;
}

nbk_status nbk_check_workspace(const nbk_site *site, uint64_t bytes, const nbk_operand *operands,
                               int count) {
  const char *op = site->queue.op;
  if (site->workspace_bytes < bytes) {
    return NBK_FAIL(NBK_INVALID, op,
                    "exec->workspace has %" PRIu64 " bytes, and this call needs %" PRIu64,
                    site->workspace_bytes, bytes);
  }
  const nbk_view used = {.data = site->workspace,
                         .dtype = NBK_U8,
                         .rank = 1,
                         .shape = {(int64_t)bytes},
                         .strides = {1}};
  for (int i = 0; i < count; ++i) {
    if (operands[i].view && nbk_views_meet(&used, operands[i].view)) {
      return NBK_FAIL(NBK_INVALID, op, "exec->workspace and %s overlap", operands[i].name);
    }
  }
  return NBK_OK;
}
