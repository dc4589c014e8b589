// The all-reduce on the CPU, with a thread for each rank in place of NCCL.
#include "cpp/comm/reduce.h"

#include <pthread.h>

#include "tests/comm/sums.h"

enum { MOST_THREADS = 11 };

typedef struct meeting {
  pthread_barrier_t barrier;
  const uint8_t *offers[MOST_THREADS];
} meeting;

typedef struct member {
  rank_sum sum;
  meeting *meeting;
  nbk_reduce_plan plan;
  nbk_status status;
  int64_t exchanges;
  int64_t received;  // Bytes, from the other ranks.
  int64_t largest;   // Message.
} member;

// Takes `bytes` from `offset` on, of what each rank offers.
static nbk_status exchange(member *self, uint8_t *out, const void *in, int64_t offset,
                           int64_t bytes) {
  self->meeting->offers[self->sum.rank] = in;
  pthread_barrier_wait(&self->meeting->barrier);
  for (int32_t peer = 0; peer < self->sum.ranks; ++peer) {
    const uint8_t *from = self->meeting->offers[peer] + offset;
    if (out + peer * bytes != from) memcpy(out + peer * bytes, from, (size_t)bytes);
  }
  pthread_barrier_wait(&self->meeting->barrier);
  ++self->exchanges;
  self->received += (self->sum.ranks - 1) * bytes;
  self->largest = nbk_max(self->largest, bytes);
  return NBK_OK;
}

static nbk_status all_gather(void *context, void *out, const void *in, int64_t bytes) {
  return exchange(context, out, in, 0, bytes);
}

static nbk_status all_to_all(void *context, void *out, const void *in, int64_t bytes) {
  return exchange(context, out, in, ((member *)context)->sum.rank * bytes, bytes);
}

static void *run_rank(void *context) {
  member *self = context;
  self->status = nbk_reduce(&self->plan, &(nbk_transport){self, all_gather, all_to_all});
  return NULL;
}

static nbk_status plan_sum(const rank_sum *sum, nbk_reduce_plan *plan) {
  const nbk_reduce_call call = {sum->rank, sum->ranks, nbk_cpu(), sum->which->chunk_bytes};
  return nbk_plan_reduce(&call, &sum->exec, &sum->out->view, &sum->in.view, sum_residual(sum),
                         plan);
}

// Checks every rank's result, and leaves its counts.
static void check(member *members, const sum_case *which, int32_t ranks) {
  meeting all;
  pthread_t threads[MOST_THREADS];
  REQUIRE(pthread_barrier_init(&all.barrier, NULL, (unsigned)ranks) == 0, "no barrier");
  for (int32_t rank = 0; rank < ranks; ++rank) {
    member *one = &members[rank];
    *one = (member){.meeting = &all};
    sum_create(&one->sum, which, rank, ranks, nbk_cpu());
    sum_fill(&one->sum, 1);
    REQUIRE_OK(plan_sum(&one->sum, &one->plan));
    REQUIRE(pthread_create(&threads[rank], NULL, run_rank, one) == 0, "cannot start a thread");
  }
  for (int32_t rank = 0; rank < ranks; ++rank) pthread_join(threads[rank], NULL);
  pthread_barrier_destroy(&all.barrier);
  for (member *one = members; one < members + ranks; ++one) {
    EXPECT(one->status == NBK_OK && one->largest <= which->chunk_bytes, "%s", one->sum.label);
    sum_verify(&one->sum, 1);
    sum_destroy(&one->sum);
    one->meeting = NULL;
  }
}

TestSuite(reduce, .timeout = 100);

// What the slices of eleven ranks leave can be more than a chunk.
Test(reduce, adds_in_the_order_of_the_ranks) {
  const int32_t counts[] = {1, 2, 3, 4, 7, MOST_THREADS};
  member members[MOST_THREADS];
  for (const sum_case *which = sum_cases; which->name; ++which)
    for (int i = 0; i < COUNT_OF(counts); ++i) check(members, which, counts[i]);
}

// An element's inputs depend on its index alone, so every batch must give a token the same bits.
Test(reduce, every_batch_on_either_route) {
  member members[3];
  for (int64_t rows = 1; rows <= 24; ++rows) {
    const sum_case which = {
        "batch", rows, 43, NBK_F32, NBK_BF16, NBK_BF16, OVER_RESIDUAL, .chunk_bytes = 1024};
    check(members, &which, COUNT_OF(members));
  }
}

Test(reduce, a_token_takes_one_exchange_and_a_prompt_few_bytes) {
  member members[8];
  sum_case which = {"traffic", 1, 4096, NBK_F32, NBK_BF16, .chunk_bytes = 1 << 18};
  check(members, &which, COUNT_OF(members));
  cr_expect_eq(members[0].exchanges, 1);
  which.rows = 10;
  check(members, &which, COUNT_OF(members));
  cr_expect_eq(members[0].exchanges, 2);
  cr_expect_lt(members[0].received, which.rows * which.columns * (4 + 2));
}

Test(reduce, refusals) {
  const char *const words[] = {"out has shape [2, 1120], and in has [3, 1120]",
                               "residual has shape [3]",
                               "in must be on the communicator's GPU",
                               "out and in overlap",
                               "exec->workspace has 0 bytes",
                               "exec->workspace and in overlap",
                               "in is i32",
                               "residual has strides [1, 3]"};
  rank_sum valid;
  sum_create(&valid, &sum_cases[1], 1, 2, nbk_cpu());
  for (int i = 0; i < COUNT_OF(words); ++i) {
    rank_sum sum = valid;
    nbk_reduce_plan plan;
    sum.out = &sum.apart;
    if (i == 0) sum.apart.view.shape[0] = 2;
    if (i == 1) sum.residual.view.rank = 1;
    if (i == 2) sum.in.view.device = nbk_cuda(1);
    if (i == 3) sum.apart.view.data = sum.in.view.data;
    if (i == 4) sum.exec.workspace = NULL;
    if (i == 5) sum.exec.workspace = sum.in.view.data;
    if (i == 6) sum.in.view.dtype = NBK_I32;
    if (i == 7) memcpy(sum.residual.view.strides, (int64_t[]){1, 3}, 2 * sizeof(int64_t));
    EXPECT_REFUSAL(plan_sum(&sum, &plan), i < 6 ? NBK_INVALID : NBK_UNSUPPORTED, words[i]);
  }
  sum_destroy(&valid);
}
