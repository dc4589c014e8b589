// Decides where an op runs, from its nbk_exec and its views.
#ifndef CPP_KERNELS_COMMON_SITE_H
#define CPP_KERNELS_COMMON_SITE_H

#include "cpp/tensor/check.h"
#include "cpp/tensor/faults.h"

NBK_BEGIN_C

typedef struct nbk_operand {
  const char *name;
  const nbk_view *view;
} nbk_operand;

typedef struct nbk_site {
  nbk_queue queue;
  bool on_gpu;
  bool overlap;
  void *workspace;
  uint64_t workspace_bytes;
  uint32_t *device_status;
} nbk_site;

// Also checks `exec` and each view, so an op calls this first.
nbk_status nbk_find_site(const char *op, const nbk_exec *exec, const nbk_operand *operands,
                         int count, nbk_site *site);

// For an op that can meet a fault, once it has checked its arguments.
nbk_status nbk_find_faults(const nbk_site *site, nbk_faults *faults);

// That the first operand can be written, and overlaps none of the others.
nbk_status nbk_check_output(const char *op, const nbk_operand *operands, int count);

// That the workspace has `bytes`, apart from the operands. An operand may have no view.
nbk_status nbk_check_workspace(const nbk_site *site, uint64_t bytes, const nbk_operand *operands,
                               int count);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_SITE_H
