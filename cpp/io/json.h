// Reads a large JSON object one member at a time, with Jansson parsing each key and value. Parsed
// whole, a header of the largest legal size would take over a gigabyte.
#ifndef CPP_IO_JSON_H
#define CPP_IO_JSON_H

#include <jansson.h>

#include "cpp/io/mapping.h"

typedef struct nbk_json {
  const char *path;
  const char *what;  // "header", "index" or "config", for messages.
  const char *text;
  size_t bytes;
  size_t at;
  bool is_python;  // NaN, Infinity and -Infinity are numbers.
} nbk_json;

// Must read the member's value.
typedef nbk_status (*nbk_json_member)(void *context, nbk_json *json, const json_t *key);

// Starts on a file that Python or a text editor saved, of up to `limit` bytes.
nbk_status nbk_json_start(nbk_json *json, const char *path, const char *what,
                          const nbk_mapping *file, size_t limit);

// The next character that is not white space, or 0 at the end.
char nbk_json_peek(nbk_json *json);

// The caller releases *value. Strings may have any length, other values up to a megabyte.
nbk_status nbk_json_value(nbk_json *json, json_t **value);
nbk_status nbk_json_skip(nbk_json *json);
nbk_status nbk_json_object(nbk_json *json, nbk_json_member member, void *context);

// An object with only white space around it.
nbk_status nbk_json_document(nbk_json *json, nbk_json_member member, void *context);

// The same, whole. The caller releases *root, which is NULL after a failure.
nbk_status nbk_json_tree(nbk_json *json, json_t **root);

// The text of a number in a tree that Jansson has no value for, or NULL for any other value.
const char *nbk_json_literal(const json_t *value);

bool nbk_json_is(const json_t *string, const char *text);

#endif  // CPP_IO_JSON_H
