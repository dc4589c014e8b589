// Follows every rank's schedule in host memory, and checks that the schedules fit together.
#include "cpp/comm/schedule.h"

#include "cpp/comm/call_signature.h"
#include "cpp/comm/move.h"
#include "tests/comm/transfers.h"

static transfer transfers[MOST_RANKS];
static nbk_comm_plan plans[MOST_RANKS];

// The schedule reads no memory, so a view's label alone decides its route.
static void label_as_gpu(nbk_quantized *tensor) {
  for (int part = NBK_PART_CODES; part < NBK_PARTS; ++part)
    ((nbk_view *)nbk_view_of_part(tensor, part))->device = nbk_cuda(0);
}

static void move(nbk_view out, nbk_view in) {
  out.device = in.device = nbk_cpu();
  REQUIRE_OK(nbk_move(NULL, &out, &in));
}

static void plan_all(const transfer_case *which, nbk_comm_call call) {
  nbk_call_signature signatures[MOST_RANKS];
  for (call.rank = 0; call.rank < call.ranks; ++call.rank) {
    transfer *self = &transfers[call.rank];
    transfer_create(self, which, call, nbk_cpu());
    label_as_gpu(&self->out);
    if (!which->on_host || call.rank % 2) label_as_gpu(&self->in);
    REQUIRE_OK(nbk_plan_transfer(&self->call, &self->exec, &self->out, &self->in, &self->split,
                                 &plans[call.rank]));
    signatures[call.rank] = nbk_call_signature_of(NBK_OK, &plans[call.rank]);
  }
  REQUIRE_OK(nbk_compare_call_signatures("test", signatures, 0, call.ranks));
}

// Returns the bytes that pass between ranks.
static int64_t follow_piece(const nbk_round *rounds, int32_t owner, int32_t ranks) {
  nbk_piece pieces[MOST_RANKS] = {0};
  for (int32_t rank = 0; rank < ranks; ++rank) {
    pieces[rank] = nbk_piece_of(&plans[rank], rounds[rank], owner);
    pieces[rank].wire.data = transfers[rank].exec.workspace;
    REQUIRE(pieces[rank].bytes == pieces[0].bytes && pieces[0].bytes <= plans[0].call.chunk_bytes,
            "%s: a message has the wrong size", transfers[rank].label);
  }
  const int32_t from = pieces[0].from;
  const nbk_piece *source = &pieces[from];
  int64_t bytes = 0;
  if (source->packs) move(source->wire, source->in);
  for (int32_t rank = 0; rank < ranks; ++rank) {
    const nbk_piece *piece = &pieces[rank];
    REQUIRE(nbk_sends(source, from, rank) == piece->receives, "%s: a message has only one end",
            transfers[rank].label);
    if (piece->receives) {
      memcpy(nbk_bytes_of(piece->unpacks ? &piece->wire : &piece->out).data,
             nbk_bytes_of(source->packs ? &source->wire : &source->in).data, (size_t)piece->bytes);
      if (rank != from) bytes += piece->bytes;
    }
    if (piece->unpacks) move(piece->out, piece->wire);
    if (piece->casts) move(piece->out, piece->in);
  }
  return bytes;
}

static int64_t follow(const transfer_case *which, nbk_comm_call call) {
  nbk_round rounds[MOST_RANKS] = {0};
  int64_t bytes = 0;
  plan_all(which, call);
  for (bool more = true; more;) {
    more = nbk_next_round(&plans[0], &rounds[0]);
    for (int32_t rank = 1; rank < call.ranks; ++rank) {
      REQUIRE(nbk_next_round(&plans[rank], &rounds[rank]) == more, "%s: the rounds differ",
              transfers[rank].label);
    }
    for (int32_t owner = 0; more && owner < call.ranks; ++owner)
      bytes += follow_piece(rounds, owner, call.ranks);
  }
  for (int32_t rank = 0; rank < call.ranks; ++rank) {
    transfer_verify(&transfers[rank], 0);
    transfer_destroy(&transfers[rank]);
  }
  return bytes;
}

static void follow_every_way(const transfer_case *which) {
  for (int32_t ranks = 1; ranks <= MOST_RANKS; ++ranks) {
    follow(which, (nbk_comm_call){NBK_ALL_GATHER, .ranks = ranks});
    for (int32_t root = 0; root < ranks; ++root) {
      follow(which, (nbk_comm_call){NBK_SCATTER, root, .ranks = ranks});
      follow(which, (nbk_comm_call){NBK_GATHER, root, .ranks = ranks});
    }
  }
}

Test(schedule, delivers_every_case) {
  for (const transfer_case *which = transfer_cases; which->name; ++which) follow_every_way(which);
}

Test(schedule, delivers_every_format_along_every_axis) {
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    for (int32_t axis = 0; axis < 3; ++axis) {
      const transfer_case which = {nbk_dtype_name(dtype),
                                   {[NBK_PART_CODES] = dtype},
                                   3,
                                   {9, 17, 19},
                                   .split = {.axis = axis, .alignment = 8},
                                   .out = dtype % 2 ? PADDED : PACKED,
                                   .chunk_bytes = 256};
      for (nbk_direction way = NBK_SCATTER; way <= NBK_ALL_GATHER; ++way)
        follow(&which, (nbk_comm_call){way, axis, .ranks = 3});
    }
  }
}

Test(schedule, sends_the_narrower_format_and_no_replica) {
  const nbk_comm_call scatter = {NBK_SCATTER, .ranks = 2};
  cr_expect_eq(follow(find_case("narrowing"), scatter), 5L * 50);
  cr_expect_eq(follow(find_case("widening"), scatter), 5L * 8 / 2);
  cr_expect_eq(follow(find_case("fused QKV"), scatter), 24L * 6 * 2);
  cr_expect_eq(follow(find_case("fused QKV"), (nbk_comm_call){NBK_GATHER, .ranks = 2}),
               16L * 6 * 2);
}

Test(schedule, stages_only_what_is_not_contiguous) {
  const char *const names[] = {"rows", "rows in chunks", "fused QKV", "columns"};
  for (int i = 0; i < COUNT_OF(names); ++i) {
    follow(find_case(names[i]), (nbk_comm_call){NBK_SCATTER, .ranks = 2});
    const bool packs = strcmp(names[i], "columns") == 0;
    cr_expect(plans[0].stages == packs && plans[0].is_all_nccl == !packs, "%s", names[i]);
    cr_expect(plans[1].is_all_nccl, "%s", names[i]);
  }
}

// The views are of memory that does not exist, and that the schedule does not touch.
Test(schedule, counts_past_two_to_the_32) {
  const int64_t rows = 3 << 16;
  const int64_t columns = 1 << 17;
  const nbk_exec exec = nbk_exec_on(NULL);
  const nbk_split split = {.struct_size = sizeof split};
  const nbk_comm_call call = {NBK_SCATTER, .ranks = 3, .chunk_bytes = INT64_C(3) << 31};
  nbk_quantized in = {.struct_size = sizeof in};
  nbk_quantized out = in;
  in.codes = (nbk_view){plans, 0, NBK_F16, nbk_cuda(0), 2, {rows, columns}, {columns, 1}};
  out.codes = in.codes;
  out.codes.offset = rows * columns;
  out.codes.shape[0] = rows / 3;
  REQUIRE_OK(nbk_plan_transfer(&call, &exec, &out, &in, &split, plans));
  int64_t next = rows / 3 * 2 * columns;
  for (nbk_round round = {0}; nbk_next_round(plans, &round);) {
    const nbk_piece piece = nbk_piece_of(plans, round, 2);
    cr_expect_eq(piece.in.offset, next);
    next += piece.bytes / 2;
  }
  cr_expect_eq(next, rows * columns);
}
