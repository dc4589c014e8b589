// What the readers of each quant_method share.
#ifndef CPP_IO_SETTINGS_H
#define CPP_IO_SETTINGS_H

#include "cpp/io/scheme.h"

nbk_status nbk_add_scheme(nbk_schemes *schemes, const nbk_config *config, const nbk_scheme *scheme);

// Each leaves *value alone if the setting is absent. An integer is positive, or -1.
nbk_status nbk_read_integer(int64_t *value, const nbk_config *config, const json_t *object,
                            const char *key);
nbk_status nbk_read_flag(bool *value, const nbk_config *config, const json_t *object,
                         const char *key);
nbk_status nbk_read_word(const char **value, const nbk_config *config, const json_t *object,
                         const char *key);
nbk_status nbk_read_block(int64_t value[2], const nbk_config *config, const json_t *object,
                          const char *key);

#define NBK_NOT_SUPPORTED(config, ...) NBK_FAIL(NBK_UNSUPPORTED, (config)->path.text, __VA_ARGS__)

nbk_status nbk_read_compressed_tensors(nbk_schemes *schemes, const nbk_config *config);

#endif  // CPP_IO_SETTINGS_H
