// Chooses the reader of a config's quant_method.
#ifndef CPP_IO_QUANT_METHOD_H
#define CPP_IO_QUANT_METHOD_H

#include "cpp/io/scheme.h"
#include "cpp/io/settings.h"

// Adds the schemes that the config declares, by the reader of its method.
nbk_status nbk_read_schemes(nbk_schemes *schemes, const nbk_quant_config *config);

#endif  // CPP_IO_QUANT_METHOD_H
