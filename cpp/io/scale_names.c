#include "cpp/io/scale_names.h"

#include <fnmatch.h>

bool nbk_is_runtime_scale(const char *suffix) {
  static const char pattern[] =
      "@(qscale_act|*_quantizer.?(_)amax|*_quantizer.qscale_act|"
      "@(input|output|act|activation|q|k|v|kv|prob)_@(?(global_)scale?(_ub|_bits)|zero_point))";
  return fnmatch(pattern, suffix, FNM_EXTMATCH) == 0;
}

bool nbk_is_attention_scale(const char *suffix) {
  return fnmatch("@([qkv]_@(scale|zero_point)|@(kv|prob)_scale)", suffix, FNM_EXTMATCH) == 0;
}
