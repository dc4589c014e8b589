// Dequantizes host views to f32 on the CPU or a GPU, in buffers that grow to the largest so far.
#ifndef TOOLS_CLI_DEQUANTIZER_H
#define TOOLS_CLI_DEQUANTIZER_H

#include <nibkern.h>

// Starts zeroed, but for its device.
typedef struct dequantizer {
  nbk_device device;
  nbk_tensor floats;
  nbk_tensor gpu_floats;
  nbk_tensor uploads;
} dequantizer;

// `floats` is one-dimensional, and views the dequantizer's own buffer on the host. `in` has no
// negative strides or offsets, and may be a plain tensor: codes with no scales.
nbk_status dequantizer_run(dequantizer *self, nbk_view *floats, const nbk_quantized *in);

void dequantizer_close(dequantizer *self);

// Views the first `count` floats of a buffer, which starts zeroed and is replaced if it is smaller.
nbk_status reserve_floats(nbk_view *floats, nbk_tensor *buffer, nbk_device device, int64_t count);

#endif  // TOOLS_CLI_DEQUANTIZER_H
