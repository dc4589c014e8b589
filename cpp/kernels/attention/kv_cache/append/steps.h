// The append an element at a time, for any strides. Both back ends use this code: the CPU as one
// lane, and the GPU as a warp of them.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_STEPS_H
#define CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_STEPS_H

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/attention/kv_cache/append/plan.h"
#include "cpp/kernels/common/math/hadamard.h"
#include "cpp/kernels/common/math/scale_rules.h"

// Positions with which a token is not rotated: it stays as it is, or its q and k become NaN.
enum { NBK_NO_POSITION = -1, NBK_POISONED_POSITION = -2 };

typedef struct nbk_token {
  int64_t index;
  int64_t slot;           // Negative if it is not stored.
  nbk_position position;  // Axis 0 says whether it is rotated.
} nbk_token;

// What one lane does of one group of one head, or of its tail.
typedef struct nbk_task {
  nbk_token token;
  int64_t head;
  int64_t group;
  int64_t lane;
  int64_t lanes;
  float inverse_rms;  // Of the head, if it has a norm.
} nbk_task;

// Reports a bad slot or position, and gives what is then done with the token.
NBK_INLINE nbk_token nbk_vet_token(nbk_token token, bool lacks_position, int64_t capacity,
                                   const nbk_faults *faults) {
  if (lacks_position) token.position.of[0] = NBK_NO_POSITION;
  if (token.slot >= capacity || (token.slot >= 0 && lacks_position)) {
    const bool lacks_slot = token.slot >= capacity;
    nbk_report_fault(*faults, lacks_slot ? NBK_BAD_SLOT : NBK_BAD_POSITION);
    if (lacks_position && faults->poisons) token.position.of[0] = NBK_POISONED_POSITION;
    if (lacks_slot || !faults->poisons) token.slot = -1;
  }
  return token;
}

// `axes` is the rope's, for kernels that know it as a constant.
NBK_INLINE nbk_token nbk_find_token(const nbk_append_plan *plan, int64_t index, int32_t axes) {
  nbk_token token = {index, nbk_load_index(&plan->slots, 0, index), {{NBK_NO_POSITION}}};
  bool lacks_position = false;
  NBK_UNROLL
  for (int32_t axis = 0; axis < NBK_ROPE_AXES; ++axis) {
    if (axis >= axes) continue;
    token.position.of[axis] = nbk_load_index(&plan->rope.positions, axis, index);
    lacks_position |= (uint64_t)token.position.of[axis] >= (uint64_t)plan->rope.table_rows;
  }
  return nbk_vet_token(token, lacks_position, plan->capacity, &plan->faults);
}

// As much of a quantization as its rules look at. Inlined, it never leaves the registers.
NBK_INLINE void nbk_describe_rules(const nbk_append_side *side, nbk_quantizer *rules) {
  __builtin_memset(rules, 0, sizeof *rules);
  rules->layout.parts[NBK_PART_CODES].format = side->cache.data.part.format;
  rules->layout.parts[NBK_PART_SCALES] = side->cache.scales.part;
  rules->layout.parts[NBK_PART_ZERO_POINTS] = side->cache.zero_points.part;
  rules->lowest_code = side->lowest_code;
  rules->highest_code = side->highest_code;
  rules->least_scale = side->least_scale;
  rules->greatest_scale = side->greatest_scale;
}

NBK_INLINE nbk_group nbk_choose_cache_group(const nbk_quantizer *rules,
                                            const nbk_cache_layout *cache, nbk_cache_row row,
                                            int64_t group, nbk_range range, bool writes) {
  nbk_row place = {{0}};
  place.at[NBK_PART_SCALES] = nbk_cache_position(&cache->scales, row, group);
  place.at[NBK_PART_ZERO_POINTS] = nbk_cache_position(&cache->zero_points, row, group);
  return nbk_choose_group(rules, &place, range, 0, writes);
}

// One head of Q, K or V, as it is given.
typedef struct nbk_head {
  const nbk_part *in;
  int64_t start;
  int64_t rope_offset;
  const nbk_head_norm *norm;  // Or NULL.
  float inverse_rms;
} nbk_head;

NBK_INLINE nbk_head nbk_task_head(const nbk_append_plan *plan, int side, nbk_task task) {
  const nbk_strided *in = &plan->sides[side].in;
  const nbk_head_norm *norm = &plan->norms[side];
  const nbk_head head = {&in->part, nbk_row_start(in, 0, task.token.index, task.head),
                         plan->rope.offset, norm->size > 0 ? norm : NULL, task.inverse_rms};
  return head;
}

NBK_INLINE nbk_head nbk_task_query_head(const nbk_append_plan *plan, nbk_task task) {
  const nbk_strided *in = &plan->rope.q;
  const nbk_head head = {&in->part, nbk_row_start(in, 0, task.token.index, task.head),
                         plan->rope.q_offset, plan->q_norm.size > 0 ? &plan->q_norm : NULL,
                         task.inverse_rms};
  return head;
}

// An element before RoPE, in its own format. `column` counts from the first rotary element.
NBK_INLINE float nbk_unrotated(const nbk_head *head, int64_t column) {
  const int64_t index = head->rope_offset + column;
  const float value = nbk_load_float(head->in, head->start + index * head->in->step);
  if (!head->norm || index >= head->norm->size) return value;
  const nbk_part *weights = &head->norm->weights.part;
  const float weight =
      weights->data ? nbk_load_float(weights, weights->start + index * weights->step) : 0;
  return nbk_round_into(head->in, 0, nbk_normalised(head->norm, value, head->inverse_rms, weight),
                        false);
}

// The same after RoPE, which leaves it as it is if the position is negative.
NBK_INLINE float nbk_rotated(const nbk_rotation *rope, const nbk_head *head, int64_t column,
                             nbk_position position) {
  const float own = nbk_unrotated(head, column);
  if (position.of[0] == NBK_POISONED_POSITION) return NAN;
  if (position.of[0] < 0 || column < 0 || column >= 2 * rope->pairs) return own;
  const bool is_first = rope->interleaves ? column % 2 == 0 : column < rope->pairs;
  const int64_t apart = rope->interleaves ? 1 : rope->pairs;
  const int64_t pair = rope->interleaves ? column / 2 : column - (is_first ? 0 : apart);
  const nbk_cache_row row = {0, 0, nbk_row_of_pair(rope, position, pair)};
  const float turned = nbk_rope_rotate(
      own, nbk_unrotated(head, column + (is_first ? apart : -apart)),
      nbk_load_float(&rope->cos.part, nbk_cache_position(&rope->cos, row, pair)),
      nbk_load_float(&rope->sin.part, nbk_cache_position(&rope->sin, row, pair)), is_first);
  return nbk_round_into(head->in, 0, turned, false);
}

NBK_INLINE float nbk_task_input(const nbk_append_plan *plan, int side, nbk_task task,
                                int64_t column) {
  const nbk_head head = nbk_task_head(plan, side, task);
  if (side != NBK_SIDE_K) task.token.position.of[0] = NBK_NO_POSITION;
  return nbk_rotated(&plan->rope, &head, column - head.rope_offset, task.token.position);
}

// The Hadamard block that a lane rotated last.
typedef struct nbk_rotated_block {
  int64_t first;  // Column, or -1 for none.
  float values[NBK_LARGEST_HADAMARD];
} nbk_rotated_block;

// An element as it is quantized.
NBK_INLINE float nbk_task_value(const nbk_append_plan *plan, int side, nbk_task task,
                                int64_t column, nbk_rotated_block *block) {
  const int32_t size = plan->sides[side].cache.hadamard;
  if (size == 0) return nbk_task_input(plan, side, task, column);
  const int64_t first = column & -(int64_t)size;
  if (block->first != first) {
    for (int32_t i = 0; i < size; ++i)
      block->values[i] = nbk_task_input(plan, side, task, first + i);
    nbk_hadamard(block->values, size, size);
    block->first = first;
  }
  return block->values[column - first];
}

NBK_INLINE nbk_cache_row nbk_task_row(const nbk_cache_layout *cache, nbk_task task) {
  const nbk_cache_row row = {task.token.slot / cache->page_size, task.token.slot % cache->page_size,
                             task.head};
  return row;
}

NBK_INLINE nbk_range nbk_task_range(const nbk_append_plan *plan, int side, nbk_task task,
                                    nbk_rotated_block *block) {
  const nbk_cache_layout *cache = &plan->sides[side].cache;
  const int64_t end = nbk_min((task.group + 1) * cache->group, cache->data_size);
  nbk_range range = {0, 0};
  if (!cache->is_per_token) return range;
  for (int64_t column = task.group * cache->group + task.lane; column < end; column += task.lanes)
    range = nbk_include(range, nbk_task_value(plan, side, task, column, block));
  return range;
}

// `range` is that of all lanes. A lane takes two elements at a time, so that it owns whole bytes.
NBK_INLINE void nbk_task_store(const nbk_append_plan *plan, int side, nbk_task task,
                               nbk_range range, nbk_rotated_block *block) {
  const nbk_cache_layout *cache = &plan->sides[side].cache;
  const nbk_format format = cache->data.part.format;
  const nbk_cache_row row = nbk_task_row(cache, task);
  nbk_quantizer rules;
  nbk_describe_rules(&plan->sides[side], &rules);
  const nbk_group group =
      cache->is_per_token
          ? nbk_choose_cache_group(&rules, cache, row, task.group, range, task.lane == 0)
          : nbk_cache_group(cache, row, 0);
  const int64_t start = nbk_cache_position(&cache->data, row, 0);
  const int64_t end = nbk_min((task.group + 1) * cache->group, cache->data_size);
  for (int64_t column = task.group * cache->group + 2 * task.lane; column < end;
       column += column % 2 == 0 ? 1 : 2 * task.lanes - 1) {
    const float level =
        nbk_level_for(&rules.layout, group, nbk_task_value(plan, side, task, column, block));
    nbk_write_bits(cache->data.part.data, (start + column) * format.bits, format.bits,
                   nbk_encode(format, level, nbk_cache_overflow(cache), NBK_ROUND_NEAREST_EVEN));
  }
}

NBK_INLINE void nbk_task_tail(const nbk_append_plan *plan, nbk_task task) {
  const nbk_cache_layout *cache = &plan->sides[NBK_SIDE_K].cache;
  const int64_t start = nbk_cache_position(&cache->tail, nbk_task_row(cache, task), 0);
  for (int64_t i = task.lane; i < cache->head_size - cache->data_size; i += task.lanes) {
    nbk_round_as(NBK_BF16, &cache->tail.part, start + i,
                 nbk_task_input(plan, NBK_SIDE_K, task, cache->data_size + i), true);
  }
}

// Lanes take a head of q from its first rotary element to its end, and then the elements before
// that one, whose columns are negative.
NBK_INLINE int64_t nbk_query_column(const nbk_rotation *rope, int64_t index) {
  return index < rope->q_size - rope->q_offset ? index : index - rope->q_size;
}

// A lane reads both elements of a pair before it writes either, so q_out may be q.
NBK_INLINE void nbk_task_query(const nbk_append_plan *plan, nbk_task task) {
  const nbk_rotation *rope = &plan->rope;
  const nbk_head head = nbk_task_query_head(plan, task);
  const nbk_part *out = &rope->q_out.part;
  const int64_t to =
      nbk_row_start(&rope->q_out, 0, task.token.index, task.head) + rope->q_offset * out->step;
  for (int64_t pair = task.lane; 2 * pair < rope->q_size; pair += task.lanes) {
    const bool is_split = !rope->interleaves && pair < rope->pairs;
    const int64_t index = is_split ? pair : 2 * pair;
    const int64_t first = nbk_query_column(rope, index);
    const int64_t second =
        nbk_query_column(rope, nbk_min(index + (is_split ? rope->pairs : 1), rope->q_size - 1));
    const float x = nbk_rotated(rope, &head, first, task.token.position);
    const float y = nbk_rotated(rope, &head, second, task.token.position);
    nbk_round_into(out, to + first * out->step, x, true);
    nbk_round_into(out, to + second * out->step, y, true);
  }
}

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_STEPS_H
