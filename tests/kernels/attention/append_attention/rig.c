#include "tests/kernels/attention/append_attention/rig.h"

#include <stdio.h>

#include "tests/support/placement.h"

enum { LATENT_TAIL = 64, SPARE_PAGES = 2 };

static nbk_dtype q_format(const fused_case *which) { return HAS(which, F16) ? NBK_F16 : NBK_BF16; }

static fused_case completed(fused_case which) {
  if (!which.batch) which.batch = 1;
  if (!which.queries) which.queries = 1;
  if (!which.heads) which.heads = 2;
  if (!which.ratio) which.ratio = 4;
  if (!which.head_size) which.head_size = 128;
  if (!which.page_size) which.page_size = 16;
  if (!which.cache) which.cache = q_format(&which);
  if (!which.angles) which.angles = NBK_F32;
  if (!which.weights) which.weights = q_format(&which);
  if (HAS(&which, OUT_OVER_Q)) which.rotation = Q_APART;
  if (HAS(&which, BASE_2)) which.features |= WITH(LSE);
  if (HAS(&which, UNEVEN_STARTS)) which.features |= WITH(QUERY_STARTS);
  if (HAS(&which, PLUS_ONE)) which.features |= WITH(K_NORM);
  if (which.rotation == Q_ABSENT || which.rotation == NO_ROPE) which.features &= ~WITH(Q_NORM);
  return which;
}

static void describe(fused_rig *rig) {
#define X(name) #name,
  static const char *const features[] = {FUSED_FEATURES(X) FUSED_ODDITIES(X)};
  static const char *const rotations[] = {FUSED_ROTATIONS(X)};
  static const char *const slots[] = {FUSED_SLOTS(X)};
  static const char *const faults[] = {FUSED_FAULTS(X)};
#undef X
  const fused_case *which = &rig->which;
#define ADD(...) \
  snprintf(rig->label + strlen(rig->label), sizeof rig->label - strlen(rig->label), __VA_ARGS__)
  ADD("seed %d, %d x %d heads of %d, %s pages of %d, %d queries, window %d, lengths",
      (int)which->seed, which->heads, which->ratio, which->head_size, nbk_dtype_name(which->cache),
      which->page_size, which->queries, which->window);
  for (int i = 0; i < which->batch; ++i) ADD(" %d", which->lengths[i]);
  ADD(", %s angles, %s weights, %s %s %s", nbk_dtype_name(which->angles),
      nbk_dtype_name(which->weights), rotations[which->rotation], slots[which->slots],
      faults[which->fault]);
  for (int i = 0; i < FEATURES; ++i) {
    if (which->features >> i & 1) ADD(" %s", features[i]);
  }
#undef ADD
}

static const nbk_view *add(fused_rig *rig, fused_tensor tensor, nbk_dtype dtype,
                           test_layout layout) {
  rig->tensors[tensor] = test_tensor_create(dtype, layout);
  return &rig->tensors[tensor].view;
}

static const nbk_view *add_indices(fused_rig *rig, fused_tensor tensor, test_layout layout) {
  return add(rig, tensor, HAS(&rig->which, WIDE_INDICES) ? NBK_I64 : NBK_I32, layout);
}

static nbk_view part(nbk_view view, int32_t axis, int64_t first, int64_t count) {
  REQUIRE_OK(nbk_view_slice(&view, &view, axis, first, count, 1));
  return view;
}

// A token's row has q, whose heads alternate with the gate's, then k and v, and then a gap.
static void create_heads(fused_rig *rig) {
  const fused_case *which = &rig->which;
  const int64_t q_heads = (int64_t)which->heads * which->ratio;
  const int64_t k_first = q_heads * (1 + HAS(which, GATE));
  test_layout layout =
      CONTIGUOUS(rig->tokens, k_first + which->heads + which->heads, which->head_size);
  layout.strides[0] += 8;
  layout.offset = HAS(which, MISALIGNED);
  const nbk_view *all = add(rig, QKV, q_format(which), layout);
  REQUIRE_OK(nbk_view_slice(&rig->q, all, 1, 0, q_heads, 1 + HAS(which, GATE)));
  if (HAS(which, GATE)) REQUIRE_OK(nbk_view_slice(&rig->gate, all, 1, 1, q_heads, 2));
  rig->k = part(*all, 1, k_first, which->heads);
  rig->v = HAS(which, K_IS_V) ? rig->k : part(*all, 1, k_first + which->heads, which->heads);
}

static test_layout paged(const fused_rig *rig, int64_t columns) {
  const fused_case *which = &rig->which;
  test_layout layout = CONTIGUOUS(rig->pages, which->page_size, which->heads, columns);
  if (!HAS(which, HEAD_MAJOR)) return layout;
  layout.strides[1] = columns;
  layout.strides[2] = columns * which->page_size;
  return layout;
}

static void create_caches(fused_rig *rig) {
  const fused_case *which = &rig->which;
  const int64_t size = which->head_size;
  const nbk_view *keys = add(rig, KEYS, which->cache, paged(rig, size << HAS(which, JOINED_KV)));
  rig->k_cache = rig->v_cache = (nbk_cache){sizeof(nbk_cache), .data = part(*keys, 3, 0, size)};
  if (HAS(which, LATENT)) {
    rig->v_cache.data = part(*keys, 3, 0, size - LATENT_TAIL);
  } else if (HAS(which, JOINED_KV)) {
    rig->v_cache.data = part(*keys, 3, size, size);
  } else {
    rig->v_cache.data = *add(rig, VALUES, which->cache, paged(rig, size));
  }
  if (nbk_dtype_bits(which->cache) == 16) return;
  const test_layout scales = which->cache == NBK_I8 ? paged(rig, 1) : CONTIGUOUS(which->heads);
  rig->k_cache.scales = *add(rig, K_SCALES, NBK_F32, scales);
  rig->v_cache.scales = *add(rig, V_SCALES, NBK_F32, scales);
}

static void create_table(fused_rig *rig) {
  const int64_t batch = rig->which.batch;
  const bool is_csr = HAS(&rig->which, CSR);
  rig->table.struct_size = sizeof rig->table;
  rig->table.pages = *add_indices(
      rig, PAGES, is_csr ? CONTIGUOUS(batch * rig->entries) : CONTIGUOUS(batch, rig->entries));
  rig->table.lengths = *add_indices(rig, LENGTHS, CONTIGUOUS(batch));
  if (is_csr) rig->table.indptr = *add_indices(rig, INDPTR, CONTIGUOUS(batch + 1));
}

static void create_rope(fused_rig *rig) {
  const fused_case *which = &rig->which;
  nbk_rope *rope = &rig->rope;
  const bool is_partial = HAS(which, PARTIAL_ROTARY) || HAS(which, ROTARY_OFFSET);
  const int64_t pairs = which->head_size / (is_partial ? 8 : 2);
  const nbk_view *angles = add(rig, ANGLES, which->angles, CONTIGUOUS(ANGLE_ROWS, 2 * pairs));
  *rope = (nbk_rope){sizeof *rope, HAS(which, INTERLEAVED) ? NBK_ROPE_INTERLEAVED : 0,
                     .cos = part(*angles, 1, 0, pairs), .sin = part(*angles, 1, pairs, pairs),
                     .offset = HAS(which, ROTARY_OFFSET) ? which->head_size - 2 * pairs : 0};
  rope->positions = *add_indices(
      rig, POSITIONS, HAS(which, SECTIONS) ? CONTIGUOUS(3, rig->tokens) : CONTIGUOUS(rig->tokens));
  if (HAS(which, SECTIONS)) {
    rope->sections[1] = rope->sections[2] = pairs / 3;
    rope->sections[0] = pairs - pairs / 3 * 2;
    if (which->seed & 1) rope->flags |= NBK_ROPE_INTERLEAVED_SECTIONS;
  }
  if (which->rotation == Q_ABSENT) return;
  rope->q = rope->q_out = rig->q;
  if (which->rotation != Q_IN_PLACE)
    rope->q_out = *add(rig, Q_OUT, rig->q.dtype, contiguous(3, rig->q.shape));
  if (which->rotation == Q_APART) rig->q = rope->q_out;
}

static void create_append(fused_rig *rig) {
  const fused_case *which = &rig->which;
  const test_layout head = CONTIGUOUS(which->head_size);
  add_indices(rig, SLOTS, CONTIGUOUS(rig->tokens));
  if (which->rotation != NO_ROPE) create_rope(rig);
  rig->append = (nbk_cache_append_options){
      .struct_size = sizeof rig->append,
      .flags = (HAS(which, PROMISES_INDICES) ? NBK_APPEND_CONSTANT_INDICES : 0) |
               (HAS(which, PLUS_ONE) ? NBK_APPEND_WEIGHT_PLUS_ONE : 0) |
               (HAS(which, V_NORM) ? NBK_APPEND_V_NORM : 0),
      .rope = which->rotation == NO_ROPE ? NULL : &rig->rope,
      .q_norm = HAS(which, Q_NORM) ? add(rig, Q_WEIGHTS, which->weights, head) : NULL,
      .k_norm = HAS(which, K_NORM) ? add(rig, K_WEIGHTS, which->weights, head) : NULL,
      .epsilon = HAS(which, Q_NORM) || HAS(which, K_NORM) || HAS(which, V_NORM) ? 0.01F : 0};
}

static void create_attention(fused_rig *rig, int32_t longest) {
  const fused_case *which = &rig->which;
  const int64_t tokens = (int64_t)which->batch * which->queries;
  const int64_t heads = rig->q.shape[1];
  rig->q = part(rig->q, 0, 0, tokens);
  rig->out = HAS(which, OUT_OVER_Q) ? rig->rope.q
                                    : *add(rig, OUT, HAS(which, F32_OUT) ? NBK_F32 : rig->q.dtype,
                                           CONTIGUOUS(tokens, heads, rig->v_cache.data.shape[3]));
  rig->attention = (nbk_attention_options){
      .struct_size = sizeof rig->attention,
      .flags = (HAS(which, PROMISES_TABLE) ? NBK_ATTENTION_CONSTANT_TABLE : 0) |
               (HAS(which, PROMISES_CACHE) ? NBK_ATTENTION_CONSTANT_CACHE : 0) |
               (HAS(which, BASE_2) ? NBK_ATTENTION_LSE_BASE_2 : 0) |
               (HAS(which, NOT_CAUSAL) ? NBK_ATTENTION_NOT_CAUSAL : 0),
      .window = which->window,
      .max_length = HAS(which, MAX_LENGTH) ? longest : 0,
      .scale = HAS(which, SCALE) ? 0.03F : 0,
      .soft_cap = HAS(which, SOFT_CAP) ? 2 : 0,
      .gate = HAS(which, GATE) ? &rig->gate : NULL};
  nbk_attention_options *options = &rig->attention;
  if (HAS(which, QUERY_STARTS))
    options->query_starts = add_indices(rig, STARTS, CONTIGUOUS(which->batch + 1));
  if (HAS(which, SINKS)) options->sinks = add(rig, SINKS, which->weights, CONTIGUOUS(heads));
  if (HAS(which, SLOPES)) options->slopes = add(rig, SLOPES, NBK_F32, CONTIGUOUS(heads));
  if (HAS(which, LSE)) options->lse = add(rig, LSE, NBK_F32, CONTIGUOUS(tokens, heads));
  if (HAS(which, MASK)) options->mask = add(rig, MASK, NBK_U32, CONTIGUOUS(tokens, 1));
}

void fused_create(fused_rig *rig, fused_case which) {
  which = completed(which);
  *rig = (fused_rig){which, .tokens = which.batch * which.queries + HAS(&which, UNATTENDED),
                     .pages = SPARE_PAGES};
  describe(rig);
  int32_t longest = 1;
  for (int i = 0; i < which.batch; ++i) {
    longest = nbk_max(longest, which.lengths[i]);
    rig->pages += (int32_t)nbk_div_ceil(which.lengths[i], which.page_size);
  }
  rig->entries = (int32_t)nbk_div_ceil(nbk_max(longest, which.room), which.page_size);
  create_heads(rig);
  create_caches(rig);
  create_table(rig);
  create_append(rig);
  create_attention(rig, longest);
  add(rig, WORD, NBK_U32, CONTIGUOUS(1));
  uint64_t bytes;
  REQUIRE(nbk_attention_workspace(&bytes, &rig->q, &rig->k_cache, &rig->v_cache, &rig->table,
                                  &rig->attention) == NBK_OK,
          "%s: %s", rig->label, nbk_last_error());
  if (bytes && !HAS(&which, NO_WORKSPACE)) rig->workspace = create_scratch(DENSE, bytes);
}

void fused_destroy(fused_rig *rig) {
  for (int i = 0; i < TENSORS; ++i) test_tensor_destroy(&rig->tensors[i]);
  test_tensor_destroy(&rig->workspace);
}

static const nbk_view *values_of(const fused_rig *rig) {
  return HAS(&rig->which, LATENT) ? NULL : &rig->v;
}

nbk_status fused_call(const fused_rig *rig, const nbk_exec *exec) {
  const nbk_exec whole = exec_with_workspace(exec, &rig->workspace);
  return nbk_append_attention(&whole, &rig->out, &rig->k_cache, &rig->v_cache, &rig->k,
                              values_of(rig), &rig->tensors[SLOTS].view, &rig->q, &rig->table,
                              &rig->append, &rig->attention);
}

nbk_status fused_call_apart(const fused_rig *rig, const nbk_exec *exec) {
  const nbk_exec whole = exec_with_workspace(exec, &rig->workspace);
  const nbk_view *v = values_of(rig);
  const nbk_status status = nbk_cache_append(&whole, &rig->k_cache, v ? &rig->v_cache : NULL,
                                             &rig->k, v, &rig->tensors[SLOTS].view, &rig->append);
  if (status != NBK_OK) return status;
  return nbk_attention(&whole, &rig->out, &rig->q, &rig->k_cache, &rig->v_cache, &rig->table,
                       &rig->attention);
}

bool fused_is_promised(const fused_rig *rig, fused_tensor tensor) {
  const fused_case *which = &rig->which;
  switch (tensor) {
    case SLOTS:
    case POSITIONS: return HAS(which, PROMISES_INDICES);
    case ANGLES: return HAS(which, PROMISES_INDICES) || HAS(which, PROMISES_CACHE);
    case WORD: return HAS(which, PROMISES_INDICES) || HAS(which, PROMISES_TABLE);
    case PAGES:
    case LENGTHS:
    case INDPTR:
    case STARTS: return HAS(which, PROMISES_TABLE);
    case KEYS:
    case VALUES:
    case K_SCALES:
    case V_SCALES:
    case Q_WEIGHTS:
    case K_WEIGHTS:
    case SINKS: return HAS(which, PROMISES_CACHE);
    default: return false;
  }
}
