// The readers in scheme_*.c. Each adds the schemes that a config of its quant_method declares.
#ifndef CPP_IO_SCHEME_READERS_H
#define CPP_IO_SCHEME_READERS_H

#include "cpp/io/scheme.h"
#include "cpp/io/settings.h"

nbk_status nbk_read_gptq(nbk_schemes *schemes, const nbk_quant_config *config);
nbk_status nbk_read_awq(nbk_schemes *schemes, const nbk_quant_config *config);
nbk_status nbk_read_auto_round(nbk_schemes *schemes, const nbk_quant_config *config);
nbk_status nbk_read_fp8(nbk_schemes *schemes, const nbk_quant_config *config);
nbk_status nbk_read_fbgemm(nbk_schemes *schemes, const nbk_quant_config *config);
nbk_status nbk_read_modelopt(nbk_schemes *schemes, const nbk_quant_config *config);
nbk_status nbk_read_compressed_tensors(nbk_schemes *schemes, const nbk_quant_config *config);

#endif  // CPP_IO_SCHEME_READERS_H
