// Reads a large JSON object one member at a time, with Jansson parsing each key and value. Parsed
// whole, a header of the largest legal size would take over a gigabyte.
#ifndef CPP_IO_JSON_H
#define CPP_IO_JSON_H

#include <jansson.h>

#include "cpp/io/mapping.h"

typedef struct nbk_json {
  const char *path;
  const char *what;  // "header" or "index", for messages.
  const char *text;
  size_t bytes;
  size_t at;
} nbk_json;

// Must read the member's value.
typedef nbk_status (*nbk_json_member)(void *context, nbk_json *json, const json_t *key);

// Where the text of a JSON file starts. `what` is for the message that refuses UTF-16.
nbk_status nbk_json_start(size_t *start, const char *path, const char *what,
                          const nbk_mapping *file);

// The next character that is not white space, or 0 at the end.
char nbk_json_peek(nbk_json *json);

// The caller releases *value. Strings may have any length, other values up to a megabyte.
nbk_status nbk_json_value(nbk_json *json, json_t **value);
nbk_status nbk_json_skip(nbk_json *json);
nbk_status nbk_json_object(nbk_json *json, nbk_json_member member, void *context);

// An object with only white space around it.
nbk_status nbk_json_document(nbk_json *json, nbk_json_member member, void *context);

bool nbk_json_is(const json_t *string, const char *text);

#endif  // CPP_IO_JSON_H
