#include "examples/llama/keys.h"

#include <math.h>

bool llama_read_size(int64_t *out, const json_t *object, const char *key, int64_t fallback) {
  double size;
  const bool ok = llama_read_number(&size, object, key, (double)fallback) &&
                  size <= LLAMA_LARGEST_SIZE && size == floor(size);
  *out = ok ? (int64_t)size : 0;
  return ok || FAIL("%s must be an integer from 1 to %d", key, LLAMA_LARGEST_SIZE);
}

bool llama_read_number(double *out, const json_t *object, const char *key, double fallback) {
  const json_t *value = nbk_config_get(object, key);
  *out = fallback;
  return ((!value || nbk_config_number(out, value)) && *out > 0 && isfinite(*out)) ||
         FAIL("%s must be a positive, finite number", key);
}

bool llama_read_flag(bool *out, const json_t *object, const char *key, bool fallback) {
  const json_t *value = nbk_config_get(object, key);
  *out = value ? json_is_true(value) : fallback;
  return !value || json_is_boolean(value) || FAIL("%s must be true or false", key);
}

bool llama_read_count(int64_t *out, const json_t *object, const char *key, int64_t fallback) {
  const json_t *value = nbk_config_get(object, key);
  *out = value ? 0 : fallback;
  return !value || (json_is_number(value) && !llama_is_set(value)) ||
         llama_read_size(out, object, key, 0) ||
         FAIL("%s must be an integer from 0 to %d", key, LLAMA_LARGEST_SIZE);
}

bool llama_is_set(const json_t *value) {
  return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
         json_array_size(value) > 0 || json_object_size(value) > 0;
}

bool llama_refuse_key(const json_t *object, const char *key) {
  return FAIL("%s %s is not supported", key, nbk_config_quote(json_object_get(object, key)).text);
}
