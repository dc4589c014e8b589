// The command line of `nibkern convert`.
#ifndef TOOLS_CLI_OPTIONS_H
#define TOOLS_CLI_OPTIONS_H

#include <nibkern.h>

typedef struct convert_options {
  const char *in;
  const char *out;
  nbk_dtype to;
  nbk_overflow overflow;
  nbk_device device;
} convert_options;

// Returns 0, or the exit status after printing what is wrong.
int parse_convert_options(convert_options *options, int argc, char **argv);

#endif  // TOOLS_CLI_OPTIONS_H
