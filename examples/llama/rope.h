// RoPE's settings, and the table that they give.
#ifndef EXAMPLES_LLAMA_ROPE_H
#define EXAMPLES_LLAMA_ROPE_H

#include <nibkern.h>

enum { LLAMA_MAX_HEAD_SIZE = 512 };

// Which pairs are slowed: by default the long wavelengths, as in Llama 3.
typedef enum llama_rope_scaling {
  LLAMA_ROPE_LLAMA3,
  LLAMA_ROPE_LINEAR,
  LLAMA_ROPE_YARN
} llama_rope_scaling;

typedef struct llama_rope {
  double theta;
  double factor;  // Slows the pairs. 0 for no scaling.
  // A pair that turns fewer times than the first in the original context is slowed in full, and one
  // that turns more than the second is not. YaRN calls them beta_slow and beta_fast.
  double low_frequency_factor;
  double high_frequency_factor;
  double original_length;
  llama_rope_scaling scaling;
  double attention_factor;  // YaRN multiplies the table by this,
  bool truncates;           // and may widen its ramp to whole pairs.
  // Of each pair's frequency, or zeros. GGUF stores Llama 3's scaling so.
  float divisors[LLAMA_MAX_HEAD_SIZE / 2];
  int64_t size;           // The elements of a head that the table is for. 0 for all.
  int64_t still_pairs;    // The last of their pairs, which do not turn.
  bool interleaves;       // A pair's elements are neighbours.
  double mscale_all_dim;  // A key of YaRN's, with which MLA scales its scores.
} llama_rope;

typedef struct llama_rope_rules {
  double theta;  // The default.
  int64_t head_size;
  bool may_be_partial;  // partial_rotary_factor may shorten the table.
} llama_rope_rules;

// Reads them from config.json's root, and raises `max_positions` to the context that scaling gives.
struct json_t;
bool llama_read_rope(llama_rope *out, int64_t *max_positions, const struct json_t *root,
                     llama_rope_rules rules);

// out[positions][size]: cosines, then sines.
void llama_rope_table(float *out, const llama_rope *rope, int64_t positions, int64_t size);

#endif  // EXAMPLES_LLAMA_ROPE_H
