// What the readers of each quant_method share.
#ifndef CPP_IO_SETTINGS_H
#define CPP_IO_SETTINGS_H

#include "cpp/io/config.h"
#include "cpp/io/safetensors_index.h"

typedef struct nbk_quant_config {
  nbk_path path;
  const json_t *model;  // The config that holds the settings, or NULL if they are a whole file.
  json_t *settings;
  const char *method;  // Their quant_method, or the one that their keys or the file's name imply.
} nbk_quant_config;

// Exporters differ in case, and in '-' or '_'.
bool nbk_is_word(const char *word, const char *wanted);

// Each leaves *value alone if the setting is absent. An integer is positive, or -1.
nbk_status nbk_read_integer(int64_t *value, const nbk_quant_config *config, const json_t *object,
                            const char *key);
nbk_status nbk_read_flag(bool *value, const nbk_quant_config *config, const json_t *object,
                         const char *key);
nbk_status nbk_read_word(const char **value, const nbk_quant_config *config, const json_t *object,
                         const char *key);
nbk_status nbk_read_block(int64_t value[2], const nbk_quant_config *config, const json_t *object,
                          const char *key);

// An object of objects, such as the settings of single layers. NULL if it is absent.
nbk_status nbk_read_table(json_t **value, const nbk_quant_config *config, const json_t *object,
                          const char *key);

#define NBK_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

// As nbk_read_word, for a setting that is supported only with one of some NBK_WORDS.
nbk_status nbk_read_choice(const char **value, const nbk_quant_config *config, const json_t *object,
                           const char *key, const char *const *choices);

// Refuses a key that is not one of the NBK_WORDS `used`, nor known to be harmless, nor off.
nbk_status nbk_check_keys(const nbk_quant_config *config, json_t *object, const char *const *used);

#define NBK_NOT_SUPPORTED(config, ...) NBK_FAIL(NBK_UNSUPPORTED, (config)->path.text, __VA_ARGS__)

#endif  // CPP_IO_SETTINGS_H
