// The command lines of `nibkern convert` and `nibkern quantize`.
#ifndef TOOLS_CLI_OPTIONS_H
#define TOOLS_CLI_OPTIONS_H

#include <nibkern.h>

#include "tools/cli/scheme.h"

typedef struct convert_options {
  const char *in;
  const char *out;
  nbk_dtype to;
  nbk_overflow overflow;
  nbk_device device;
} convert_options;

enum { GROUP_SIZE_UNSET = -1, MOST_KEPT = 64 };

typedef struct quantize_options {
  const char *in;
  const char *out;
  const scheme *scheme;
  int64_t group_size;  // 0 is the whole row.
  bool zero_points;
  const char *keep[MOST_KEPT];
  int keep_count;
  nbk_device device;
} quantize_options;

// Both return 0, or the exit status after printing what is wrong.
int parse_convert_options(convert_options *options, int argc, char **argv);
int parse_quantize_options(quantize_options *options, int argc, char **argv);

#endif  // TOOLS_CLI_OPTIONS_H
