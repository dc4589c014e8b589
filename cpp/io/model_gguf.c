// Lists a GGUF file's contents as safetensors entries.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpp/io/model_listing.h"

typedef struct number_text {
  char text[32];
} number_text;

// The shortest that reads back as the same value: 1e-05, not 9.99999975e-06.
static number_text write_real(double value, bool is_single) {
  number_text out;
  for (int digits = 6; digits <= 17; ++digits) {
    snprintf(out.text, sizeof out.text, "%.*g", digits, value);
    if (is_single ? strtof(out.text, NULL) == value : strtod(out.text, NULL) == value) break;
  }
  return out;
}

static number_text write_number(const nbk_gguf_key *key) {
  const nbk_format format = nbk_format_of(key->dtype);
  union {
    uint64_t bits;
    float f32;
    double f64;
  } value = {0};
  memcpy(&value, key->values, (size_t)format.bits / 8);
  if (key->dtype == NBK_F32) return write_real(value.f32, true);
  if (key->dtype == NBK_F64) return write_real(value.f64, false);
  number_text out;
  if (strcmp(key->type, "BOOL") == 0) {
    snprintf(out.text, sizeof out.text, "%s", value.bits ? "true" : "false");
  } else if (format.kind == NBK_KIND_SIGNED) {
    const uint64_t sign = UINT64_C(1) << (format.bits - 1);
    snprintf(out.text, sizeof out.text, "%" PRId64, (int64_t)((value.bits ^ sign) - sign));
  } else {
    snprintf(out.text, sizeof out.text, "%" PRIu64, value.bits);
  }
  return out;
}

static bool is_utf8(const char *text, size_t bytes) {
  json_t *string = json_stringn(text, bytes);
  const bool valid = string != NULL;
  json_decref(string);
  return valid;
}

static nbk_status add_key(nbk_records *metadata, const char *path, const nbk_gguf_key *key) {
  const number_text number = key->dtype ? write_number(key) : (number_text){""};
  const nbk_gguf_string value = key->dtype ? (nbk_gguf_string){number.text, strlen(number.text)}
                                           : *(const nbk_gguf_string *)key->values;
  if (!is_utf8(key->name, strlen(key->name)) || !is_utf8(value.text, value.bytes)) return NBK_OK;
  nbk_record *record = nbk_records_add(metadata, key->name, strlen(key->name), value.bytes + 1);
  if (!record) return NBK_NO_MEMORY(path);
  record->entry.data = memcpy(record->owned, value.text, value.bytes);
  record->entry.bytes = value.bytes;
  return NBK_OK;
}

nbk_status nbk_list_gguf(nbk_records *weights, nbk_records *metadata, const char *path,
                         const nbk_gguf *file) {
  const nbk_gguf_contents *stored = nbk_gguf_list(file);
  for (int64_t i = 0; i < stored->tensor_count; ++i) {
    const nbk_gguf_entry *tensor = &stored->tensors[i];
    nbk_record *record = nbk_records_add(weights, "", 0, 0);
    if (!record) return NBK_NO_MEMORY(path);
    record->entry = (nbk_safetensors_entry){
        .name = tensor->name,
        .name_bytes = strlen(tensor->name),
        .type = tensor->dtype ? nbk_safetensors_type(tensor->dtype) : tensor->type,
        .shape = tensor->shape,
        .rank = tensor->rank,
        .dtype = tensor->dtype,
        .count = tensor->count,
        .bytes = tensor->bytes + (tensor->scale ? tensor->scale->bytes : 0),
        .data = tensor->dtype ? tensor->data : NULL};
  }
  for (int64_t i = 0; i < stored->key_count; ++i) {
    if (stored->keys[i].rank == 0) NBK_TRY(add_key(metadata, path, &stored->keys[i]));
  }
  return NBK_OK;
}
