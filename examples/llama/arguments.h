// The command line.
#ifndef EXAMPLES_LLAMA_ARGUMENTS_H
#define EXAMPLES_LLAMA_ARGUMENTS_H

#include "examples/llama/engine.h"
#include "examples/llama/tokens.h"

typedef struct arguments {
  const char *model;
  const char *logits_path;
  const char *prompt_path;
  bool force;
  bool wants_help;
  int64_t ranks;
  token_list prompt;
  token_list stops;
  llama_options options;
  llama_request request;
} arguments;

extern const char usage[];

// Free the arguments after a failure too.
bool parse_arguments(arguments *out, int count, char **words);

// Reads --tokens-file, if it was given, and puts the prompt into the request and the options.
bool read_prompt(arguments *self);

void free_arguments(arguments *self);

#endif  // EXAMPLES_LLAMA_ARGUMENTS_H
