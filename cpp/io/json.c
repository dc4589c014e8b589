#include "cpp/io/json.h"

#include <stdlib.h>
#include <string.h>

static const size_t longest_structure = 1 << 20;

// Starts the string that holds a literal. No UTF-8 has this byte.
static const char literal_mark = '\xFF';

// As deep as the safetensors library goes.
enum { DEEPEST_NESTING = 128 };

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

static nbk_status malformed(const nbk_json *json, size_t at, const char *reason) {
  size_t line = 1;
  size_t line_start = 0;
  for (size_t i = 0; i < at && i < json->bytes; ++i) {
    const bool lone_return =
        json->text[i] == '\r' && (i + 1 == json->bytes || json->text[i + 1] != '\n');
    if (json->text[i] != '\n' && !lone_return) continue;
    ++line;
    line_start = i + 1;
  }
  return NBK_BAD(json->path, "the %s is not valid JSON at line %zu, column %zu%s: %s", json->what,
                 line, at - line_start + 1, at >= json->bytes ? ", where it ends" : "", reason);
}

static nbk_status unexpected(nbk_json *json, const char *reason) {
  const char next = nbk_json_peek(json);
  if (next == '/' || next == '#') reason = "JSON has no comments; delete this one";
  return malformed(json, json->at, reason);
}

nbk_status nbk_json_start(nbk_json *json, const char *path, const char *what,
                          const nbk_mapping *file, size_t limit) {
  if (file->bytes > limit) {
    return NBK_FAIL(NBK_TOO_LARGE, path, "the %s has %zu bytes, over the limit of %zu", what,
                    file->bytes, limit);
  }
  if (nbk_starts_with(file->data, file->bytes, "\xFF\xFE") ||
      nbk_starts_with(file->data, file->bytes, "\xFE\xFF") ||
      (file->bytes >= 2 && !file->data[0] != !file->data[1])) {
    return NBK_BAD(path, "the %s is UTF-16; save it as UTF-8", what);
  }
  // Windows editors put a byte order mark first.
  const size_t mark = nbk_starts_with(file->data, file->bytes, "\xEF\xBB\xBF") ? 3 : 0;
  *json = (nbk_json){path, what, (const char *)file->data + mark, file->bytes - mark, 0, true};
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

// Takes what follows an item of an object or a list.
static nbk_status take_separator(nbk_json *json, char close, bool *more) {
  *more = take(json, ',');
  const size_t comma = json->at - 1;
  const bool closed = take(json, close);
  if (*more && closed) return malformed(json, comma, "a trailing comma; delete it");
  if (*more || closed) return NBK_OK;
  return unexpected(json, close == '}' ? "',' or '}' expected" : "',' or ']' expected");
}

static nbk_status make_literal(const nbk_json *json, const char *text, size_t bytes,
                               json_t **value) {
  char *marked = malloc(bytes + 1);
  if (!marked) return NBK_NO_MEMORY(json->path);
  marked[0] = literal_mark;
  memcpy(marked + 1, text, bytes);
  *value = json_stringn_nocheck(marked, bytes + 1);
  free(marked);
  return *value ? NBK_OK : NBK_NO_MEMORY(json->path);
}

const char *nbk_json_literal(const json_t *value) {
  const char *text = json_string_value(value);
  return text && text[0] == literal_mark ? text + 1 : NULL;
}

// With `any_number`, one that is too large for Jansson becomes a literal.
static nbk_status parse(nbk_json *json, bool any_number, json_t **value) {
  const char first = nbk_json_peek(json);
  const char *start = json->text + json->at;
  const size_t rest = json->bytes - json->at;
  const size_t window = first == '"' || rest < longest_structure ? rest : longest_structure;
  json_error_t error;
  *value =
      json_loadb(start, window, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &error);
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
    json->at += used;
    if (any_number) return make_literal(json, start, used, value);
    return NBK_FAIL(NBK_TOO_LARGE, json->path,
                    "the %s has a number of 2^63 or more at its byte %zu", json->what, json->at);
  }
  if (json_error_code(&error) == json_error_invalid_utf8)
    return malformed(json, json->at + used, "the text is not UTF-8; save it as UTF-8");
  if (first == '/' || first == '#') return unexpected(json, error.text);
  return malformed(json, json->at + used, error.text);
}

nbk_status nbk_json_value(nbk_json *json, json_t **value) { return parse(json, false, value); }

static nbk_status read_scalar(nbk_json *json, json_t **value) {
  static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
  for (size_t i = 0; json->is_python && i < sizeof words / sizeof *words; ++i) {
    if (!nbk_starts_with((const uint8_t *)json->text + json->at, json->bytes - json->at, words[i]))
      continue;
    json->at += strlen(words[i]);
    return make_literal(json, words[i], strlen(words[i]), value);
  }
  return parse(json, true, value);
}

// An object or a list that is being read. Its items are dropped if `values` is NULL.
typedef struct container {
  json_t *values;
  int depth;
} container;

static nbk_status read_any(nbk_json *json, int depth, bool keep, json_t **value);

// `key` is NULL in a list.
static nbk_status read_item(void *context, nbk_json *json, const json_t *key) {
  const container *parent = context;
  if (parent->values && key && !nbk_json_is(key, json_string_value(key)))
    return malformed(json, json->at, "a name has a NUL");
  json_t *item = NULL;
  nbk_status status = read_any(json, parent->depth, parent->values != NULL, &item);
  if (status == NBK_OK && parent->values) {
    const int failed = key ? json_object_set(parent->values, json_string_value(key), item)
                           : json_array_append(parent->values, item);
    if (failed) status = NBK_NO_MEMORY(json->path);
  }
  json_decref(item);
  return status;
}

// Walks objects and lists itself, because Jansson would refuse one for a single number in it. The
// caller releases *value, also after a failure.
static nbk_status read_any(nbk_json *json, int depth, bool keep, json_t **value) {
  if (++depth > DEEPEST_NESTING) return malformed(json, json->at, "it is nested too deeply");
  const bool is_object = nbk_json_peek(json) == '{';
  if (!is_object && !take(json, '[')) return read_scalar(json, value);
  if (keep) *value = is_object ? json_object() : json_array();
  if (keep && !*value) return NBK_NO_MEMORY(json->path);
  container self = {*value, depth};
  if (is_object) return nbk_json_object(json, read_item, &self);
  for (bool more = !take(json, ']'); more;) {
    NBK_TRY(read_item(&self, json, NULL));
    NBK_TRY(take_separator(json, ']', &more));
  }
  return NBK_OK;
}

nbk_status nbk_json_skip(nbk_json *json) { return read_item(&(container){0}, json, NULL); }

nbk_status nbk_json_object(nbk_json *json, nbk_json_member member, void *context) {
  if (!take(json, '{')) return unexpected(json, "'{' expected");
  for (bool more = !take(json, '}'); more;) {
    if (nbk_json_peek(json) != '"') return unexpected(json, "a name in double quotes expected");
    json_t *key;
    NBK_TRY(nbk_json_value(json, &key));
    const nbk_status status =
        take(json, ':') ? member(context, json, key) : unexpected(json, "':' expected");
    json_decref(key);
    NBK_TRY(status);
    NBK_TRY(take_separator(json, '}', &more));
  }
  return NBK_OK;
}

nbk_status nbk_json_document(nbk_json *json, nbk_json_member member, void *context) {
  NBK_TRY(nbk_json_object(json, member, context));
  nbk_json_peek(json);
  return json->at == json->bytes ? NBK_OK : unexpected(json, "text follows the object");
}

nbk_status nbk_json_tree(nbk_json *json, json_t **root) {
  container self = {json_object(), 1};
  const nbk_status status =
      self.values ? nbk_json_document(json, read_item, &self) : NBK_NO_MEMORY(json->path);
  *root = status == NBK_OK ? self.values : NULL;
  if (!*root) json_decref(self.values);
  return status;
}

bool nbk_json_is(const json_t *string, const char *text) {
  return json_is_string(string) && json_string_length(string) == strlen(text) &&
         strcmp(json_string_value(string), text) == 0;
}
