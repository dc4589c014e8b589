// The command lines of `nibkern inspect`, `nibkern convert` and `nibkern quantize`.
#ifndef TOOLS_CLI_OPTIONS_H
#define TOOLS_CLI_OPTIONS_H

#include <nibkern.h>

#include "tools/cli/scheme.h"

typedef struct inspect_options {
  const char *path;
  bool as_stored;
} inspect_options;

// What both commands that write have.
typedef struct common_options {
  const char *in;
  const char *out;
  nbk_device device;
  uint64_t shard_bytes;
  bool force;
  bool lossy;
} common_options;

typedef struct convert_options {
  common_options common;
  nbk_dtype to;
  nbk_overflow overflow;
  bool as_stored;
  bool writes_folder;
} convert_options;

enum { GROUP_SIZE_UNSET = -1, MOST_KEPT = 64 };

typedef struct quantize_options {
  common_options common;
  const scheme *scheme;
  int64_t group_size;  // 0 is the whole row.
  bool symmetric;
  bool zero_points;  // This depends on the model too, so layers_plan sets it.
  bool unstack;
  const char *keep[MOST_KEPT];
  int keep_count;
} quantize_options;

int parse_inspect_options(inspect_options *options, int argc, char **argv);
int parse_convert_options(convert_options *options, int argc, char **argv);
int parse_quantize_options(quantize_options *options, int argc, char **argv);

#endif  // TOOLS_CLI_OPTIONS_H
