// The files of a model folder besides its weights and config.json: the tokenizer, the licence...
#ifndef TOOLS_CLI_SIDE_FILES_H
#define TOOLS_CLI_SIDE_FILES_H

#include "tools/cli/new_folder.h"

// Copies what links point to, and names on standard error the folders that it leaves out. Returns
// 0, or the exit status after printing what is wrong.
int copy_side_files(const new_folder *to, const char *from);

#endif  // TOOLS_CLI_SIDE_FILES_H
