// Lists of token ids as text: apart by commas or white space, and perhaps in a JSON list.
#ifndef EXAMPLES_LLAMA_TOKENS_H
#define EXAMPLES_LLAMA_TOKENS_H

#include "examples/llama/error.h"

// A zeroed list is empty. Its owner frees `ids`.
typedef struct token_list {
  int32_t *ids;
  int64_t count;
  int64_t capacity;
} token_list;

// Both add one id or more to the list, up to 2^24 in all. A path of "-" is standard input.
bool parse_tokens(token_list *list, const char *text);
bool read_tokens(token_list *list, const char *path);

#endif  // EXAMPLES_LLAMA_TOKENS_H
