// Which bytes go where, and in what order. A transfer is a series of rounds, each of which moves at
// most one piece of every rank's shard. The pieces depend only on what all ranks have in common:
// the whole shape, the formats, the split and the chunk size. Strides and devices decide only
// whether a rank sends or receives a piece in place, or through the workspace.
#ifndef CPP_COMM_SCHEDULE_H
#define CPP_COMM_SCHEDULE_H

#include "cpp/comm/plan.h"

// Zeroed, it is before the first round.
typedef struct nbk_round {
  int part;
  int32_t section;
  int64_t chunk;
  int64_t chunks;  // Of this section, in the shard that has the most.
} nbk_round;

// One message, and this rank's share in it. With no bytes there is nothing to do.
typedef struct nbk_piece {
  int64_t bytes;
  int32_t from;
  int32_t to;     // May be NBK_EVERY_RANK.
  nbk_view wire;  // The message as a contiguous view on the GPU, with no data.
  nbk_view in;    // On the rank that it comes from.
  nbk_view out;   // On the ranks that it goes to.
  bool packs;     // `in` goes to the workspace first, and is sent from there.
  bool receives;
  bool unpacks;  // `out` is written from the workspace.
  bool casts;    // `out` is written from this rank's own `in`.
} nbk_piece;

bool nbk_next_round(const nbk_comm_plan *plan, nbk_round *round);

// The piece of rank `owner`'s shard.
nbk_piece nbk_piece_of(const nbk_comm_plan *plan, nbk_round round, int32_t owner);

bool nbk_sends(const nbk_piece *piece, int32_t rank, int32_t peer);

#endif  // CPP_COMM_SCHEDULE_H
