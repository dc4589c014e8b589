#include <nibkern/comm/shard.h>

#include "cpp/comm/partition.h"

nbk_status nbk_shard_describe(nbk_quantized *out, nbk_shard_range *ranges, const nbk_quantized *in,
                              const nbk_split *split, int32_t rank, int32_t ranks) {
  NBK_REQUIRE_POINTER(__func__, out);
  if (out->struct_size < sizeof *out) {
    return NBK_FAIL(NBK_INVALID, __func__, "out->struct_size is %u; set it to the struct's sizeof",
                    out->struct_size);
  }
  NBK_TRY(nbk_check_member(__func__, "rank", rank, ranks));
  nbk_partition partition;
  nbk_quantized shard;
  NBK_TRY(nbk_read_partition(__func__, "in", in, split, ranks, &partition));
  NBK_TRY(nbk_describe_shard(__func__, &partition, rank, &shard));
  shard.struct_size = out->struct_size;
  *out = shard;
  for (int32_t section = 0; ranges && section < partition.split.section_count; ++section)
    ranges[section] = nbk_split_range(&partition.split, section, rank, ranks);
  return NBK_OK;
}
