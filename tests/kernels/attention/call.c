#include "tests/kernels/attention/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/oracle.h"

enum { MOST_REQUESTS = 2048, PADDING_TOKENS = 5, SPARE_PAGES = 2 };

double attention_value(const nbk_view *view, int64_t index) {
  return oracle_double(view->dtype, test_get(view, index));
}

static void fill(const test_call *call, uint64_t *unused) {
  (void)unused;
  attention_fill((attention_call *)call->parameters);
}

static void predict(const test_call *call) {
  const attention_call *self = call->parameters;
  const uint32_t status = oracle_attention(self);
  REQUIRE((status != 0) == (self->which.fault != SOUND), "%s: the oracle's status is %u",
          call->label, status);
  test_predict_fault(status);
}

static nbk_status run(const test_call *call, const nbk_exec *given) {
  const attention_call *self = call->parameters;
  const nbk_view *workspace = &self->workspace.view;
  nbk_exec exec = given ? *given : nbk_exec_on(NULL);
  exec.workspace = workspace->data;
  exec.workspace_bytes = (uint64_t)workspace->shape[0];
  return nbk_attention(&exec, &self->out.view, &self->q.view, &self->k.cache, &self->v.cache,
                       &self->table, &self->options);
}

static int32_t count_mask_words(const attention_call *self) {
  int32_t most = 1;
  for (int64_t i = 0; i < self->batch; ++i) most = nbk_max(most, self->requests[i].queries);
  return self->which.mask_words ? self->which.mask_words : (int32_t)nbk_div_ceil(most, 32);
}

static void write_label(attention_call *self) {
  static const char *const flags[] = {
      " csr",        " i64",      " ragged",      " padded",          " sinks",       " slopes",
      " not-causal", " base-2",   " no-lse",      " constant",        " varied",      " zeroed",
      " unchecked",  " at-limit", " small-codes", " odd-scales",      " wild-scales", " hadamard",
      " aliased",    " copied",   " one-row",     " small-workspace", " no-workspace"};
  static const char *const masks[] = {"", " causal-mask", " tree", " spans", " any-bits"};
  const attention_case *which = &self->which;
  char words[256] = "";
  int used = 0;
  for (int i = 0; i < COUNT_OF(flags); ++i) {
    if (which->flags >> i & 1)
      used += snprintf(words + used, sizeof words - (size_t)used, "%s", flags[i]);
  }
  if (which->tail)
    used += snprintf(words + used, sizeof words - (size_t)used, " tail %d", which->tail);
  if (which->mask) {
    snprintf(words + used, sizeof words - (size_t)used, "%s of %d words", masks[which->mask],
             count_mask_words(self));
  }
  const int length =
      snprintf(self->call.label, sizeof self->call.label,
               "[%.60s] K \"%s\" %d, V \"%s\" %d, %dx%d heads, %s->%s, page %d%s (window %" PRId64
               ", cap %g, scale %g, max %" PRId64
               ", 2^%d %d %d, order %d, moved %u by %d, fault %d, seed %" PRIu64 ")",
               which->requests, which->k, which->head_size, which->v, which->v_size, which->heads,
               which->gqa_ratio, nbk_dtype_name(which->q), nbk_dtype_name(which->out),
               which->page_size, words, which->window, which->soft_cap, which->scale,
               which->max_length, which->q_exponent, which->k_exponent, which->v_exponent,
               which->order, which->moved, which->shift, which->fault, which->seed);
  REQUIRE(length < (int)sizeof self->call.label, "%s is cut short", self->call.label);
}

static void read_requests(attention_call *self) {
  self->requests = calloc(MOST_REQUESTS, sizeof *self->requests);
  REQUIRE(self->requests, "out of memory");
  for (char *next = (char *)self->which.requests; *next;) {
    const int32_t length = (int32_t)strtol(next, &next, 10);
    const int32_t queries = *next == ':' ? (int32_t)strtol(next + 1, &next, 10) : 1;
    const int64_t copies = *next == '*' ? strtol(next + 1, &next, 10) : 1;
    REQUIRE(self->batch + copies <= MOST_REQUESTS, "\"%s\" is too long", self->which.requests);
    for (int64_t copy = 0; copy < copies; ++copy) {
      const uint64_t seed = (uint64_t)length << 32 | (uint64_t)(queries << 16 | copy);
      self->requests[self->batch++] = (attention_request){length, queries, seed};
    }
  }
}

test_layout attention_place(const attention_case *which, unsigned operand, test_layout layout) {
  if (!(which->moved & operand)) return layout;
  layout.offset = which->shift;
  if (which->shift) return layout;
  for (int32_t axis = 0; axis < layout.rank; ++axis) layout.strides[axis] *= axis % 2 ? -2 : 2;
  layout.byte_shift = 1;
  return layout;
}

static const nbk_view *add_list(attention_call *self, test_tensor *tensor, nbk_dtype dtype,
                                test_layout layout) {
  *tensor = test_tensor_create(dtype, attention_place(&self->which, MOVE_LISTS, layout));
  test_list(self->call.inputs, tensor);
  return &tensor->view;
}

static const nbk_view *add_output(attention_call *self, test_tensor *tensor, nbk_dtype dtype,
                                  unsigned operand, test_layout layout) {
  *tensor = test_tensor_create(dtype, attention_place(&self->which, operand, layout));
  tensor->estimates = calloc((size_t)nbk_view_count(&tensor->view) + 1, sizeof(test_estimate));
  REQUIRE(tensor->estimates, "out of memory");
  test_list(self->call.outputs, tensor);
  return &tensor->view;
}

// The table has entries to spare, unless the cache is unpaged.
static void add_table(attention_call *self) {
  attention_case *which = &self->which;
  int32_t longest = 1;
  for (int64_t i = 0; i < self->batch; ++i) longest = nbk_max(longest, self->requests[i].length);
  const int64_t width = which->page_size == UNPAGED ? 1 : longest / which->page_size + 1;
  if (which->page_size == UNPAGED) which->page_size = longest;
  self->pages = SPARE_PAGES;
  for (int64_t i = 0; i < self->batch; ++i)
    self->pages += nbk_div_ceil(self->requests[i].length, which->page_size);
  const nbk_dtype index = which->flags & WIDE ? NBK_I64 : NBK_I32;
  const test_layout entries =
      which->flags & CSR ? CONTIGUOUS(self->pages + self->batch) : CONTIGUOUS(self->batch, width);
  self->table.struct_size = sizeof self->table;
  self->table.pages = *add_list(self, &self->entries, index, entries);
  self->table.lengths = *add_list(self, &self->lengths, index, CONTIGUOUS(self->batch));
  if (which->flags & CSR)
    self->table.indptr = *add_list(self, &self->indptr, index, CONTIGUOUS(self->batch + 1));
}

static void add_queries(attention_call *self) {
  const attention_case *which = &self->which;
  int64_t tokens = which->flags & PADDED ? PADDING_TOKENS : 0;
  bool is_ragged = which->flags & (RAGGED | PADDED);
  for (int64_t i = 0; i < self->batch; ++i) {
    tokens += self->requests[i].queries;
    is_ragged |= self->requests[i].queries != self->requests[0].queries;
  }
  const int64_t heads = (int64_t)which->heads * which->gqa_ratio;
  self->q = test_tensor_create(
      which->q, attention_place(which, MOVE_Q, CONTIGUOUS(tokens, heads, which->head_size)));
  test_list(self->call.inputs, &self->q);
  add_output(self, &self->out, which->out, MOVE_OUT, CONTIGUOUS(tokens, heads, which->v_size));
  if (!(which->flags & NO_LSE))
    self->options.lse = add_output(self, &self->lse, NBK_F32, MOVE_LSE, CONTIGUOUS(tokens, heads));
  if (is_ragged) {
    self->options.query_starts =
        add_list(self, &self->starts, self->lengths.view.dtype, CONTIGUOUS(self->batch + 1));
  }
}

static void add_options(attention_call *self) {
  static const nbk_dtype formats[] = {NBK_F32, NBK_BF16, NBK_F16};
  const attention_case *which = &self->which;
  nbk_attention_options *options = &self->options;
  options->struct_size = sizeof *options;
  options->flags = (which->flags & BASE_2 ? NBK_ATTENTION_LSE_BASE_2 : 0) |
                   (which->flags & NOT_CAUSAL ? NBK_ATTENTION_NOT_CAUSAL : 0) |
                   (which->flags & CONSTANT ? NBK_ATTENTION_CONSTANT_TABLE : 0);
  options->window = which->window;
  options->max_length = which->max_length;
  options->scale = which->scale;
  options->soft_cap = which->soft_cap;
  const test_layout heads = CONTIGUOUS((int64_t)which->heads * which->gqa_ratio);
  if (which->flags & SINKS)
    options->sinks = add_list(self, &self->sinks, formats[which->seed % 3], heads);
  if (which->flags & SLOPES)
    options->slopes = add_list(self, &self->slopes, formats[which->seed / 2 % 3], heads);
}

static void add_mask(attention_call *self) {
  const attention_case *which = &self->which;
  self->options.mask = add_list(self, &self->mask, which->seed % 2 ? NBK_I32 : NBK_U32,
                                CONTIGUOUS(self->q.view.shape[0], count_mask_words(self)));
}

static test_tensor create_filled(nbk_dtype dtype, int64_t count, int32_t byte_shift, int byte) {
  test_tensor tensor = test_tensor_create(dtype, (test_layout){1, {count}, {1}, 0, byte_shift});
  const nbk_view *buffer = &tensor.expected_buffer.view;
  memset(buffer->data, byte, (size_t)buffer->shape[0]);
  test_tensor_upload(&tensor);
  return tensor;
}

void attention_call_init(attention_call *self, attention_case which) {
  if (!which.v) which.v = which.k;
  if (!which.v_size) which.v_size = which.head_size;
  if (!which.page_size) which.page_size = 16;
  if (!which.q) which.q = strcmp(which.k, "f16") == 0 ? NBK_F16 : NBK_BF16;
  if (!which.out) which.out = NBK_F32;
  *self = (attention_call){
      .which = which, .call = {.parameters = self, .fill = fill, .predict = predict, .run = run}};
  read_requests(self);
  write_label(self);
  add_table(self);
  add_queries(self);
  add_options(self);
  if (which.mask) add_mask(self);
  kv_operands_init(self);
  for (int i = 0; i < 2 * KV_PARTS; ++i) {
    test_tensor *part = &(i % 2 ? &self->v : &self->k)->parts[i / 2];
    if (part->view.dtype) test_list(self->call.inputs, part);
  }
  uint64_t bytes;
  REQUIRE(nbk_attention_workspace(&bytes, &self->q.view, &self->k.cache, &self->v.cache,
                                  &self->table, &self->options) == NBK_OK,
          "%s: %s", self->call.label, nbk_last_error());
  if (which.flags & SMALL_WORKSPACE) bytes /= 3;
  if (bytes && !(which.flags & NO_WORKSPACE))
    self->workspace = create_filled(NBK_U8, (int64_t)bytes, (int32_t)(which.seed % 4), 0xFF);
}

void attention_call_destroy(attention_call *self) {
  const char *label = self->call.label;
  if (self->workspace.view.data) test_tensor_verify_guards(&self->workspace, label);
  for (test_tensor **input = self->call.inputs; *input; ++input) test_tensor_destroy(*input);
  test_tensor *rest[] = {&self->out, &self->lse, &self->workspace};
  for (int i = 0; i < COUNT_OF(rest); ++i) test_tensor_destroy(rest[i]);
  free(self->requests);
}

void attention_call_pin(attention_call *self) {
  for (test_tensor **output = self->call.outputs; *output; ++output) {
    for (int64_t i = 0; i < nbk_view_count(&(*output)->view); ++i)
      (*output)->estimates[i] = (test_estimate){attention_value(&(*output)->expected, i), 0};
  }
}

void check_attention(attention_case which, void (*way)(const test_call *, uint64_t)) {
  attention_call call;
  attention_call_init(&call, which);
  way(&call.call, which.seed);
  attention_call_destroy(&call);
}
