// Reads and writes a model's JSON configs, as Python's json module does. The library, the tool and
// the example engine share it. It is not installed, and is no part of the ABI.
//
// Jansson has no value for NaN, Infinity or an integer beyond 64 bits. Each is held as a string
// that is not UTF-8, so that it equals no other. Jansson cannot print those, so use the functions
// here in place of json_number_value and json_dump*.
#ifndef CPP_IO_CONFIG_H
#define CPP_IO_CONFIG_H

#include <jansson.h>
#include <nibkern/tensor/status.h>
#include <stdbool.h>
#include <stdio.h>

// Reads a UTF-8 file of up to 128 MiB that holds one object. A repeated key keeps its first place
// and takes its last value. The caller releases *root, which is NULL after a failure;
// nbk_last_error() then names the file, the line and the cause.
nbk_status nbk_config_read(json_t **root, const char *path);

// The same, but a path that does not exist gives NBK_OK and NULL.
nbk_status nbk_config_read_optional(json_t **root, const char *path);

// Prints ASCII JSON, indented by two spaces, that Python reads as the same values in the same
// order. False if the stream or the memory failed.
bool nbk_config_write(FILE *stream, const json_t *root);

// A member of an object, or NULL if it is absent or null. `object` may be NULL or no object.
json_t *nbk_config_get(const json_t *object, const char *key);

// Whether the value is this string.
bool nbk_config_is(const json_t *value, const char *text);

// False, with *out unchanged, if the value is no number. NaN and the infinities are numbers, also
// in transformers' spelling {"__float__": "Infinity"}.
bool nbk_config_number(double *out, const json_t *value);

// A value as one line of ASCII JSON, for messages. A long one ends in "...".
typedef struct nbk_config_text {
  char text[96];
} nbk_config_text;
nbk_config_text nbk_config_quote(const json_t *value);

#endif  // CPP_IO_CONFIG_H
