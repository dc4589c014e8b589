// The values in config.json. A key that is absent or null takes the fallback.
#ifndef EXAMPLES_LLAMA_KEYS_H
#define EXAMPLES_LLAMA_KEYS_H

#include "cpp/io/config.h"
#include "examples/llama/error.h"

// Keeps every product of two sizes far inside 64 bits.
enum { LLAMA_LARGEST_SIZE = 1 << 24 };

// Both must be positive and finite, so a fallback of 0 means that the key is required.
bool llama_read_size(int64_t *out, const json_t *object, const char *key, int64_t fallback);
bool llama_read_number(double *out, const json_t *object, const char *key, double fallback);

bool llama_read_flag(bool *out, const json_t *object, const char *key, bool fallback);

// As llama_read_size, but 0 is allowed.
bool llama_read_count(int64_t *out, const json_t *object, const char *key, int64_t fallback);

// Whether Python takes the value for true. NULL is allowed.
bool llama_is_set(const json_t *value);

// Fails, naming the key and its value.
bool llama_refuse_key(const json_t *object, const char *key);

#endif  // EXAMPLES_LLAMA_KEYS_H
