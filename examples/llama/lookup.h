// Guesses how a text goes on from how it went on before.
#ifndef EXAMPLES_LLAMA_LOOKUP_H
#define EXAMPLES_LLAMA_LOOKUP_H

#include <stdbool.h>
#include <stdint.h>

// Finds where the last 2 to 4 of the tokens stood before, by the longest and then the latest match,
// and appends the `count` tokens that followed there. False if there is no such place.
bool llama_look_up(int32_t *tokens, int64_t length, int64_t count);

#endif  // EXAMPLES_LLAMA_LOOKUP_H
