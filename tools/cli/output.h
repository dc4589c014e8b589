// A file or folder that takes its path only once it is whole. Until then it is staged under a
// hidden name.
#ifndef TOOLS_CLI_OUTPUT_H
#define TOOLS_CLI_OUTPUT_H

#include <stdio.h>

#include "tools/cli/input.h"

typedef struct output {
  const input *input;
  file_path path;
  file_path staging;  // Where to write. Empty if there is none.
  bool is_folder;
  bool force;
  bool in_place;  // `staging` is the file itself, or lies inside the folder that it will fill.
} output;

// Both refuse a path that holds something, unless `force` is set. Close the output either way.
// The file is for nbk_safetensors_create to write, and `tensor` is a name in it, or NULL.
int output_open_file(output *self, const input *from, const char *path, bool force,
                     const char *tensor);
int output_open_folder(output *self, const input *from, const char *path, bool force);

// While a folder is open, a signal to end the program waits for output_close. Long work asks.
bool output_interrupted(void);

// Starts a file in the staging folder. Gives NULL after printing what is wrong.
FILE *output_start_file(const output *self, const char *name);

// Flushes the file to disk, and closes it.
int output_end_file(const output *self, const char *name, FILE *stream);

// As `checked`, but the message names the output in place of its staging path.
int output_checked(const output *self, nbk_status status);

// Refuses a folder that would keep an earlier model's config. Call it once the new ones are staged.
int output_check_old_configs(const output *self);

int output_commit(output *self);

// Removes what was staged and not committed.
void output_close(output *self);

#endif  // TOOLS_CLI_OUTPUT_H
