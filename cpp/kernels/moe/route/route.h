// Chooses each token's experts from a router's logits, z:
//
//   s = score(z), over the row
//   ids = the k experts with the highest s + selection_bias, best first; ties go to the lower id
//   weights = s[ids], over their sum if renormalised, times `scale` and expert_scales[ids]
//
// A softmax over only the chosen logits, as in gpt-oss, is a renormalised softmax. With the other
// scores 1e-20 is added to the sum, as in DeepSeek's models. A sum of 0 gives weights of 0.
//
// Shapes     logits is [T, E], for any T and E from 1 to 1,024. ids and weights are [T, k]. k is at
//            most 64 and, unless ids are given, at most the experts that may be chosen.
// Formats    ids are i32 or i64. The other views are f16, bf16 or f32.
// Order      Without a selection bias, experts are ordered by z itself, so scores that underflow or
//            saturate make no ties. +infinity counts as the greatest f32, and -0 as +0.
// Masks      An expert whose logit or bias is -infinity comes after all others, and adds nothing to
//            its group's score. With such a logit its weight is 0.
// Groups     They are scored by s + selection_bias, and ties go to the lower group. An expert of a
//            group that is not kept is never chosen, but still counts in a softmax over the row.
// Given ids  A negative one is padding: its weight is 0, and it adds nothing to the sum. An expert
//            that is named twice counts twice. There can be no selection bias or groups.
// Faults     A NaN logit or bias, and a row with nothing above -infinity, are NBK_FAULT_LOGITS. A
//            given id of E or more is NBK_FAULT_INDEX (see exec.h). With a status word NaN counts
//            as -infinity, and such an id as padding. Without, a GPU also makes the token's weights
//            NaN. Either way the ids that it chooses are distinct and in range.
// Precision  f32, rounded once to `weights`.
// Same bits  A token's ids and weights depend on its row only.
// Strides    Any, and any alignment. The outputs overlap nothing.
// Workspace  None.
#ifndef NIBKERN_KERNELS_MOE_ROUTE_ROUTE_H
#define NIBKERN_KERNELS_MOE_ROUTE_ROUTE_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

enum {
  NBK_ROUTE_RENORMALIZE = 1,
  NBK_ROUTE_GROUP_BEST_TWO = 2,  // A group scores the sum of its two best, instead of its best.
  NBK_ROUTE_GIVEN_IDS = 4,       // `ids` is read, and only the weights are written.
};

typedef int32_t nbk_route_score;
enum {
  NBK_ROUTE_SOFTMAX = 0,
  NBK_ROUTE_SIGMOID = 1,
  NBK_ROUTE_SQRT_SOFTPLUS = 2,
};

// NULL pointers are absent.
typedef struct nbk_route_options {
  uint32_t struct_size;  // sizeof(nbk_route_options)
  uint32_t flags;
  const nbk_view *selection_bias;  // [E]
  const nbk_view *expert_scales;   // [E]
  nbk_route_score score;
  float scale;  // Finite. 0 means 1.
  // The experts form `groups` equal runs, and only those in the `kept_groups` best may be chosen.
  // Both are 0 without groups.
  int32_t groups;
  int32_t kept_groups;
} nbk_route_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_route(const nbk_exec *exec, const nbk_view *ids, const nbk_view *weights,
                             const nbk_view *logits, const nbk_route_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_MOE_ROUTE_ROUTE_H
