// Dequantizes host views to f32 on the CPU or a GPU, in buffers that grow to the largest so far.
#ifndef TOOLS_CLI_DEQUANTIZER_H
#define TOOLS_CLI_DEQUANTIZER_H

#include <nibkern.h>

// Starts zeroed, but for its device.
typedef struct dequantizer {
  nbk_device device;
  nbk_tensor floats;
  nbk_tensor uploads;
} dequantizer;

// `floats` is one-dimensional, and views the dequantizer's own buffer on its device. On a GPU the
// work is queued on the default stream. `in` has no negative strides or offsets.
nbk_status dequantizer_run(dequantizer *self, nbk_view *floats, const nbk_quantized *in);

void dequantizer_close(dequantizer *self);

#endif  // TOOLS_CLI_DEQUANTIZER_H
