// The files of a model's folder besides its weights and its config: the tokenizer, an adapter...
#ifndef TOOLS_CLI_SIDE_FILES_H
#define TOOLS_CLI_SIDE_FILES_H

#include "tools/cli/output.h"

// Copies them into a folder, with subfolders and with what links point to. A config that the folder
// has already stays, and so that the weights are not taken for quantized, only `as_stored` copies
// the files that describe a scheme. Then it refuses an earlier config that would stay in OUT.
int copy_side_files(const output *to, bool as_stored);

// Names, on standard error, what the output does not hold.
void report_left_out_files(const output *to, bool as_stored);

#endif  // TOOLS_CLI_SIDE_FILES_H
