// A token's results depend only on its query, its position and the cached values that it sees.
#include "tests/kernels/attention/schedule.h"

#include <inttypes.h>
#include <stdio.h>

#include "tests/support/oracle.h"
#include "tests/support/random.h"

TestSuite(attention_schedule, .init = test_require_backend);

enum { MOST_PIECES = 1024, MOST_SPECULATED = 16, SMALLEST_TILE = 64 };

// clang-format off
static const attention_case formats[] = {
    {NULL, "bf16", NULL, 128, 2, 4, .flags = 0},
    {NULL, "f16", NULL, 128, 1, 7, .flags = 0},
    {NULL, "e4m3", NULL, 128, 1, 4, .flags = 0},
    {NULL, "e4m3 token", NULL, 128, 1, 3, .q = NBK_F16},
    {NULL, "i8 token", NULL, 128, 1, 2, .flags = 0},
    {NULL, "i8 fractions", NULL, 64, 1, 2, .flags = HADAMARD},
    {NULL, "u4", NULL, 128, 1, 4, .flags = HADAMARD},
    {NULL, "u4 g32", NULL, 128, 1, 2, .flags = 0},
    {NULL, "i4 token", NULL, 64, 1, 4, .flags = 0},
    {NULL, "e4m3 head", "u4", 64, 2, 2, .flags = 0},
    {NULL, "e4m3 token", "u4 g32", 128, 1, 2, .flags = HADAMARD},
    {NULL, "e5m2 g16", "bf16", 64, 1, 3, .flags = 0},
    {NULL, "bf16", NULL, 64, 1, 2, .q = NBK_F16},
    {NULL, "f16", NULL, 64, 1, 2, .q = NBK_BF16},
    {NULL, "u4 bytes", NULL, 64, 1, 2, .flags = WILD_SCALES},
    {NULL, "e4m3 token", NULL, 64, 1, 2, .flags = ODD_SCALES},
};

static const attention_case shapes[] = {
    {NULL, "bf16", NULL, 64, 1, 16, .flags = 0},
    {NULL, "bf16", NULL, 16, 1, 17, .flags = 0},
    {NULL, "e4m3", NULL, 64, 3, 1, .flags = 0},
    {NULL, "f16", NULL, 72, 1, 3, .page_size = 17},
    {NULL, "u4", NULL, 96, 1, 2, HADAMARD, .page_size = 1},
    {NULL, "bf16", NULL, 192, 2, 1, .v_size = 128},
    {NULL, "e4m3", NULL, 192, 1, 2, .v_size = 128},
    {NULL, "bf16", NULL, 256, 1, 2, .flags = 0},
    {NULL, "e4m3 token", NULL, 256, 1, 2, .flags = 0},
    {NULL, "u4", NULL, 256, 1, 2, .flags = HADAMARD},
    {NULL, "bf16", NULL, 64, 1, 2, .v_size = 160},
    {NULL, "bf16", NULL, 512, 1, 2, .flags = 0},
    {NULL, "u4 g64", NULL, 320, 1, 1, HADAMARD, .v_size = 264},
    {NULL, "bf16", NULL, 576, 1, 3, ALIASED, .v_size = 512, .page_size = 64},
    {NULL, "bf16", NULL, 576, 1, 17, ALIASED, .v_size = 512},
    {NULL, "e4m3 g128", NULL, 576, 1, 2, ALIASED | ONE_ROW, .v_size = 512, .tail = 64},
    {NULL, "e4m3", NULL, 128, 1, 2, .v_size = 64, .tail = 64},
    {NULL, "bf16", NULL, 64, 1, 2, .moved = MOVE_K | MOVE_V, .shift = 1},
};

static const attention_case options[] = {
    {NULL, "bf16", NULL, 64, 1, 4, SINKS | BASE_2, .out = NBK_BF16},
    {NULL, "f16", NULL, 64, 1, 3, SLOPES, .out = NBK_F16},
    {NULL, "bf16", NULL, 128, 1, 2, .scale = 0.3F, .soft_cap = 6},
    {NULL, "bf16", NULL, 64, 1, 8, SINKS, .window = 128},
    {NULL, "e4m3", NULL, 256, 1, 1, .window = 21},
    {NULL, "u4", NULL, 128, 1, 2, SINKS | SLOPES | HADAMARD, .window = 700, .soft_cap = 20},
    {NULL, "bf16", NULL, 64, 1, 2, CONSTANT | WIDE, .q_exponent = 4},
    {NULL, "bf16", NULL, 576, 1, 2, ALIASED | SLOPES, .v_size = 512, .window = 90, .soft_cap = 9},
};

// Between them, their tokens have every kind of part that can hold a NaN.
static const attention_case spoilable[] = {
    {NULL, "bf16", NULL, 128, 1, 4, .flags = 0},
    {NULL, "f16", NULL, 64, 1, 3, SINKS, .window = 20},
    {NULL, "e4m3", NULL, 128, 1, 2, .flags = 0},
    {NULL, "e5m2 token", NULL, 64, 1, 2, .soft_cap = 9},
    {NULL, "i8 token", NULL, 192, 1, 1, .v_size = 128},
    {NULL, "u4", NULL, 128, 1, 2, .flags = HADAMARD},
    {NULL, "u4 g32", NULL, 256, 1, 1, .flags = 0},
    {NULL, "bf16", NULL, 576, 1, 1, ALIASED, .v_size = 512},
    {NULL, "e4m3 g128", NULL, 576, 1, 1, ALIASED | ONE_ROW, .v_size = 512, .tail = 64},
    {NULL, "bf16", NULL, 64, 1, 2, NOT_CAUSAL, .window = 9},
    {NULL, "bf16", NULL, 128, 1, 2, .mask = TREE},
    {NULL, "u4", NULL, 64, 1, 2, .mask = SPANS, .mask_words = 1},
};
// clang-format on

// A GPU's queries lie on both sides of the ends of tiles and of segments of 256 and 512 tokens.
static const char *usual_requests(void) {
  return test_on_gpu() ? "270:270 1100:140 2580:40" : "40:40 140:20";
}

// The other suites compare such calls with the oracle.
static void run_whole(attention_call *whole, attention_case which, const char *requests, int seed) {
  which.requests = requests;
  which.flags |= UNCHECKED;
  which.seed = (uint64_t)seed;
  attention_call_init(whole, which);
  test_directly(&whole->call, 0);
  const nbk_view *outputs[] = {&whole->out.expected, &whole->lse.expected};
  for (int i = 0; i < COUNT_OF(outputs); ++i) {
    const int64_t count = nbk_view_count(outputs[i]);
    int64_t at = 0;
    while (at < count && isfinite(attention_value(outputs[i], at))) ++at;
    EXPECT(at == count, "%s: element %" PRId64 " of %s is not finite", whole->call.label, at,
           i ? "lse" : "out");
  }
}

// Cuts every request into pieces of up to `longest`, and shuffles them. Returns their number.
static int32_t cut(const attention_call *whole, int32_t longest, piece *pieces, uint64_t *random) {
  int32_t count = 0;
  for (int32_t request = 0; request < whole->batch; ++request) {
    const int32_t queries = whole->requests[request].queries;
    for (int32_t first = 0; first < queries; ++count) {
      const int32_t limits[] = {1, nbk_min(longest, MOST_SPECULATED), longest};
      const int32_t drawn = random_int(random, 1, limits[random_int(random, 0, 2)]);
      const piece own = {request, first, nbk_min(drawn, queries - first)};
      REQUIRE(count < MOST_PIECES, "%s has too many queries", whole->call.label);
      const int32_t other = random_int(random, 0, count);
      pieces[count] = own;
      pieces[count] = pieces[other];
      pieces[other] = own;
      first += own.count;
    }
  }
  return count;
}

// A GPU splits the long requests of a small batch, and not those of a large one.
static void check_chunks(const attention_call *whole, uint64_t *random) {
  piece pieces[MOST_PIECES];
  const int32_t count = cut(whole, test_on_gpu() ? 150 : 20, pieces, random);
  if (!expect_same_in_pieces(whole, pieces, count, "in chunks")) return;
  for (int32_t i = 0; i < count; i += 3) {
    if (!expect_same_in_pieces(whole, pieces + i, nbk_min(count - i, 3), "in a few chunks")) return;
  }
}

static void check_speculation(const attention_call *whole, uint64_t *random) {
  for (int32_t size = 2; size <= MOST_SPECULATED; ++size) {
    piece pieces[2];
    const int32_t count = 1 + size % 2;
    for (int32_t i = 0; i < count; ++i) {
      const int32_t request = random_int(random, 0, (int32_t)whole->batch - 1);
      const int32_t first = random_int(random, 0, whole->requests[request].queries - size);
      pieces[i] = (piece){request, first, size};
    }
    if (!expect_same_in_pieces(whole, pieces, count, "speculated")) return;
  }
}

static void check_decode_batch(const attention_call *whole, uint64_t *random) {
  piece pieces[MOST_PIECES];
  expect_same_in_pieces(whole, pieces, cut(whole, 1, pieces, random), "as decode steps");
}

// The last token of each request, and those on both sides of a tile's end.
static void check_single_steps(const attention_call *whole) {
  for (int32_t index = 0; index < whole->batch; ++index) {
    const attention_request request = whole->requests[index];
    for (int32_t i = 0; i < request.queries; ++i) {
      const int32_t length = request.length - request.queries + i + 1;
      if (length % SMALLEST_TILE > 1 && length != request.length) continue;
      if (!expect_same_in_pieces(whole, &(piece){index, i, 1}, 1, "as one decode step")) return;
    }
  }
}

static void check_schedules(const attention_case *cases, int count, const char *requests) {
  for (int i = 0; i < count; ++i) {
    attention_call whole;
    uint64_t random = (uint64_t)i;
    run_whole(&whole, cases[i], requests, i);
    check_chunks(&whole, &random);
    check_speculation(&whole, &random);
    check_decode_batch(&whole, &random);
    check_single_steps(&whole);
    attention_call_destroy(&whole);
  }
}

Test(attention_schedule, formats) { check_schedules(formats, COUNT_OF(formats), usual_requests()); }

Test(attention_schedule, shapes) { check_schedules(shapes, COUNT_OF(shapes), usual_requests()); }

Test(attention_schedule, options) { check_schedules(options, COUNT_OF(options), usual_requests()); }

// MLA's heads fill one or two blocks of rows with a single token.
Test(attention_schedule, many_heads_on_a_latent_row) {
  const attention_case cases[] = {
      {NULL, "bf16", NULL, 576, 1, 16, ALIASED, .v_size = 512, .page_size = 64},
      {NULL, "bf16", NULL, 576, 1, 128, ALIASED, .v_size = 512, .page_size = 64},
  };
  check_schedules(cases, test_on_gpu() ? 2 : 1, test_on_gpu() ? "1032:18" : "36:16");
}

// A GPU's segments grow at 8,192, 16,384 and 65,536 tokens. The CPU starts a sum at every 2,048.
Test(attention_schedule, long_requests) {
  const attention_case cases[] = {
      {NULL, "bf16", NULL, 16, 1, 4, .flags = SINKS},
      {NULL, "i8 token", NULL, 16, 1, 2, .window = test_on_gpu() ? 3000 : 10},
  };
  check_schedules(cases, COUNT_OF(cases), test_on_gpu() ? "8210:40 16400:40 65560:40" : "2068:40");
}

// It has enough rows to fill a card, so a GPU folds its segments as it goes.
Test(attention_schedule, a_whole_prompt) {
  const attention_case which = {NULL, "bf16", NULL, 8, test_on_gpu() ? 16 : 1, .gqa_ratio = 4};
  check_schedules(&which, 1, test_on_gpu() ? "1000:1000" : "150:150");
}

// With a work tile for each of a Hopper's multiprocessors, these go to the tiled kernel.
Test(attention_schedule, speculation_that_just_fills_a_card) {
  attention_call whole;
  uint64_t random = 1;
  run_whole(&whole, (attention_case){NULL, "bf16", NULL, 128, 8, .gqa_ratio = 4},
            test_on_gpu() ? "4100:4 140:4*15" : "20:4*2", 1);
  check_decode_batch(&whole, &random);
  attention_call_destroy(&whole);
}

// What such a query sees depends on the length, so only a request's last queries can be compared.
Test(attention_schedule, without_causality) {
  const int32_t counts[] = {1, 2, 7, 17};
  for (int i = 0; i < 4; ++i) {
    attention_case which = i < 2 ? formats[0] : formats[6];
    which.flags |= NOT_CAUSAL;
    which.window = i % 2 ? 12 : 0;
    attention_call whole;
    run_whole(&whole, which, usual_requests(), i);
    for (int j = 0; j < whole.batch * COUNT_OF(counts); ++j) {
      const int32_t request = j / COUNT_OF(counts);
      const int32_t count = counts[j % COUNT_OF(counts)];
      const piece last = {request, whole.requests[request].queries - count, count};
      if (!expect_same_in_pieces(&whole, &last, 1, "as the last queries")) break;
    }
    attention_call_destroy(&whole);
  }
}

static void expect_same_results(const attention_call *wanted, const attention_call *got) {
  for (int64_t token = 0; token < got->q.view.shape[0]; ++token) {
    const int64_t out = find_difference(&wanted->out.expected, token, &got->out.expected, token);
    const int64_t lse = find_difference(&wanted->lse.expected, token, &got->lse.expected, token);
    if (out < 0 && lse < 0) continue;
    cr_expect_fail("%s: token %" PRId64 " differs at %" PRId64 " in out and %" PRId64
                   " in lse from %s",
                   got->call.label, token, out, lse, wanted->call.label);
    return;
  }
}

static void expect_same_calls(attention_case first, attention_case second, const char *requests) {
  attention_call calls[2];
  run_whole(&calls[0], first, requests, 1);
  run_whole(&calls[1], second, requests, 1);
  expect_same_results(&calls[0], &calls[1]);
  for (int i = 0; i < 2; ++i) attention_call_destroy(&calls[i]);
}

Test(attention_schedule, whether_or_not_v_shares_memory_with_k) {
  const attention_case cases[] = {
      {NULL, "bf16", NULL, 576, 1, 16, .v_size = 512, .page_size = 64},
      {NULL, "e4m3 g128", NULL, 576, 1, 16, ONE_ROW, .v_size = 512, .tail = 64},
      {NULL, "e4m3", NULL, 576, 1, 4, .v_size = 512},
      {NULL, "f16", NULL, 512, 2, 2, .flags = 0},
      {NULL, "bf16", NULL, 192, 1, 2, .v_size = 128},
      {NULL, "u4 g32", NULL, 128, 1, 4, .flags = 0},
  };
  for (int i = 0; i < 2 * COUNT_OF(cases); ++i) {
    attention_case aliased = cases[i / 2];
    attention_case copied = aliased;
    aliased.flags |= ALIASED;
    copied.flags = (copied.flags & ~ONE_ROW) | COPIED;
    const char *const requests[] = {"140 9", "70:5 9:9", "1100 70", "600:5 20:20"};
    expect_same_calls(aliased, copied, requests[2 * test_on_gpu() + i % 2]);
  }
}

// The mask guides how queries are drawn, so both runs are of one call.
Test(attention_schedule, a_mask_that_spells_the_causal_rule) {
  const attention_case cases[] = {formats[0], formats[6], shapes[7], shapes[14], options[5]};
  for (int i = 0; i < 2 * COUNT_OF(cases); ++i) {
    attention_case which = cases[i / 2];
    which.mask = CAUSAL_MASK;
    which.mask_words = i % 2;
    attention_call whole;
    run_whole(&whole, which, test_on_gpu() ? "150:150 1040:40 600" : "70:40 33", i);
    whole.options.mask = NULL;
    for (int32_t j = 0; j < whole.batch; ++j)
      expect_same_in_pieces(&whole, &(piece){j, 0, whole.requests[j].queries}, 1, "with no mask");
    attention_call_destroy(&whole);
  }
}

// After an input's expected view has changed.
static void run_again(attention_call *call) {
  for (test_tensor **input = call->call.inputs; *input; ++input) test_tensor_upload(*input);
  for (test_tensor **output = call->call.outputs; *output; ++output)
    REQUIRE_OK(nbk_fill_constant(NULL, &(*output)->view, -12288));
  REQUIRE_OK(call->call.run(&call->call, NULL));
  for (test_tensor **output = call->call.outputs; *output; ++output)
    test_tensor_verify(*output, call->call.label);
}

// The calls have one request, and differ in the token at `position`.
static void expect_no_leak(const attention_call *clean, const attention_call *spoilt,
                           int64_t position) {
  const attention_request request = clean->requests[0];
  const int64_t first_new = request.length - request.queries;
  bool is_felt = false;
  for (int64_t i = 0; i < request.queries; ++i) {
    const int64_t out = find_difference(&clean->out.expected, i, &spoilt->out.expected, i);
    const int64_t lse = find_difference(&clean->lse.expected, i, &spoilt->lse.expected, i);
    if (out < 0 && lse < 0) continue;
    is_felt = true;
    if (attention_sees(clean, (attention_query){i, first_new + i, first_new}, position)) continue;
    cr_expect_fail("%s: position %" PRId64 " does not see it, but differs at %" PRId64
                   " in out and %" PRId64 " in lse",
                   spoilt->call.label, first_new + i, out, lse);
    return;
  }
  EXPECT(is_felt, "%s changes nothing", spoilt->call.label);
}

// `turn` picks K or V, the part, and NaN or infinity. A cache that has no such part is passed over.
static void spoil_one_token(const attention_call *clean, attention_call *call, int turn,
                            uint64_t *random) {
  static const char *const parts[] = {"data", "scales", "zero points", "tail"};
  const attention_request request = call->requests[0];
  const int32_t position = request.length - random_int(random, 1, request.queries - 1);
  const int64_t size = call->which.page_size;
  const int64_t page = test_get_index(&call->entries.expected, position / size);
  nbk_dtype dtype;
  uint8_t *element = kv_operand_float(turn % 2 ? &call->v : &call->k, turn / 4,
                                      page * size + position % size, random_bits(random), &dtype);
  if (!element) return;
  const double value = turn / 2 % 2 ? INFINITY : NAN;
  const uint64_t code = oracle_code(dtype, value, NBK_OVERFLOW_NONFINITE, NBK_ROUND_NEAREST_EVEN);
  const size_t bytes = (size_t)oracle_bits(dtype) / 8;
  uint64_t saved;
  memcpy(&saved, element, bytes);
  memcpy(element, &code, bytes);
  char *label = call->call.label;
  const size_t used = strlen(clean->call.label);
  snprintf(label + used, sizeof call->call.label - used, ", with %g in %s's %s at %d", value,
           turn % 2 ? "V" : "K", parts[turn / 4], position);
  run_again(call);
  expect_no_leak(clean, call, position);
  if (!call->which.mask && !(call->which.flags & NOT_CAUSAL)) {
    check_chunks(call, random);
    check_decode_batch(call, random);
    const int32_t query = position - (request.length - request.queries);
    expect_same_in_pieces(call, &(piece){0, query, 1}, 1, "as one decode step");
    expect_same_in_pieces(call, &(piece){0, query - 1, 2}, 1, "with the token before it");
  }
  memcpy(element, &saved, bytes);
}

Test(attention_schedule, a_nan_or_infinity_reaches_only_the_tokens_that_see_it) {
  const char *requests = test_on_gpu() ? "600:150" : "44:24";
  for (int i = 0; i < COUNT_OF(spoilable); ++i) {
    attention_call clean;
    attention_call spoilt;
    uint64_t random = (uint64_t)i;
    run_whole(&clean, spoilable[i], requests, i);
    run_whole(&spoilt, spoilable[i], requests, i);
    for (int turn = 0; turn < 4 * KV_PARTS; ++turn) spoil_one_token(&clean, &spoilt, turn, &random);
    attention_call_destroy(&clean);
    attention_call_destroy(&spoilt);
  }
}
