#include "cpp/io/json.h"

#include <string.h>

static const size_t longest_structure = 1 << 20;

// As deep as the safetensors library goes.
enum { DEEPEST_NESTING = 128 };

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

static nbk_status malformed(const nbk_json *json, size_t at, const char *reason) {
  size_t line = 1;
  size_t line_start = 0;
  for (size_t i = 0; i < at && i < json->bytes; ++i) {
    if (json->text[i] != '\n') continue;
    ++line;
    line_start = i + 1;
  }
  return NBK_BAD(json->path, "the %s is not valid JSON at its line %zu, column %zu: %s", json->what,
                 line, at - line_start + 1, reason);
}

nbk_status nbk_json_start(size_t *start, const char *path, const char *what,
                          const nbk_mapping *file) {
  if (nbk_starts_with(file->data, file->bytes, "\xFF\xFE") ||
      nbk_starts_with(file->data, file->bytes, "\xFE\xFF")) {
    return NBK_BAD(path, "the %s is UTF-16; save it as UTF-8", what);
  }
  // Windows editors put a byte order mark first.
  *start = nbk_starts_with(file->data, file->bytes, "\xEF\xBB\xBF") ? 3 : 0;
  return NBK_OK;
}

char nbk_json_peek(nbk_json *json) {
  while (json->at < json->bytes && is_space(json->text[json->at])) ++json->at;
  if (json->at == json->bytes) return '\0';
  return json->text[json->at];
}

static bool take(nbk_json *json, char wanted) {
  if (nbk_json_peek(json) != wanted) return false;
  ++json->at;
  return true;
}

static nbk_status parse(nbk_json *json, size_t flags, json_t **value) {
  const bool is_string = nbk_json_peek(json) == '"';
  const size_t rest = json->bytes - json->at;
  const size_t window = is_string || rest < longest_structure ? rest : longest_structure;
  json_error_t error;
  *value = json_loadb(json->text + json->at, window,
                      flags | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &error);
  const size_t used = error.position > 0 ? (size_t)error.position : 0;
  if (*value) {
    json->at += used;
    return NBK_OK;
  }
  if (window < rest && used >= window) {
    return NBK_FAIL(NBK_TOO_LARGE, json->path,
                    "the value at byte %zu of the %s is over the limit of %zu bytes", json->at,
                    json->what, longest_structure);
  }
  if (json_error_code(&error) == json_error_numeric_overflow) {
    return NBK_FAIL(NBK_TOO_LARGE, json->path,
                    "the %s has a number of 2^63 or more at its byte %zu", json->what,
                    json->at + used);
  }
  return malformed(json, json->at + used, error.text);
}

nbk_status nbk_json_value(nbk_json *json, json_t **value) { return parse(json, 0, value); }

static nbk_status skip(nbk_json *json, int depth);

static nbk_status skip_member(void *depth, nbk_json *json, const json_t *key) {
  (void)key;
  return skip(json, *(int *)depth);
}

// Walks what it skips, because Jansson refuses long integers and names with a NUL.
static nbk_status skip(nbk_json *json, int depth) {
  if (++depth > DEEPEST_NESTING) return malformed(json, json->at, "it is nested too deeply");
  if (nbk_json_peek(json) == '{') return nbk_json_object(json, skip_member, &depth);
  if (!take(json, '[')) {
    json_t *value;
    NBK_TRY(parse(json, JSON_DECODE_INT_AS_REAL, &value));
    json_decref(value);
    return NBK_OK;
  }
  if (take(json, ']')) return NBK_OK;
  do {
    NBK_TRY(skip(json, depth));
  } while (take(json, ','));
  return take(json, ']') ? NBK_OK : malformed(json, json->at, "',' or ']' expected");
}

nbk_status nbk_json_skip(nbk_json *json) { return skip(json, 0); }

nbk_status nbk_json_object(nbk_json *json, nbk_json_member member, void *context) {
  if (!take(json, '{')) return malformed(json, json->at, "'{' expected");
  if (take(json, '}')) return NBK_OK;
  do {
    if (nbk_json_peek(json) != '"') return malformed(json, json->at, "a quoted name expected");
    json_t *key;
    NBK_TRY(nbk_json_value(json, &key));
    const nbk_status status =
        take(json, ':') ? member(context, json, key) : malformed(json, json->at, "':' expected");
    json_decref(key);
    NBK_TRY(status);
  } while (take(json, ','));
  return take(json, '}') ? NBK_OK : malformed(json, json->at, "',' or '}' expected");
}

nbk_status nbk_json_document(nbk_json *json, nbk_json_member member, void *context) {
  NBK_TRY(nbk_json_object(json, member, context));
  nbk_json_peek(json);
  return json->at == json->bytes ? NBK_OK : malformed(json, json->at, "text follows the object");
}

bool nbk_json_is(const json_t *string, const char *text) {
  return json_is_string(string) && json_string_length(string) == strlen(text) &&
         strcmp(json_string_value(string), text) == 0;
}
