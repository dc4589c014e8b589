#include <inttypes.h>
#include <nibkern/kernels/attention/kv_cache/append/append.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/attention/kv_cache/append/call.h"

enum { FIRST_OPTIONS_SIZE = 16, FIRST_ROPE_SIZE = 808, FIRST_APPLY_OPTIONS_SIZE = 24 };
enum { MOST_MULTIMODAL_PAIRS = 1 << 30 };

static nbk_status check_same_format(const char *op, const char *name, const nbk_view *view,
                                    const char *other, nbk_dtype dtype) {
  if (view->dtype == dtype) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "%s is %s and %s is %s; they must have one format", name,
                  nbk_dtype_name(view->dtype), other, nbk_dtype_name(dtype));
}

static nbk_status read_input(nbk_operands *operands, const char *name, const nbk_view *in,
                             int64_t tokens, nbk_append_side *side) {
  const nbk_cache_layout *cache = &side->cache;
  NBK_TRY(nbk_add_operand(
      operands, in,
      (nbk_role){
          NULL, name, NBK_HOLDS_FLOATS, 3, {tokens, cache->heads, cache->head_size}, false}));
  side->in = nbk_strided_of(in);
  if (!cache->is_per_token) return NBK_OK;
  const nbk_limits codes = nbk_limits_of(cache->data.part.format);
  const nbk_limits scales = nbk_limits_of(cache->scales.part.format);
  side->lowest_code = (float)codes.lowest;
  side->highest_code = (float)codes.max;
  side->least_scale = (float)nbk_max(scales.min_positive, FLT_MIN);
  side->greatest_scale = (float)scales.max;
  return NBK_OK;
}

// `k` is the checked view that the rotation is described for: k, or q itself.
static nbk_status read_queries(nbk_operands *operands, const nbk_rope *rope, const nbk_view *k,
                               nbk_rotation *rotation) {
  const char *op = operands->op;
  if (!nbk_if_present(&rope->q) != !nbk_if_present(&rope->q_out))
    return NBK_FAIL(NBK_INVALID, op, "rope->q and rope->q_out must be given together");
  if (!nbk_if_present(&rope->q)) return NBK_OK;
  const bool is_at_end = rope->offset > 0 && rope->offset + 2 * rotation->pairs == k->shape[2];
  nbk_role role = {
      "rope", "q", NBK_HOLDS_FLOATS, 3, {k->shape[0], -1, is_at_end ? -1 : k->shape[2]}, false};
  NBK_TRY(nbk_add_operand(operands, &rope->q, role));
  const int64_t size = rope->q.shape[2];
  if (size < 2 * rotation->pairs) {
    return NBK_FAIL(NBK_INVALID, op,
                    "rope->q has heads of %" PRId64 ", less than the rotary size, %" PRId64, size,
                    2 * rotation->pairs);
  }
  role.name = "q_out";
  role.shape[1] = rope->q.shape[1];
  role.shape[2] = size;
  role.is_written = true;
  NBK_TRY(nbk_add_operand(operands, &rope->q_out, role));
  NBK_TRY(check_same_format(op, "rope->q", &rope->q, "k", k->dtype));
  NBK_TRY(check_same_format(op, "rope->q_out", &rope->q_out, k == &rope->q ? "rope->q" : "k",
                            k->dtype));
  nbk_allow_in_place(operands, "rope->q_out", "rope->q");
  rotation->q = nbk_strided_of(&rope->q);
  rotation->q_out = nbk_strided_of(&rope->q_out);
  rotation->q_heads = rope->q.shape[1];
  rotation->q_size = size;
  rotation->q_offset = rope->offset + size - k->shape[2];
  return NBK_OK;
}

static nbk_status read_positions(nbk_operands *operands, const nbk_rope *rope, int64_t tokens,
                                 nbk_rotation *rotation) {
  const char *op = operands->op;
  const int64_t *sections = rope->sections;
  nbk_role role = {"rope", "positions", NBK_HOLDS_INDICES, 1, {tokens}, false};
  rotation->axes = 1;
  rotation->sections[0] = rotation->pairs;
  rotation->interleaves_sections = rope->flags & NBK_ROPE_INTERLEAVED_SECTIONS;
  if (sections[0] || sections[1] || sections[2] || rotation->interleaves_sections) {
    int64_t rest = rotation->pairs <= MOST_MULTIMODAL_PAIRS ? rotation->pairs : -1;
    for (int axis = 0; axis < NBK_ROPE_AXES; ++axis) {
      rest = sections[axis] >= 0 && sections[axis] <= rest ? rest - sections[axis] : -1;
      rotation->sections[axis] = sections[axis];
    }
    if (rest != 0) {
      return NBK_FAIL(NBK_INVALID, op,
                      "rope->sections is %s; they must not be negative, and must total the %" PRId64
                      " columns of rope->cos, at most 2^30",
                      nbk_list_text(sections, NBK_ROPE_AXES).text, rotation->pairs);
    }
    rotation->axes = NBK_ROPE_AXES;
    role = (nbk_role){"rope", "positions", NBK_HOLDS_INDICES, 2, {NBK_ROPE_AXES, tokens}, false};
  } else if (rope->positions.rank == 2) {
    return NBK_FAIL(NBK_INVALID, op,
                    "rope->positions has shape %s, and must have rank 1 without rope->sections",
                    nbk_list_text(rope->positions.shape, 2).text);
  }
  NBK_TRY(nbk_add_operand(operands, &rope->positions, role));
  rotation->positions = nbk_strided_of(&rope->positions);
  return NBK_OK;
}

static nbk_status read_rope(const char *op, const nbk_rope *given, nbk_rope *rope) {
  return nbk_read_flagged(op, "rope", given, FIRST_ROPE_SIZE, rope, sizeof *rope,
                          NBK_ROPE_INTERLEAVED | NBK_ROPE_INTERLEAVED_SECTIONS);
}

static nbk_status read_rotation(nbk_operands *operands, const nbk_rope *rope, const nbk_view *k,
                                nbk_rotation *rotation) {
  const char *op = operands->op;
  NBK_TRY(nbk_add_operand(operands, &rope->cos,
                          (nbk_role){"rope", "cos", NBK_HOLDS_FLOATS, 2, {-1, -1}, false}));
  const int64_t rows = rope->cos.shape[0];
  const int64_t pairs = rope->cos.shape[1];
  NBK_TRY(nbk_add_operand(operands, &rope->sin,
                          (nbk_role){"rope", "sin", NBK_HOLDS_FLOATS, 2, {rows, pairs}, false}));
  NBK_TRY(check_same_format(op, "rope->sin", &rope->sin, "rope->cos", rope->cos.dtype));
  if (pairs == 0 || pairs > k->shape[2] / 2) {
    return NBK_FAIL(NBK_INVALID, op,
                    "rope->cos has %" PRId64
                    " columns; the range is 1 to half the head size, %" PRId64,
                    pairs, k->shape[2] / 2);
  }
  if (rope->offset < 0 || rope->offset > k->shape[2] - 2 * pairs) {
    return NBK_FAIL(NBK_INVALID, op,
                    "rope->offset is %" PRId64
                    "; the range is 0 to the head size less the rotary size, %" PRId64,
                    rope->offset, k->shape[2] - 2 * pairs);
  }
  *rotation = (nbk_rotation){.cos = nbk_strided_of(&rope->cos),
                             .sin = nbk_strided_of(&rope->sin),
                             .table_rows = rows,
                             .pairs = pairs,
                             .interleaves = rope->flags & NBK_ROPE_INTERLEAVED,
                             .offset = rope->offset};
  NBK_TRY(read_positions(operands, rope, k->shape[0], rotation));
  return read_queries(operands, rope, k, rotation);
}

// What both ops' options say of their norms.
typedef struct norm_settings {
  uint32_t flags;
  float epsilon;
  uint32_t reserved;
} norm_settings;

static nbk_status check_settings(const char *op, norm_settings settings, bool has_weights) {
  if (settings.reserved) return NBK_FAIL(NBK_INVALID, op, "options->reserved must be 0");
  const bool has_norm = has_weights || settings.flags & NBK_APPEND_V_NORM;
  if (!(settings.epsilon >= 0 && settings.epsilon <= (has_norm ? FLT_MAX : 0))) {
    return NBK_FAIL(
        NBK_INVALID, op,
        "options->epsilon is %g; it must be finite and not negative, and 0 without a norm",
        (double)settings.epsilon);
  }
  if (has_weights || !(settings.flags & NBK_APPEND_WEIGHT_PLUS_ONE)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "NBK_APPEND_WEIGHT_PLUS_ONE is set, but no norm has a weight");
}

static nbk_status read_norm(nbk_operands *operands, const char *name, const nbk_view *weights,
                            int64_t size, norm_settings settings, nbk_head_norm *norm) {
  if (!weights) return NBK_OK;
  NBK_TRY(nbk_add_operand(operands, weights,
                          (nbk_role){"options", name, NBK_HOLDS_FLOATS, 1, {size}, false}));
  *norm = (nbk_head_norm){nbk_strided_of(weights), size, settings.epsilon,
                          settings.flags & NBK_APPEND_WEIGHT_PLUS_ONE ? 1.0F : -0.0F};
  return NBK_OK;
}

static nbk_status read_norms(nbk_operands *operands, const nbk_cache_append_options *options,
                             bool has_v, nbk_append_plan *plan) {
  const char *op = operands->op;
  const norm_settings settings = {options->flags, options->epsilon, options->reserved};
  NBK_TRY(check_settings(op, settings, options->q_norm || options->k_norm));
  if (options->q_norm && plan->rope.q_size == 0)
    return NBK_FAIL(NBK_INVALID, op, "there is an options->q_norm, but no rope->q");
  if (options->flags & NBK_APPEND_V_NORM) {
    if (!has_v) return NBK_FAIL(NBK_INVALID, op, "NBK_APPEND_V_NORM is set, but v is NULL");
    plan->norms[NBK_SIDE_V] = (nbk_head_norm){.size = plan->sides[NBK_SIDE_V].cache.head_size,
                                              .epsilon = options->epsilon,
                                              .weight_offset = 1};
  }
  NBK_TRY(
      read_norm(operands, "q_norm", options->q_norm, plan->rope.q_size, settings, &plan->q_norm));
  const nbk_view *k_norm = options->k_norm;
  const int64_t offset = plan->rope.offset;
  const bool is_latent = k_norm && offset > 0 && k_norm->rank == 1 && k_norm->shape[0] == offset;
  return read_norm(operands, "k_norm", k_norm,
                   is_latent ? offset : plan->sides[NBK_SIDE_K].cache.head_size, settings,
                   &plan->norms[NBK_SIDE_K]);
}

static nbk_status check_position(const char *op, const nbk_rotation *rope, int64_t token) {
  static const char *const names[] = {"rope->positions[0]", "rope->positions[1]",
                                      "rope->positions[2]"};
  for (int32_t axis = 0; axis < NBK_ROPE_AXES && axis < rope->axes; ++axis) {
    nbk_strided list = rope->positions;
    list.part.start = nbk_row_start(&list, 0, 0, axis);
    const int64_t position = nbk_load_index(&list, 0, token);
    if (position >= 0 && position < rope->table_rows) continue;
    return nbk_refuse_index(op, rope->axes > 1 ? names[axis] : "rope->positions", &list, token,
                            rope->table_rows, "rows in rope->cos");
  }
  return NBK_OK;
}

static nbk_status check_indices(const char *op, const nbk_append_plan *plan, bool has_slots) {
  for (int64_t token = 0; token < plan->tokens; ++token) {
    const int64_t slot = nbk_load_index(&plan->slots, 0, token);
    if (has_slots && slot >= plan->capacity)
      return nbk_refuse_index(op, "slots", &plan->slots, token, plan->capacity, "slots");
    if (slot >= 0) NBK_TRY(check_position(op, &plan->rope, token));
  }
  return NBK_OK;
}

nbk_status nbk_plan_append(nbk_append_call *self, const nbk_exec *exec, const nbk_cache *k_cache,
                           const nbk_cache *v_cache, const nbk_view *k, const nbk_view *v,
                           const nbk_view *slots, const nbk_cache_append_options *options) {
  nbk_operands *operands = &self->operands;
  const char *op = operands->op;
  nbk_cache_append_options known_options;
  NBK_TRY(nbk_read_flagged(
      op, "options", options, FIRST_OPTIONS_SIZE, &known_options, sizeof known_options,
      NBK_APPEND_CONSTANT_INDICES | NBK_APPEND_WEIGHT_PLUS_ONE | NBK_APPEND_V_NORM));
  nbk_append_plan *plan = &self->plan;
  nbk_append_side *keys = &plan->sides[NBK_SIDE_K];
  nbk_append_side *values = &plan->sides[NBK_SIDE_V];
  nbk_cache *known = self->caches;
  NBK_TRY(nbk_read_cache(operands, "k_cache", k_cache, true, &known[NBK_SIDE_K], &keys->cache));
  if (!v_cache != !v) {
    return NBK_FAIL(NBK_INVALID, op, "%s is NULL; v_cache and v must be given together",
                    v ? "v_cache" : "v");
  }
  if (v)
    NBK_TRY(
        nbk_read_v_cache(operands, "v_cache", v_cache, true, &known[NBK_SIDE_V], &values->cache));
  if (v && (keys->cache.pages != values->cache.pages ||
            keys->cache.page_size != values->cache.page_size)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "k_cache has shape %s and v_cache %s; they must agree in pages and page size",
                    nbk_list_text(known[NBK_SIDE_K].data.shape, 4).text,
                    nbk_list_text(known[NBK_SIDE_V].data.shape, 4).text);
  }
  NBK_TRY(nbk_add_operand(operands, slots,
                          (nbk_role){NULL, "slots", NBK_HOLDS_INDICES, 1, {-1}, false}));
  plan->tokens = slots->shape[0];
  NBK_TRY(read_input(operands, "k", k, plan->tokens, keys));
  if (v) NBK_TRY(read_input(operands, "v", v, plan->tokens, values));
  if (v) NBK_TRY(check_same_format(op, "v", v, "k", k->dtype));
  const nbk_rope *rope = known_options.rope;
  if (rope) NBK_TRY(read_rope(op, rope, &self->rope));
  if (rope) NBK_TRY(read_rotation(operands, &self->rope, k, &plan->rope));
  NBK_TRY(read_norms(operands, &known_options, v != NULL, plan));
  plan->slots = nbk_strided_of(slots);
  plan->capacity = keys->cache.pages * keys->cache.page_size;
  plan->has_constant_indices = known_options.flags & NBK_APPEND_CONSTANT_INDICES;
  return nbk_validate_operands(operands, exec, &self->context);
}

static nbk_status prepare(nbk_append_call *self, bool has_slots) {
  if (self->plan.tokens == 0) return NBK_OK;
  NBK_TRY(nbk_find_faults(&self->context, &self->plan.faults));
  if (self->context.on_gpu || self->plan.faults.word) return NBK_OK;
  return check_indices(self->operands.op, &self->plan, has_slots);
}

nbk_status nbk_prepare_append(nbk_append_call *self) { return prepare(self, true); }

nbk_status nbk_run_append(const nbk_append_call *self) {
  if (self->plan.tokens == 0) return NBK_OK;
  if (self->context.on_gpu) return nbk_append_cuda(&self->plan, &self->context);
  nbk_append_cpu(&self->plan);
  return NBK_OK;
}

nbk_status nbk_cache_append(const nbk_exec *exec, const nbk_cache *k_cache,
                            const nbk_cache *v_cache, const nbk_view *k, const nbk_view *v,
                            const nbk_view *slots, const nbk_cache_append_options *options) {
  nbk_append_call self = {.operands.op = __func__};
  NBK_TRY(nbk_plan_append(&self, exec, k_cache, v_cache, k, v, slots, options));
  NBK_TRY(nbk_prepare_append(&self));
  return nbk_run_append(&self);
}

nbk_status nbk_rope_apply(const nbk_exec *exec, const nbk_rope *rope,
                          const nbk_rope_apply_options *options) {
  nbk_rope_apply_options known;
  NBK_TRY(nbk_read_flagged(__func__, "options", options, FIRST_APPLY_OPTIONS_SIZE, &known,
                           sizeof known, NBK_APPEND_CONSTANT_INDICES | NBK_APPEND_WEIGHT_PLUS_ONE));
  const norm_settings settings = {known.flags, known.epsilon, known.reserved};
  NBK_TRY(check_settings(__func__, settings, known.norm != NULL));
  NBK_REQUIRE_POINTER(__func__, rope);
  nbk_append_call self = {.operands.op = __func__};
  NBK_TRY(read_rope(__func__, rope, &self.rope));
  const nbk_view *q = &self.rope.q;
  if (!nbk_if_present(q)) return NBK_FAIL(NBK_INVALID, __func__, "rope->q is absent");
  // The rotation is checked against q's shape, so q is checked first, and listed later.
  NBK_TRY(nbk_add_operand(&(nbk_operands){.op = __func__}, q,
                          (nbk_role){"rope", "q", NBK_HOLDS_FLOATS, 3, {-1, -1, -1}, false}));
  nbk_append_plan *plan = &self.plan;
  NBK_TRY(read_rotation(&self.operands, &self.rope, q, &plan->rope));
  NBK_TRY(
      read_norm(&self.operands, "norm", known.norm, plan->rope.q_size, settings, &plan->q_norm));
  NBK_TRY(nbk_validate_operands(&self.operands, exec, &self.context));
  if (nbk_view_count(q) == 0) return NBK_OK;

  // An append of no heads in q's format. With positions for slots, a negative one is padding.
  plan->tokens = q->shape[0];
  plan->capacity = INT64_MAX;
  plan->has_constant_indices = known.flags & NBK_APPEND_CONSTANT_INDICES;
  plan->sides[NBK_SIDE_K].in.part.format = plan->rope.q.part.format;
  plan->slots = plan->rope.positions;
  NBK_TRY(prepare(&self, false));
  return nbk_run_append(&self);
}
