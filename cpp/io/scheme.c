#include "cpp/io/scheme.h"

#include <string.h>

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool same_scheme(const nbk_scheme *a, const nbk_scheme *b) {
  for (int part = 0; part < NBK_PARTS; ++part) {
    if (!same_text(a->suffixes[part], b->suffixes[part])) return false;
  }
  return same_text(a->name, b->name) && a->scale_aliases == b->scale_aliases &&
         a->codes == b->codes && a->stored_codes == b->stored_codes && a->group[0] == b->group[0] &&
         a->group[1] == b->group[1] && a->scales_divide == b->scales_divide &&
         a->has_zeros == b->has_zeros && a->zeros_less_one == b->zeros_less_one &&
         a->zeros_centred == b->zeros_centred && a->act_order == b->act_order;
}

nbk_status nbk_add_scheme(nbk_schemes *schemes, const char *path, const nbk_scheme *scheme) {
  for (int32_t i = 0; i < schemes->count; ++i) {
    if (same_scheme(&schemes->items[i], scheme)) return NBK_OK;
  }
  if (schemes->count == NBK_MOST_SCHEMES) {
    return NBK_FAIL(NBK_TOO_LARGE, path, "there are over %d different schemes", NBK_MOST_SCHEMES);
  }
  schemes->items[schemes->count++] = *scheme;
  return NBK_OK;
}
