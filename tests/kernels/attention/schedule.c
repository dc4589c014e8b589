#include "tests/kernels/attention/schedule.h"

#include <inttypes.h>
#include <stdio.h>

#include "tests/support/oracle.h"

enum { Q, OUT, LSE, PAGES, LENGTHS, STARTS, TENSORS };

typedef struct batch {
  const attention_call *whole;
  const piece *pieces;
  int32_t count;
  test_tensor tensors[TENSORS];
  nbk_page_table table;
  nbk_attention_options options;
} batch;

int64_t first_query_of(const attention_call *call, int32_t request) {
  int64_t first = 0;
  for (int32_t i = 0; i < request; ++i) first += call->requests[i].queries;
  return first;
}

static size_t row_bytes(const nbk_view *view) {
  return (size_t)(view->strides[0] * oracle_bits(view->dtype) / 8);
}

static uint8_t *row_at(const nbk_view *view, int64_t index) {
  return (uint8_t *)view->data + (size_t)index * row_bytes(view);
}

int64_t find_difference(const nbk_view *a, int64_t a_token, const nbk_view *b, int64_t b_token) {
  if (memcmp(row_at(a, a_token), row_at(b, b_token), row_bytes(a)) == 0) return -1;
  const int64_t size = a->strides[0];
  for (int64_t i = 0; i < size; ++i) {
    if (!oracle_same(a->dtype, test_get(a, a_token * size + i), test_get(b, b_token * size + i)))
      return i;
  }
  return -1;
}

static test_tensor create_like(const nbk_view *view, int64_t rows) {
  test_layout layout = contiguous(view->rank, view->shape);
  layout.shape[0] = rows;
  return test_tensor_create(view->dtype, layout);
}

static int32_t position_of(const attention_call *whole, piece own) {
  const attention_request request = whole->requests[own.request];
  return request.length - request.queries + own.first;
}

// A batch of equal pieces has no query_starts.
static void create_batch(batch *self) {
  const attention_call *whole = self->whole;
  test_tensor *all = self->tensors;
  int64_t tokens = 0;
  bool is_ragged = false;
  for (int32_t i = 0; i < self->count; ++i) {
    tokens += self->pieces[i].count;
    is_ragged |= self->pieces[i].count != self->pieces[0].count;
  }
  all[Q] = create_like(&whole->q.view, tokens);
  all[OUT] = create_like(&whole->out.view, tokens);
  all[LSE] = create_like(&whole->lse.view, tokens);
  all[PAGES] = create_like(&whole->entries.view, self->count);
  all[LENGTHS] = create_like(&whole->lengths.view, self->count);
  all[STARTS] = create_like(&whole->lengths.view, self->count + 1);
  for (int i = 0; i < TENSORS; ++i) {
    const nbk_view *buffer = &all[i].expected_buffer.view;
    memset(buffer->data, 0, (size_t)buffer->shape[0]);
  }
  for (int32_t i = 0, token = 0; i < self->count; ++i) {
    const piece own = self->pieces[i];
    memcpy(row_at(&all[Q].expected, token),
           row_at(&whole->q.expected, first_query_of(whole, own.request) + own.first),
           (size_t)own.count * row_bytes(&whole->q.view));
    memcpy(row_at(&all[PAGES].expected, i), row_at(&whole->entries.expected, own.request),
           row_bytes(&whole->entries.view));
    test_set(&all[LENGTHS].expected, i, (uint64_t)position_of(whole, own) + (uint64_t)own.count);
    token += own.count;
    test_set(&all[STARTS].expected, i + 1, (uint64_t)token);
  }
  for (int i = 0; i < TENSORS; ++i) test_tensor_upload(&all[i]);
  self->table =
      (nbk_page_table){sizeof self->table, .pages = all[PAGES].view, .lengths = all[LENGTHS].view};
  self->options = whole->options;
  self->options.lse = &all[LSE].view;
  self->options.query_starts = is_ragged ? &all[STARTS].view : NULL;
}

// The outputs start as a finite value, since a NaN may be the right result.
static void run(const batch *self, const nbk_exec *exec, const char *label) {
  const test_tensor *all = self->tensors;
  for (int i = OUT; i <= LSE; ++i) REQUIRE_OK(nbk_fill_constant(NULL, &all[i].view, -12288));
  REQUIRE(nbk_attention(exec, &all[OUT].view, &all[Q].view, &self->whole->k.cache,
                        &self->whole->v.cache, &self->table, &self->options) == NBK_OK &&
              nbk_synchronize(test_device(), NULL) == NBK_OK,
          "%s: %s", label, nbk_last_error());
  for (int i = OUT; i <= LSE; ++i) REQUIRE_OK(nbk_copy(NULL, &all[i].expected, &all[i].view));
  REQUIRE_OK(nbk_synchronize(test_device(), NULL));
}

// Reports the first token that differs, and how many do.
static bool compare(const batch *self, const nbk_view *wanted, const nbk_view *got,
                    const char *label) {
  char first[256] = "";
  int64_t misses = 0;
  const int64_t size = got->strides[0];
  for (int32_t i = 0, token = 0; i < self->count; ++i) {
    const piece own = self->pieces[i];
    const int64_t start = first_query_of(self->whole, own.request) + own.first;
    for (int32_t j = 0; j < own.count; ++j, ++token) {
      const int64_t at = find_difference(wanted, start + j, got, token);
      if (at < 0 || misses++ > 0) continue;
      snprintf(first, sizeof first,
               "position %d of request %d, as query %d of %d in piece %d: head %" PRId64
               ", element %" PRId64 " is %a, but %a in the whole",
               position_of(self->whole, own) + j, own.request, j, own.count, i,
               at / got->strides[1], at % got->strides[1], attention_value(got, token * size + at),
               attention_value(wanted, (start + j) * size + at));
    }
  }
  EXPECT(misses == 0, "%s: %s of %" PRId64 " of %" PRId64 " tokens differs, first at %s", label,
         got->rank == 3 ? "out" : "lse", misses, got->shape[0], first);
  return misses == 0;
}

bool expect_same_in_pieces(const attention_call *whole, const piece *pieces, int32_t count,
                           const char *schedule) {
  batch self = {whole, pieces, .count = count};
  create_batch(&self);
  uint64_t full;
  REQUIRE_OK(nbk_attention_workspace(&full, &self.tensors[Q].view, &whole->k.cache, &whole->v.cache,
                                     &self.table, &self.options));
  nbk_tensor workspace;
  REQUIRE_OK(
      nbk_tensor_create(&workspace, NBK_U8, test_device(), 1, (int64_t[]){(int64_t)full}, NULL));
  const uint64_t sizes[] = {full, full / 2, full / 9, 0};
  bool is_same = true;
  for (int i = 0; is_same && i < (full ? COUNT_OF(sizes) : 1); ++i) {
    char label[sizeof whole->call.label + 192];
    snprintf(label, sizeof label, "%s, %s, batch %d, workspace %" PRIu64 " of %" PRIu64,
             whole->call.label, schedule, count, sizes[i], full);
    nbk_exec exec = nbk_exec_on(NULL);
    exec.workspace = sizes[i] ? workspace.view.data : NULL;
    exec.workspace_bytes = sizes[i];
    REQUIRE_OK(nbk_fill_constant(NULL, &workspace.view, 0xFF));
    run(&self, &exec, label);
    is_same &= compare(&self, &whole->out.expected, &self.tensors[OUT].expected, label);
    is_same &= compare(&self, &whole->lse.expected, &self.tensors[LSE].expected, label);
  }
  nbk_tensor_destroy(&workspace);
  for (int i = 0; i < TENSORS; ++i) {
    test_tensor_verify(&self.tensors[i], whole->call.label);
    test_tensor_destroy(&self.tensors[i]);
  }
  return is_same;
}
