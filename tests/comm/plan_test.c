// What one rank refuses on its own, and what the ranks refuse together.
#include "cpp/comm/call_signature.h"
#include "tests/comm/transfers.h"

static transfer made;
static transfer given;
static nbk_comm_plan plan;

static void prepare(const char *name) {
  transfer_create(&made, find_case(name), (nbk_comm_call){NBK_SCATTER, .ranks = 2}, nbk_cpu());
  for (int part = NBK_PART_CODES; part < NBK_PARTS; ++part)
    ((nbk_view *)nbk_view_of_part(&made.out, part))->device = nbk_cuda(0);
}

static void finish(void) { transfer_destroy(&made); }

#define PLAN_WITH(change)  \
  (given = made, (change), \
   nbk_plan_transfer(&given.call, &given.exec, &given.out, &given.in, &given.split, &plan))
#define SIGNATURE_WITH(change) nbk_call_signature_of(PLAN_WITH(change), &plan)

Test(plan, refusals, .fini = finish) {
  prepare("int4 groups by column");
  const nbk_status unchanged = PLAN_WITH((void)0);
  REQUIRE_OK(unchanged);
  EXPECT_REFUSAL(PLAN_WITH(given.call.root = 2), NBK_INVALID, "nbk_comm_scatter: root is 2");
  EXPECT_REFUSAL(PLAN_WITH(given.out.codes.shape[1] -= 2), NBK_INVALID, "shard has [6, 64]");
  EXPECT_REFUSAL(PLAN_WITH(given.out.scales.dtype = NBK_BF16), NBK_INVALID, "only plain tensors");
  EXPECT_REFUSAL(PLAN_WITH(given.out.offsets = (nbk_view){0}), NBK_INVALID, "in->offsets is given");
  EXPECT_REFUSAL(PLAN_WITH(given.out.group[1] = 17), NBK_INVALID, "groups [1, 17]");
  EXPECT_REFUSAL(PLAN_WITH(given.out.codes.device = nbk_cpu()), NBK_INVALID, "communicator's GPU");
  EXPECT_REFUSAL(PLAN_WITH(given.in.codes.device = nbk_cuda(1)), NBK_INVALID, "or in host memory");
  EXPECT_REFUSAL(PLAN_WITH(given.in.scales.data = NULL), NBK_INVALID, "data is NULL");
  EXPECT_REFUSAL(PLAN_WITH(given.out.codes.strides[1] = 2), NBK_UNSUPPORTED, "contiguous rows");
  EXPECT_REFUSAL(PLAN_WITH(given.out.scales.strides[0] = 0), NBK_INVALID, "overlap itself");
  EXPECT_REFUSAL(PLAN_WITH(given.in.scales.data = given.out.codes.data), NBK_INVALID,
                 "out->codes and in->scales overlap");
  EXPECT_REFUSAL(PLAN_WITH(--given.exec.workspace_bytes), NBK_INVALID, "this call needs 16384");
  EXPECT_REFUSAL(PLAN_WITH(given.exec.workspace = given.out.codes.data), NBK_INVALID,
                 "exec->workspace and out->codes overlap");
}

Test(plan, refuses_a_cut_through_a_byte_of_the_output, .fini = finish) {
  prepare("columns");
  EXPECT_REFUSAL(PLAN_WITH(given.out.codes.dtype = NBK_I4), NBK_INVALID, "inside a byte of i4");
}

Test(plan, ranks_must_agree, .fini = finish) {
  prepare("rows");
  const nbk_call_signature usual = SIGNATURE_WITH((void)0);
  nbk_call_signature others[6];
  others[0] = SIGNATURE_WITH(given.call.root = 1);
  others[1] = SIGNATURE_WITH(given.call.chunk_bytes = 256);
  others[2] = SIGNATURE_WITH(given.out.codes.dtype = NBK_F16);
  others[3] = SIGNATURE_WITH(given.in.codes.dtype = NBK_F16);
  others[4] = SIGNATURE_WITH(given.in.codes.shape[0] = 23);
  const nbk_split halves = {sizeof halves, .section_count = 2, .sections = {12, 12}};
  others[5] = SIGNATURE_WITH(given.split = halves);
  for (int i = 0; i < COUNT_OF(others); ++i) {
    const nbk_call_signature all[] = {usual, usual, others[i]};
    for (int32_t rank = 0; rank < 3; ++rank)
      EXPECT_REFUSAL(nbk_compare_call_signatures("test", all, rank, 3), NBK_INVALID,
                     "; rank 2 has");
  }
  const nbk_call_signature all[] = {usual, SIGNATURE_WITH(given.call.root = 7)};
  EXPECT_REFUSAL(nbk_compare_call_signatures("test", all, 0, 2), NBK_INVALID,
                 "rank 1 refused the call: nbk_comm_scatter: root is 7");
}
