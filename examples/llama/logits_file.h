// The file of --logits, which replaces nothing unless the user says so.
#ifndef EXAMPLES_LLAMA_LOGITS_FILE_H
#define EXAMPLES_LLAMA_LOGITS_FILE_H

#include <stdio.h>

#include "examples/llama/error.h"

// Refuses a file of the model in `folder`, and without `force` any file that exists. A pipe or a
// device such as /dev/null holds nothing to lose.
bool check_logits_path(const char *path, const char *folder, bool force);

// Opens a path that has passed that check. NULL on failure, with errno set.
FILE *open_logits_file(const char *path, bool force);

#endif  // EXAMPLES_LLAMA_LOGITS_FILE_H
