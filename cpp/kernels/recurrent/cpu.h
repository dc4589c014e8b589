// What the CPU back ends of the two ops share.
#ifndef CPP_KERNELS_RECURRENT_CPU_H
#define CPP_KERNELS_RECURRENT_CPU_H

#include "cpp/kernels/recurrent/conv/filter.h"

enum { NBK_MOST_STREAMED = 256 };

// Some channels of one request, convolved token by token.
typedef struct nbk_conv_stream {
  const nbk_conv_filter *filter;
  nbk_rows x;  // Its column 0 is the first channel.
  int32_t channels;
  nbk_conv_taps taps[NBK_MOST_STREAMED];
  nbk_conv_window windows[NBK_MOST_STREAMED];
} nbk_conv_stream;

void nbk_open_conv_stream(nbk_conv_stream *stream, const nbk_conv_filter *filter, nbk_rows x,
                          int64_t first_channel, int32_t channels, int64_t start_slot);

// The next token's results, rounded to `dtype`. Under a filter of width 0, its inputs.
void nbk_read_conv_stream(nbk_conv_stream *stream, int32_t token, nbk_dtype dtype, float *values);

// Writes a request's kept and final states, once no stream needs its start slot.
void nbk_keep_conv_states(const nbk_conv_filter *filter, const nbk_batch_plan *batch,
                          int32_t request, const nbk_rows *x, int64_t first_channel,
                          int64_t channels);

// Writes the rows of a span that is no request.
void nbk_fill_span(const nbk_batch_plan *batch, nbk_span span, const nbk_rows *out,
                   int64_t columns);

#endif  // CPP_KERNELS_RECURRENT_CPU_H
