#include "cpp/io/config.h"

#include <errno.h>
#include <nibkern/types/arithmetic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cpp/io/json.h"

// A config may have an entry for each of several hundred thousand layers.
enum { LONGEST_CONFIG = 128 << 20 };

nbk_status nbk_config_read(json_t **root, const char *path) {
  *root = NULL;
  nbk_mapping file;
  NBK_TRY(nbk_map(&file, path));
  nbk_json json;
  nbk_status status = nbk_json_start(&json, path, "config", &file, LONGEST_CONFIG);
  if (status == NBK_OK) status = nbk_json_tree(&json, root);
  nbk_unmap(&file);
  return status;
}

nbk_status nbk_config_read_optional(json_t **root, const char *path) {
  *root = NULL;
  // A link that leads nowhere is a file that went missing.
  struct stat about;
  return lstat(path, &about) != 0 && errno == ENOENT ? NBK_OK : nbk_config_read(root, path);
}

json_t *nbk_config_get(const json_t *object, const char *key) {
  json_t *value = json_object_get(object, key);
  return json_is_null(value) ? NULL : value;
}

bool nbk_config_is(const json_t *value, const char *text) { return nbk_json_is(value, text); }

bool nbk_config_number(double *out, const json_t *value) {
  const char *text = nbk_json_literal(value);
  const json_t *tagged = json_object_size(value) == 1 ? json_object_get(value, "__float__") : NULL;
  if (nbk_json_is(tagged, "NaN") || nbk_json_is(tagged, "Infinity") ||
      nbk_json_is(tagged, "-Infinity")) {
    text = json_string_value(tagged);
  }
  if (!text && !json_is_number(value)) return false;
  *out = text ? strtod(text, NULL) : json_number_value(value);
  return true;
}

// Jansson prints 17 digits unless it is told otherwise, and 1e-05 would be 1.0000000000000001e-5.
static int shortest_precision(const json_t *real) {
  for (int digits = 15; digits < 17; ++digits) {
    char text[32];
    const size_t bytes =
        json_dumpb(real, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
    json_t *again = json_loadb(text, bytes, JSON_DECODE_ANY, NULL);
    const bool same = json_equal(again, real);
    json_decref(again);
    if (same) return digits;
  }
  return 17;
}

static bool write_scalar(FILE *stream, const json_t *value) {
  const char *literal = nbk_json_literal(value);
  if (literal) return fputs(literal, stream) >= 0;
  const int digits = json_is_real(value) ? shortest_precision(value) : 0;
  return json_dumpf(value, stream,
                    JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(digits)) == 0;
}

static bool write_key(FILE *stream, const char *key) {
  json_t *text = json_string(key);
  const bool written = write_scalar(stream, text) && fputs(": ", stream) >= 0;
  json_decref(text);
  return written;
}

enum { ONE_LINE = -1 };

static bool write_value(FILE *stream, const json_t *value, int indent) {
  const size_t count = json_object_size(value) + json_array_size(value);
  if (count == 0) return write_scalar(stream, value);
  const int inner = indent == ONE_LINE ? ONE_LINE : indent + 2;
  void *member = json_object_iter((json_t *)value);
  fputc(member ? '{' : '[', stream);
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) fputs(indent == ONE_LINE ? ", " : ",", stream);
    if (indent != ONE_LINE) fprintf(stream, "\n%*s", inner, "");
    if (member && !write_key(stream, json_object_iter_key(member))) return false;
    const json_t *item = member ? json_object_iter_value(member) : json_array_get(value, i);
    if (!write_value(stream, item, inner)) return false;
    member = json_object_iter_next((json_t *)value, member);
  }
  if (indent != ONE_LINE) fprintf(stream, "\n%*s", indent, "");
  return fputc(json_is_object(value) ? '}' : ']', stream) != EOF;
}

bool nbk_config_write(FILE *stream, const json_t *root) {
  return write_value(stream, root, 0) && fputc('\n', stream) != EOF && !ferror(stream);
}

nbk_config_text nbk_config_quote(const json_t *value) {
  nbk_config_text out = {"..."};
  char *text = NULL;
  size_t bytes = 0;
  FILE *stream = open_memstream(&text, &bytes);
  if (!stream) return out;
  const bool written = write_value(stream, value ? value : json_null(), ONE_LINE);
  if (fclose(stream) == 0 && written) {
    const size_t room = sizeof out.text - sizeof "...";
    snprintf(out.text, sizeof out.text, "%.*s%s", (int)nbk_min(bytes, room), text,
             bytes > room ? "..." : "");
  }
  free(text);
  return out;
}
