// Carries out the steps of a conversion, and counts the values that each would destroy.
#ifndef TOOLS_CLI_TENSOR_WRITER_H
#define TOOLS_CLI_TENSOR_WRITER_H

#include "tools/cli/convert_plan.h"
#include "tools/cli/converter.h"
#include "tools/cli/dequantizer.h"
#include "tools/cli/loss.h"

// The caller sets the first three members, and zeroes the rest.
typedef struct tensor_writer {
  const input *from;
  const convert_step *steps;
  shards *out;
  bool only_counts;  // Nothing more is written, because the conversion will be refused.
  converter converter;
  dequantizer dequantizer;
  loss_limits limits;
  loss loss;  // Of the last step.
  int64_t output;
  nbk_tensor factors;
  nbk_tensor expert;
} tensor_writer;

// Close the writer whether or not this succeeds.
int tensor_writer_open(tensor_writer *self, const convert_options *options);

int tensor_writer_run(tensor_writer *self, int64_t step);

void tensor_writer_close(tensor_writer *self);

#endif  // TOOLS_CLI_TENSOR_WRITER_H
