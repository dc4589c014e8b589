// The tensor-parallel engine on the CPU, with a thread for each rank in place of NCCL.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpp/comm/reduce.h"
#include "tests/models/llama_agreement.h"
#include "tests/models/llama_families.h"
#include "tests/support/expect.h"

enum { MOST_RANKS = 8, ERROR_BYTES = 512, CHUNK_BYTES = 4096 };

typedef struct meeting {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  int32_t arrived;
  int64_t round;
  bool is_abandoned;
  const void *offers[MOST_RANKS];
} meeting;

typedef struct member {
  llama_team team;
  meeting *meeting;
  const ranks_case *which;    // With no name and no family, the check is of bits in any batch.
  const family_case *family;  // If not NULL, `which` has only the count of ranks.
  int64_t meetings_left;      // Until this rank fails. Negative for never.
  char error[ERROR_BYTES];
} member;

// Waits for every rank. Between two of these, ranks may read what the others offer.
static bool meet(member *self) {
  meeting *all = self->meeting;
  pthread_mutex_lock(&all->lock);
  const int64_t round = all->round;
  if (++all->arrived == self->team.ranks && !all->is_abandoned) {
    all->arrived = 0;
    ++all->round;
    pthread_cond_broadcast(&all->changed);
  }
  while (all->round == round && !all->is_abandoned) pthread_cond_wait(&all->changed, &all->lock);
  const bool met = all->round != round;
  pthread_mutex_unlock(&all->lock);
  return met || FAIL("a rank has left");
}

static bool offer(member *self, const void *data) {
  if (self->meetings_left-- == 0) return FAIL("this rank fails on purpose");
  self->meeting->offers[self->team.rank] = data;
  return meet(self);
}

// `group` is how many indices of the split axis each of the part's stands for.
static bool copy_part(const nbk_view *to, const nbk_view *from, const nbk_shard_range *ranges,
                      int32_t axis, int64_t group) {
  if (to->shape[axis] == from->shape[axis]) return succeeded(nbk_cast(NULL, to, from, NULL));
  for (int64_t done = 0; done < to->shape[axis]; ++ranges) {
    const int64_t count = nbk_div_ceil(ranges->count, group);
    const nbk_view out = nbk_view_range(*to, axis, done, count);
    const nbk_view in = nbk_view_range(*from, axis, ranges->start / group, count);
    TRY_NBK(nbk_cast(NULL, &out, &in, NULL));
    done += count;
  }
  return true;
}

static bool copy_shard(const llama_team *team, const nbk_quantized *out, const nbk_quantized *in,
                       const nbk_split *split) {
  nbk_quantized described = {.struct_size = sizeof described};
  nbk_shard_range ranges[NBK_MAX_SECTIONS];
  TRY_NBK(nbk_shard_describe(&described, ranges, in, split, team->rank, team->ranks));
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    const nbk_view *to = nbk_quantized_part(out, i);
    if (!nbk_view_is_present(to)) continue;
    const bool by_group = to != &out->codes && to != &out->group_index;
    TRY(copy_part(to, nbk_quantized_part(in, i), ranges, to->rank > 1 ? split->axis : 0,
                  by_group ? in->group[split->axis] : 1));
  }
  return true;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool scatter(void *context, void *stream, const nbk_quantized *out, const nbk_quantized *in,
                    const nbk_split *split) {
  member *self = context;
  TRY(offer(self, in));
  const bool ok = copy_shard(&self->team, out, self->meeting->offers[0], split);
  return meet(self) && ok;
}

static bool broadcast(void *context, void *stream, void *data, int64_t bytes) {
  member *self = context;
  TRY(offer(self, data));
  if (self->team.rank != 0) memcpy(data, self->meeting->offers[0], (size_t)bytes);
  return meet(self);
}

// Takes `bytes` from `offset` on, of what each rank offers. A failure has the engine's message.
static nbk_status exchange(member *self, uint8_t *out, const void *in, int64_t offset,
                           int64_t bytes) {
  if (!offer(self, in)) return NBK_TIMEOUT;
  for (int32_t peer = 0; peer < self->team.ranks; ++peer) {
    const uint8_t *from = (const uint8_t *)self->meeting->offers[peer] + offset;
    if (out + peer * bytes != from) memcpy(out + peer * bytes, from, (size_t)bytes);
  }
  return meet(self) ? NBK_OK : NBK_TIMEOUT;
}

static nbk_status all_gather(void *context, void *out, const void *in, int64_t bytes) {
  return exchange(context, out, in, 0, bytes);
}

static nbk_status all_to_all(void *context, void *out, const void *in, int64_t bytes) {
  return exchange(context, out, in, ((member *)context)->team.rank * bytes, bytes);
}

static bool sum(void *context, void *stream, const nbk_view *out, const nbk_view *in,
                const nbk_view *residual) {
  member *self = context;
  uint8_t workspace[2 * MOST_RANKS * CHUNK_BYTES];
  const nbk_exec exec = {sizeof exec, .workspace = workspace, .workspace_bytes = sizeof workspace};
  const nbk_reduce_call call = {self->team.rank, self->team.ranks, nbk_cpu(), CHUNK_BYTES};
  nbk_reduce_plan plan;
  TRY_NBK(nbk_plan_reduce(&call, &exec, out, in, residual, &plan));
  const nbk_status status = nbk_reduce(&plan, &(nbk_transport){self, all_gather, all_to_all});
  return status != NBK_TIMEOUT && succeeded(status);
}

static bool wait_for(void *context, void *stream) { return true; }

static void abandon(void *context) {
  meeting *all = ((member *)context)->meeting;
  pthread_mutex_lock(&all->lock);
  all->is_abandoned = true;
  pthread_cond_broadcast(&all->changed);
  pthread_mutex_unlock(&all->lock);
}

static void *run_rank(void *context) {
  member *self = context;
  const llama_options options = {nbk_cpu(), .team = &self->team};
  const bool ok = self->family ? agrees_with_transformers(self->family, ".", NULL, options, NULL)
                  : !self->which->name ? keeps_bits_in_any_batch(nbk_cpu(), &self->team)
                                       : agrees_with_one_rank(self->which, nbk_cpu(), &self->team);
  if (!ok) snprintf(self->error, sizeof self->error, "%s", llama_error());
  return NULL;
}

// The last rank fails after `meetings`, unless that is negative.
static void run_ranks(member *members, const ranks_case *which, const family_case *family,
                      int64_t meetings) {
  meeting all = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
  pthread_t threads[MOST_RANKS];
  for (int32_t rank = 0; rank < which->ranks; ++rank) {
    member *one = &members[rank];
    *one = (member){{one, rank, which->ranks, scatter, broadcast, sum, wait_for, abandon},
                    &all,
                    which,
                    family,
                    .meetings_left = rank == which->ranks - 1 ? meetings : -1};
    REQUIRE(pthread_create(&threads[rank], NULL, run_rank, one) == 0, "cannot start a thread");
  }
  for (int32_t rank = 0; rank < which->ranks; ++rank) pthread_join(threads[rank], NULL);
}

TestSuite(llama_ranks, .timeout = 200);

Test(llama_ranks, agree_with_one) {
  member members[MOST_RANKS];
  for (const ranks_case *which = agreement_cases; which->name; ++which) {
    run_ranks(members, which, NULL, -1);
    for (int32_t rank = 0; rank < which->ranks; ++rank) {
      cr_expect(!*members[rank].error, "%s, rank %d: %s", which->name, rank, members[rank].error);
    }
  }
}

Test(llama_ranks, keep_bits_in_any_batch) {
  member members[MOST_RANKS];
  for (int32_t ranks = 3; ranks <= 4; ++ranks) {
    run_ranks(members, &(ranks_case){.ranks = ranks}, NULL, -1);
    for (int32_t rank = 0; rank < ranks; ++rank)
      cr_expect(!*members[rank].error, "rank %d of %d: %s", rank, ranks, members[rank].error);
  }
}

Test(llama_ranks, families_agree_with_one_and_with_transformers) {
  member members[MOST_RANKS];
  for (const family_case *which = family_cases; which->family; ++which) {
    for (int32_t ranks = 2; ranks <= which->most_ranks; ranks *= 2) {
      run_ranks(members, &(ranks_case){.ranks = ranks}, which, -1);
      for (int32_t rank = 0; rank < ranks; ++rank) {
        cr_expect(!*members[rank].error, "%s, %s, rank %d of %d: %s", which->family, which->run,
                  rank, ranks, members[rank].error);
      }
    }
  }
}

Test(llama_ranks, refusals) {
  // Each name is a part of the message.
  const ranks_case cases[] = {
      {"4 ranks are more than num_attention_heads, 3", 4, 64, 3, 1, .mlp_width = 256},
      {"intermediate_size, 3", 4, 64, 4, 4, .mlp_width = 3},
      {"4 ranks are more than the 3 experts", 4, 64, 4, 4, 64, .experts = 3},
      {"at most num_key_value_heads, 3, or a multiple", 4, 64, 9, 3, .mlp_width = 512},
      {"layers.0.self_attn.o_proj.weight among 3 ranks", 3, 64, 9, 3, 384,
       .storage = {NBK_I4, .group = {1, 128}}},
      {"at 192, inside a group", 2, 64, 12, 6, 256, .storage = {NBK_F8_E4M3, .group = {128, 128}}},
      {"q_proj.weight is already quantized", 2, 64, 4, 2, 256, NBK_I8,
       .storage = {NBK_I8, .group = {1}}}};
  for (const ranks_case *which = cases; which < cases + COUNT_OF(cases); ++which) {
    member members[MOST_RANKS];
    run_ranks(members, which, NULL, -1);
    cr_expect(strstr(members[0].error, which->name), "wanted \"%s\", got: %s", which->name,
              members[0].error);
    for (int32_t rank = 1; rank < which->ranks; ++rank) cr_expect(*members[rank].error);
  }
}

Test(llama_ranks, more_than_a_delta_net_has_k_heads) {
  member members[MOST_RANKS];
  run_ranks(members, &(ranks_case){.ranks = 4}, &(family_case){"qwen3_5_moe", .run = "stored"}, -1);
  cr_expect(strstr(members[0].error, "4 ranks are more than linear_num_key_heads, 2"), "%s",
            members[0].error);
}

Test(llama_ranks, a_rank_that_fails_ends_the_others) {
  int in_steps = 0;
  // From the first weight to the first decode steps.
  for (int64_t meetings = 0; meetings < 96; meetings += 7) {
    member members[MOST_RANKS];
    run_ranks(members, &agreement_cases[0], NULL, meetings);
    cr_expect(strstr(members[0].error, "a rank has left"), "%s", members[0].error);
    cr_expect(strstr(members[1].error, "on purpose"), "%s", members[1].error);
    in_steps += !strstr(members[1].error, "among 2 ranks");
  }
  cr_expect(in_steps > 0, "every failure came while loading");
}
