#include "cpp/io/settings.h"

#include <ctype.h>
#include <stdlib.h>

#include "cpp/io/json.h"

static int fold(char letter) { return letter == '-' ? '_' : tolower((unsigned char)letter); }

bool nbk_is_word(const char *word, const char *wanted) {
  for (; *word && fold(*word) == fold(*wanted); ++word) ++wanted;
  return !*word && !*wanted;
}

static nbk_status wrong(const nbk_quant_config *config, const char *key, const json_t *value,
                        const char *wanted) {
  return NBK_BAD(config->path.text, "%s is %s, but must be %s", key, nbk_config_quote(value).text,
                 wanted);
}

static bool is_positive_integer(const json_t *value) {
  const double number = json_number_value(value);
  return number >= 1 && number <= INT32_MAX && number == (int32_t)number;
}

nbk_status nbk_read_integer(int64_t *value, const nbk_quant_config *config, const json_t *object,
                            const char *key) {
  const json_t *setting = nbk_config_get(object, key);
  if (!setting) return NBK_OK;
  if (!is_positive_integer(setting) && json_number_value(setting) != -1) {
    return wrong(config, key, setting, "a positive integer");
  }
  *value = (int64_t)json_number_value(setting);
  return NBK_OK;
}

nbk_status nbk_read_flag(bool *value, const nbk_quant_config *config, const json_t *object,
                         const char *key) {
  const json_t *setting = nbk_config_get(object, key);
  if (!setting) return NBK_OK;
  if (!json_is_boolean(setting)) return wrong(config, key, setting, "true or false");
  *value = json_is_true(setting);
  return NBK_OK;
}

nbk_status nbk_read_word(const char **value, const nbk_quant_config *config, const json_t *object,
                         const char *key) {
  const json_t *setting = nbk_config_get(object, key);
  if (!setting) return NBK_OK;
  if (!json_is_string(setting) || nbk_json_literal(setting))
    return wrong(config, key, setting, "a string");
  *value = json_string_value(setting);
  return NBK_OK;
}

nbk_status nbk_read_choice(const char **value, const nbk_quant_config *config, const json_t *object,
                           const char *key, const char *const *choices) {
  if (!nbk_config_get(object, key)) return NBK_OK;
  NBK_TRY(nbk_read_word(value, config, object, key));
  for (; *choices; ++choices) {
    if (nbk_is_word(*value, *choices)) return NBK_OK;
  }
  return NBK_NOT_SUPPORTED(config, "the %s \"%.40s\" is not supported", key, *value);
}

nbk_status nbk_read_table(json_t **value, const nbk_quant_config *config, const json_t *object,
                          const char *key) {
  json_t *table = *value = nbk_config_get(object, key);
  bool valid = !table || json_is_false(table) || json_is_object(table);
  for (void *at = json_object_iter(table); at; at = json_object_iter_next(table, at)) {
    const json_t *row = json_object_iter_value(at);
    valid &= json_is_object(row) || json_is_null(row) || json_is_false(row);
  }
  return valid ? NBK_OK : wrong(config, key, table, "an object of objects");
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

nbk_status nbk_read_block(int64_t value[2], const nbk_quant_config *config, const json_t *object,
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
