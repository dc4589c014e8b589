#include "cpp/kernels/recurrent/cpu.h"

#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/recurrent/conv/plan.h"

static void convolve(const nbk_conv_plan *plan, int32_t request, nbk_span span, int64_t first) {
  const int32_t channels = (int32_t)nbk_min(plan->channels - first, NBK_MOST_STREAMED);
  nbk_rows x = plan->x;
  x.data = nbk_address_in(&x, 0, first);
  nbk_conv_stream stream;
  nbk_open_conv_stream(&stream, &plan->filter, x, first, channels,
                       nbk_start_slot(&plan->batch, request));
  for (int32_t token = span.first; token < span.first + span.count; ++token) {
    float values[NBK_MOST_STREAMED];
    nbk_read_conv_stream(&stream, token, NBK_F32, values);
    for (int32_t i = 0; i < channels; ++i)
      nbk_set_float_in(&plan->out, token, first + i, values[i], NBK_OVERFLOW_NONFINITE);
  }
  nbk_keep_conv_states(&plan->filter, &plan->batch, request, &x, first, channels);
}

void nbk_conv_cpu(const nbk_conv_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int32_t index = 0; index < plan->batch.spans; ++index) {
    const nbk_span span = nbk_find_span(&plan->batch, index);
    if (!span.is_request) nbk_fill_span(&plan->batch, span, &plan->out, plan->channels);
    if (!span.is_request || span.count == 0) continue;
    for (int64_t first = 0; first < plan->channels; first += NBK_MOST_STREAMED)
      convolve(plan, index, span, first);
  }
  fesetenv(&callers);
}
