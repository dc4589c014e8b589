// Rotary position embedding (RoPE), for both back ends.
#ifndef CPP_KERNELS_COMMON_MATH_ROPE_H
#define CPP_KERNELS_COMMON_MATH_ROPE_H

#include "cpp/kernels/common/host/strided.h"

enum { NBK_ROPE_AXES = 3 };  // Of a multimodal position: time, height and width.

typedef struct nbk_rotation {
  nbk_strided positions;  // A row for each axis.
  nbk_strided cos;
  nbk_strided sin;
  nbk_strided q;
  nbk_strided q_out;
  int64_t table_rows;
  int64_t pairs;    // 0 without RoPE.
  int64_t q_heads;  // 0 without q.
  bool interleaves;
  bool interleaves_sections;
  int32_t axes;      // 0 without RoPE, 1 or NBK_ROPE_AXES.
  int64_t offset;    // Of the first rotated element, in a head of k
  int64_t q_offset;  // and of q.
  int64_t q_size;
  int64_t sections[NBK_ROPE_AXES];  // With one axis, it has all the pairs.
} nbk_rotation;

typedef struct nbk_position {
  int64_t of[NBK_ROPE_AXES];
} nbk_position;

// The row of the tables from which a pair takes its angle.
NBK_INLINE int64_t nbk_row_of_pair(const nbk_rotation *rope, nbk_position position, int64_t pair) {
  const int64_t *sections = rope->sections;
  bool is_height = pair >= sections[0];
  bool is_width = pair >= sections[0] + sections[1];
  if (rope->interleaves_sections) {
    // The host keeps multimodal pairs within 32 bits, whose division is far cheaper on a GPU.
    const uint32_t round = (uint32_t)pair / NBK_ROPE_AXES;
    const uint32_t axis = (uint32_t)pair % NBK_ROPE_AXES;
    is_height = axis == 1 && round < sections[1];
    is_width = axis == 2 && round < sections[2];
  }
  return is_width ? position.of[2] : (is_height ? position.of[1] : position.of[0]);
}

// One element of a rotated pair. No product is fused, so the back ends agree.
NBK_INLINE float nbk_rope_rotate(float own, float partner, float cosine, float sine,
                                 bool is_first) {
  const float kept = nbk_product(own, cosine);
  const float taken = nbk_product(partner, is_first ? -sine : sine);
  return kept + taken;
}

#endif  // CPP_KERNELS_COMMON_MATH_ROPE_H
