#include "cpp/comm/split.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/tensor/check.h"

enum { FIRST_SPLIT_SIZE = 96 };

static int64_t units_of(const nbk_split *split, int32_t section) {
  return nbk_div_ceil(split->sections[section], split->alignment);
}

static bool is_replicated(const nbk_split *split, int32_t section, int32_t ranks) {
  const int64_t units = units_of(split, section);
  return (split->replicated >> section & 1) && units > 0 && units < ranks;
}

static bool adds_up(const int64_t *values, int32_t count, int64_t total) {
  for (int32_t i = 0; i < count; ++i) {
    if (values[i] < 0 || values[i] > total) return false;
    total -= values[i];
  }
  return total == 0;
}

static nbk_status read_sections(const char *op, int64_t extent, nbk_split *split) {
  if (split->section_count < 0 || split->section_count > NBK_MAX_SECTIONS) {
    return NBK_FAIL(NBK_INVALID, op, "split->section_count is %d; the range is 0 to %d",
                    split->section_count, NBK_MAX_SECTIONS);
  }
  for (int32_t i = split->section_count; i < NBK_MAX_SECTIONS; ++i) {
    if (split->sections[i] == 0) continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "split->sections[%d] is %" PRId64 ", but split->section_count is %d", i,
                    split->sections[i], split->section_count);
  }
  if (split->section_count == 0) split->sections[split->section_count++] = extent;
  if (!adds_up(split->sections, split->section_count, extent)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "split->sections is %s; they must be 0 or more and add up to %" PRId64
                    ", the extent of axis %d",
                    nbk_list_text(split->sections, split->section_count).text, extent, split->axis);
  }
  if (split->replicated >> split->section_count || (split->replicated && split->sizes)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "split->replicated is 0x%x; it has a bit for each of %d sections, and must be "
                    "0 with split->sizes",
                    split->replicated, split->section_count);
  }
  return NBK_OK;
}

static nbk_status check_sizes(const char *op, const nbk_split *split, int32_t section,
                              int32_t ranks) {
  const int64_t *sizes = split->sizes + (int64_t)section * ranks;
  const int64_t extent = split->sections[section];
  if (!adds_up(sizes, ranks, extent)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "split->sizes of section %d must be 0 or more and add up to %" PRId64, section,
                    extent);
  }
  int64_t end = 0;
  for (int32_t rank = 0; rank < ranks; ++rank) {
    end += sizes[rank];
    if (end % split->alignment == 0 || end == extent) continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "split->sizes gives rank %d %" PRId64
                    " indices of section %d, which is no multiple of the alignment, %" PRId64,
                    rank, sizes[rank], section, split->alignment);
  }
  return NBK_OK;
}

nbk_status nbk_read_split(const char *op, const nbk_split *given, const nbk_view *whole,
                          int32_t ranks, nbk_split *split) {
  if (!given) return NBK_FAIL(NBK_INVALID, op, "split is NULL");
  NBK_TRY(nbk_read_sized(op, "split", given, FIRST_SPLIT_SIZE, split, sizeof *split));
  if (split->axis < 0 || split->axis >= whole->rank) {
    return NBK_FAIL(NBK_INVALID, op, "split->axis is %d, but the tensor has %d axes", split->axis,
                    whole->rank);
  }
  if (split->alignment < 0) {
    return NBK_FAIL(NBK_INVALID, op, "split->alignment is %" PRId64 "; it cannot be negative",
                    split->alignment);
  }
  split->alignment = nbk_max(split->alignment, 1);
  NBK_TRY(read_sections(op, whole->shape[split->axis], split));
  for (int32_t section = 0; section < split->section_count; ++section) {
    if (split->sizes) NBK_TRY(check_sizes(op, split, section, ranks));
    if (is_replicated(split, section, ranks) && ranks % units_of(split, section) != 0) {
      return NBK_FAIL(NBK_INVALID, op,
                      "split->replicated names section %d, whose %" PRId64
                      " units must divide the %d ranks",
                      section, units_of(split, section), ranks);
    }
  }
  return NBK_OK;
}

// Rounding each start, instead of giving the first ranks the remainder, keeps a rank's query heads
// with its KV head whenever the KV heads divide the ranks.
static int64_t first_unit(int64_t units, int64_t rank, int64_t ranks) {
  return units / ranks * rank + nbk_div_ceil(units % ranks * rank, ranks);
}

static int64_t start_of_unit(const nbk_split *split, int32_t section, int64_t unit) {
  return unit < units_of(split, section) ? unit * split->alignment : split->sections[section];
}

nbk_shard_range nbk_split_range(const nbk_split *split, int32_t section, int32_t rank,
                                int32_t ranks) {
  int64_t base = 0;
  for (int32_t i = 0; i < section; ++i) base += split->sections[i];
  if (split->sizes) {
    const int64_t *sizes = split->sizes + (int64_t)section * ranks;
    for (int32_t i = 0; i < rank; ++i) base += sizes[i];
    return (nbk_shard_range){base, sizes[rank]};
  }
  const int64_t units = units_of(split, section);
  const bool shared = is_replicated(split, section, ranks);
  const int64_t first = shared ? rank / (ranks / units) : first_unit(units, rank, ranks);
  const int64_t end = shared ? first + 1 : first_unit(units, rank + 1, ranks);
  const int64_t start = start_of_unit(split, section, first);
  return (nbk_shard_range){base + start, start_of_unit(split, section, end) - start};
}

nbk_status nbk_check_member(const char *op, const char *name, int32_t value, int32_t ranks) {
  if (value >= 0 && value < ranks) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "%s is %d; it must be 0 or more and below the %d ranks", name,
                  value, ranks);
}
