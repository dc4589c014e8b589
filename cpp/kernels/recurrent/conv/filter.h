// A validated nbk_conv, and its arithmetic. The op and the delta rule's fused convolution both use
// these steps on both back ends, which is why they agree to the bit.
#ifndef CPP_KERNELS_RECURRENT_CONV_FILTER_H
#define CPP_KERNELS_RECURRENT_CONV_FILTER_H

#include "cpp/kernels/common/math/activation.h"
#include "cpp/kernels/recurrent/batch.h"
#include "cpp/kernels/recurrent/matrices.h"

NBK_BEGIN_C

enum { NBK_CONV_TAPS = 4, NBK_CONV_HISTORY = NBK_CONV_TAPS - 1 };

typedef struct nbk_conv_filter {
  nbk_rows weight;      // [channels, width]
  nbk_rows bias;        // One row, or no data.
  nbk_matrices states;  // [slots, width - 1, channels]: the view's last two axes, swapped.
  int64_t slots;
  int32_t width;  // 0 for no convolution.
  nbk_activation activation;
} nbk_conv_filter;

// `name` is the struct's, and `dtype` that of the inputs.
nbk_status nbk_read_conv(nbk_operands *operands, const char *name, const nbk_conv *given,
                         int64_t channels, nbk_dtype dtype, nbk_conv_filter *filter);

// One channel's weights and latest inputs. The newest are last in both, so that every index is a
// constant for any width; a narrower filter ignores the first NBK_CONV_TAPS - width of each.
typedef struct nbk_conv_taps {
  float of[NBK_CONV_TAPS];
  float bias;
} nbk_conv_taps;

typedef struct nbk_conv_window {
  float of[NBK_CONV_HISTORY];
} nbk_conv_window;

NBK_INLINE nbk_conv_taps nbk_load_taps(const nbk_conv_filter *filter, int64_t channel) {
  nbk_conv_taps taps;
  for (int i = 0; i < NBK_CONV_TAPS; ++i) {
    const int column = i - (NBK_CONV_TAPS - filter->width);
    taps.of[i] = column < 0 ? 0.0F : nbk_float_in(&filter->weight, channel, column);
  }
  taps.bias = filter->bias.data ? nbk_float_in(&filter->bias, 0, channel) : 0.0F;
  return taps;
}

// `slot` is from nbk_start_slot.
NBK_INLINE nbk_conv_window nbk_load_window(const nbk_conv_filter *filter, int64_t slot,
                                           int64_t channel) {
  nbk_conv_window window;
  for (int i = 0; i < NBK_CONV_HISTORY; ++i) {
    const int row = i - (NBK_CONV_TAPS - filter->width);
    window.of[i] = nbk_absent_state(slot);
    if (slot < 0 || row < 0) continue;
    const nbk_rows state = nbk_matrix_at(&filter->states, slot);
    window.of[i] = nbk_float_in(&state, row, channel);
  }
  return window;
}

// Does nothing for a negative slot.
NBK_INLINE void nbk_store_window(const nbk_conv_filter *filter, int64_t slot, int64_t channel,
                                 const nbk_conv_window *window) {
  for (int i = 0; i < NBK_CONV_HISTORY; ++i) {
    const int row = i - (NBK_CONV_TAPS - filter->width);
    if (slot < 0 || row < 0) continue;
    const nbk_rows state = nbk_matrix_at(&filter->states, slot);
    nbk_set_float_in(&state, row, channel, window->of[i], NBK_OVERFLOW_NONFINITE);
  }
}

NBK_INLINE void nbk_slide_window(nbk_conv_window *window, float x) {
  for (int i = 0; i + 1 < NBK_CONV_HISTORY; ++i) window->of[i] = window->of[i + 1];
  window->of[NBK_CONV_HISTORY - 1] = x;
}

// On a GPU, nbk_activate would double the work of the delta rule's producers.
NBK_INLINE float nbk_conv_silu(float value) {
#ifdef __CUDA_ARCH__
  float part = value * -1.44269504F;
  asm("ex2.approx.ftz.f32 %0, %0; add.rn.f32 %0, %0, 0f3F800000; rcp.approx.ftz.f32 %0, %0;"
      : "+f"(part));
  return __fmul_rn(value, part);
#else
  return nbk_activate(NBK_ACTIVATION_SILU, value);
#endif
}

// The result for the next input, before it is rounded. Slides the window on.
NBK_INLINE float nbk_conv_step(int32_t width, nbk_activation activation, const nbk_conv_taps *taps,
                               nbk_conv_window *window, float x) {
  float sum = taps->bias;
  for (int i = 0; i < NBK_CONV_HISTORY; ++i) {
    if (i >= NBK_CONV_TAPS - width) sum = fmaf(taps->of[i], window->of[i], sum);
  }
  sum = fmaf(taps->of[NBK_CONV_HISTORY], x, sum);
  nbk_slide_window(window, x);
  return activation == NBK_ACTIVATION_SILU ? nbk_conv_silu(sum) : sum;
}

NBK_END_C

#endif  // CPP_KERNELS_RECURRENT_CONV_FILTER_H
