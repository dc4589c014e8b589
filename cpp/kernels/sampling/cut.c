#include "cpp/kernels/sampling/cut.h"

bool nbk_cut_cpu(const nbk_logits *logits, int64_t row, nbk_cut cut, nbk_softmax *softmax) {
  nbk_search search = nbk_open_search(softmax, logits->values.dtype);
  uint64_t place = 0;
  for (bool is_first = true, is_found = false; !is_found; is_first = false) {
    const float low = nbk_logit_of(search.low);
    const float high = nbk_logit_of(search.high);
    uint64_t bins[NBK_BINS] = {0};
    uint64_t total = 0;
    for (int32_t token = 0; token < logits->vocabulary; ++token) {
      const float logit = nbk_float_in(&logits->values, row, token);
      if (!(logit >= low && logit <= high)) continue;
      const uint64_t amount = nbk_amount_of(softmax, cut, logit);
      bins[nbk_bin_of(&search, logit)] += amount;
      total += amount;
    }
    if (is_first) place = nbk_place_of_cut(cut, total);
    if (place >= total) return false;
    uint32_t bin = 0;
    for (; bin < NBK_BINS - 1 && place >= bins[bin]; ++bin) place -= bins[bin];
    is_found = nbk_narrow_search(&search, bin);
  }
  softmax->least = nbk_logit_of(search.high);
  return true;
}
