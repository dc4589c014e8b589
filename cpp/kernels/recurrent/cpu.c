#include "cpp/kernels/recurrent/cpu.h"

void nbk_open_conv_stream(nbk_conv_stream *stream, const nbk_conv_filter *filter, nbk_rows x,
                          int64_t first_channel, int32_t channels, int64_t start_slot) {
  stream->filter = filter;
  stream->x = x;
  stream->channels = channels;
  for (int32_t i = 0; filter->width > 0 && i < channels; ++i) {
    stream->taps[i] = nbk_load_taps(filter, first_channel + i);
    stream->windows[i] = nbk_load_window(filter, start_slot, first_channel + i);
  }
}

void nbk_read_conv_stream(nbk_conv_stream *stream, int32_t token, nbk_dtype dtype, float *values) {
  const nbk_conv_filter *filter = stream->filter;
  for (int32_t i = 0; i < stream->channels; ++i) {
    values[i] = nbk_float_in(&stream->x, token, i);
    if (filter->width == 0) continue;
    values[i] =
        nbk_rounded_to(dtype, nbk_conv_step(filter->width, filter->activation, &stream->taps[i],
                                            &stream->windows[i], values[i]));
  }
}

void nbk_keep_conv_states(const nbk_conv_filter *filter, const nbk_batch_plan *batch,
                          int32_t request, const nbk_rows *x, int64_t first_channel,
                          int64_t channels) {
  const nbk_span span = nbk_find_span(batch, request);
  const int32_t end = span.first + span.count;
  const int64_t start_slot = nbk_start_slot(batch, request);
  const int64_t final_slot = nbk_final_slot(batch, request);
  // Only the last tokens reach the final state.
  const int32_t first = batch->kept_slots.part.data
                            ? span.first
                            : (int32_t)nbk_max(span.first, end - NBK_CONV_HISTORY);
  for (int64_t i = 0; i < channels; ++i) {
    nbk_conv_window window = nbk_load_window(filter, start_slot, first_channel + i);
    for (int32_t token = first; token < end; ++token) {
      nbk_slide_window(&window, nbk_float_in(x, token, i));
      nbk_store_window(filter, nbk_kept_slot(batch, token), first_channel + i, &window);
    }
    nbk_store_window(filter, final_slot, first_channel + i, &window);
  }
}

void nbk_fill_span(const nbk_batch_plan *batch, nbk_span span, const nbk_rows *out,
                   int64_t columns) {
  for (int32_t token = span.first; token < span.first + span.count; ++token) {
    if (!nbk_fills(batch, span, token)) continue;
    for (int64_t i = 0; i < columns; ++i)
      nbk_set_float_in(out, token, i, nbk_filler(batch, span), NBK_OVERFLOW_NONFINITE);
  }
}
