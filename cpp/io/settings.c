#include "cpp/io/settings.h"

#include <stdlib.h>
#include <string.h>

#include "cpp/io/json.h"

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool same_scheme(const nbk_scheme *a, const nbk_scheme *b) {
  for (int part = 0; part < NBK_PARTS; ++part) {
    if (!same_text(a->suffixes[part], b->suffixes[part])) return false;
  }
  return same_text(a->name, b->name) && a->group[0] == b->group[0] && a->group[1] == b->group[1] &&
         a->has_zeros == b->has_zeros && a->act_order == b->act_order;
}

nbk_status nbk_add_scheme(nbk_schemes *schemes, const nbk_config *config,
                          const nbk_scheme *scheme) {
  for (int32_t i = 0; i < schemes->count; ++i) {
    if (same_scheme(&schemes->items[i], scheme)) return NBK_OK;
  }
  if (schemes->count == NBK_MOST_SCHEMES) {
    return NBK_FAIL(NBK_TOO_LARGE, config->path.text, "there are over %d different schemes",
                    NBK_MOST_SCHEMES);
  }
  schemes->items[schemes->count++] = *scheme;
  return NBK_OK;
}

static nbk_status wrong(const nbk_config *config, const char *key, const json_t *value,
                        const char *wanted) {
  return NBK_BAD(config->path.text, "%s is %s, but must be %s", key, nbk_config_quote(value).text,
                 wanted);
}

static bool is_positive_integer(const json_t *value) {
  const double number = json_number_value(value);
  return number >= 1 && number <= INT32_MAX && number == (int32_t)number;
}

nbk_status nbk_read_integer(int64_t *value, const nbk_config *config, const json_t *object,
                            const char *key) {
  const json_t *setting = nbk_config_get(object, key);
  if (!setting) return NBK_OK;
  if (!is_positive_integer(setting) && json_number_value(setting) != -1) {
    return wrong(config, key, setting, "a positive integer");
  }
  *value = (int64_t)json_number_value(setting);
  return NBK_OK;
}

nbk_status nbk_read_flag(bool *value, const nbk_config *config, const json_t *object,
                         const char *key) {
  const json_t *setting = nbk_config_get(object, key);
  if (!setting) return NBK_OK;
  if (!json_is_boolean(setting)) return wrong(config, key, setting, "true or false");
  *value = json_is_true(setting);
  return NBK_OK;
}

nbk_status nbk_read_word(const char **value, const nbk_config *config, const json_t *object,
                         const char *key) {
  const json_t *setting = nbk_config_get(object, key);
  if (!setting) return NBK_OK;
  if (!json_is_string(setting) || nbk_json_literal(setting))
    return wrong(config, key, setting, "a string");
  *value = json_string_value(setting);
  return NBK_OK;
}

// compressed-tensors used to write "128x128".
static bool read_block_text(int64_t value[2], const char *text) {
  for (int axis = 0; axis < 2; ++axis) {
    char *end;
    value[axis] = strtol(text, &end, 10);
    if (value[axis] < 1 || value[axis] > INT32_MAX || *end != (axis == 0 ? 'x' : '\0'))
      return false;
    text = end + 1;
  }
  return true;
}

nbk_status nbk_read_block(int64_t value[2], const nbk_config *config, const json_t *object,
                          const char *key) {
  const json_t *setting = nbk_config_get(object, key);
  if (!setting) return NBK_OK;
  if (json_is_string(setting) && read_block_text(value, json_string_value(setting))) return NBK_OK;
  for (size_t axis = 0; axis < 2; ++axis) {
    const json_t *extent = json_array_get(setting, axis);
    if (json_array_size(setting) != 2 || !is_positive_integer(extent)) {
      return wrong(config, key, setting, "two positive integers, such as [128, 128]");
    }
    value[axis] = (int64_t)json_number_value(extent);
  }
  return NBK_OK;
}
