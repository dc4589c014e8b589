// Divides one axis among ranks.
#ifndef CPP_COMM_SPLIT_H
#define CPP_COMM_SPLIT_H

#include <nibkern/comm/shard_types.h>
#include <nibkern/tensor/view.h>

// Checks a split of `whole`, and fills in its alignment and sections where they are left at 0.
nbk_status nbk_read_split(const char *op, const nbk_split *given, const nbk_view *whole,
                          int32_t ranks, nbk_split *split);

nbk_shard_range nbk_split_range(const nbk_split *split, int32_t section, int32_t rank,
                                int32_t ranks);

// That `value` is one of the ranks.
nbk_status nbk_check_member(const char *op, const char *name, int32_t value, int32_t ranks);

#endif  // CPP_COMM_SPLIT_H
