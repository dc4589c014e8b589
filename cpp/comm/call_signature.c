#include "cpp/comm/call_signature.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

// FNV-1a.
static void mix(uint64_t *hash, int64_t value) {
  for (int shift = 0; shift < 64; shift += 8)
    *hash = (*hash ^ ((uint64_t)value >> shift & 0xFF)) * 0x100000001B3;
}

// The ranges and the parts are too many to spell out.
static uint64_t hash_layout(const nbk_comm_plan *plan) {
  const nbk_partition *partition = &plan->partition;
  const nbk_quantized *whole = &partition->whole.known;
  uint64_t hash = 0xCBF29CE484222325;
  for (int32_t section = 0; section < partition->split.section_count; ++section) {
    for (int32_t rank = 0; rank < partition->ranks; ++rank) {
      const nbk_shard_range range =
          nbk_split_range(&partition->split, section, rank, partition->ranks);
      mix(&hash, range.start);
      mix(&hash, range.count);
    }
  }
  mix(&hash, whole->flags);
  for (int32_t axis = 0; axis < whole->codes.rank; ++axis) mix(&hash, whole->group[axis]);
  for (int part = NBK_PART_SCALES; part < NBK_PARTS; ++part) {
    const nbk_view *view = partition->whole.parts[part].view;
    mix(&hash, view ? view->dtype : NBK_DTYPE_NONE);
    mix(&hash, view ? nbk_view_count(view) : 0);
  }
  return hash;
}

nbk_call_signature nbk_call_signature_of(nbk_status status, const nbk_comm_plan *plan) {
  nbk_call_signature signature = {.status = status};
  if (status != NBK_OK) {
    snprintf(signature.text, sizeof signature.text, "%s", nbk_last_error());
    return signature;
  }
  const nbk_view *whole = &plan->partition.whole.known.codes;
  snprintf(signature.text, sizeof signature.text,
           "%s of %s from %s to %s, axis %d, root %d, chunk_bytes %" PRId64
           ", split and scheme %016" PRIx64,
           nbk_direction_op(plan->call.direction), nbk_list_text(whole->shape, whole->rank).text,
           nbk_dtype_name(plan->in[NBK_PART_CODES].view->dtype),
           nbk_dtype_name(plan->out[NBK_PART_CODES].view->dtype), plan->partition.split.axis,
           plan->call.root, plan->call.chunk_bytes, hash_layout(plan));
  return signature;
}

nbk_status nbk_compare_call_signatures(const char *op, const nbk_call_signature *all, int32_t rank,
                                       int32_t ranks) {
  const int most = (int)sizeof all->text;
  // This rank's own message says more, and is still the thread's.
  if (all[rank].status != NBK_OK) return all[rank].status;
  for (int32_t peer = 0; peer < ranks; ++peer) {
    if (all[peer].status == NBK_OK) continue;
    return NBK_FAIL(NBK_INVALID, op, "rank %d refused the call: %.*s", peer, most, all[peer].text);
  }
  for (int32_t peer = 1; peer < ranks; ++peer) {
    if (memcmp(all[0].text, all[peer].text, sizeof all->text) == 0) continue;
    return NBK_FAIL(NBK_INVALID, op, "the ranks must agree, but rank 0 has %.*s; rank %d has %.*s",
                    most, all[0].text, peer, most, all[peer].text);
  }
  return NBK_OK;
}
