#include "examples/llama/rope.h"

#include <math.h>

#include "examples/llama/keys.h"

// The key beside the settings wins over the one among them.
static bool read_original_length(llama_rope *out, const json_t *root, const json_t *settings,
                                 int64_t max_positions) {
  const char *key = "original_max_position_embeddings";
  return llama_read_number(&out->original_length, nbk_config_get(root, key) ? root : settings, key,
                           (double)max_positions);
}

static bool read_llama3(llama_rope *out, const json_t *settings) {
  TRY(llama_read_number(&out->factor, settings, "factor", 0));
  TRY(llama_read_number(&out->low_frequency_factor, settings, "low_freq_factor", 0));
  TRY(llama_read_number(&out->high_frequency_factor, settings, "high_freq_factor", 0));
  return out->high_frequency_factor >= out->low_frequency_factor ||
         FAIL("high_freq_factor must not be below low_freq_factor");
}

// YaRN's settings count as absent when they are 0.
static bool read_yarn_number(double *out, const json_t *settings, const char *key,
                             double fallback) {
  *out = fallback;
  return !llama_is_set(nbk_config_get(settings, key)) || llama_read_number(out, settings, key, 0);
}

static bool read_yarn(llama_rope *out, const json_t *settings, int64_t max_positions) {
  double mscale, all_dim;
  out->scaling = LLAMA_ROPE_YARN;
  TRY(llama_read_number(&out->factor, settings, "factor",
                        (double)max_positions / out->original_length));
  TRY(read_yarn_number(&out->low_frequency_factor, settings, "beta_slow", 1));
  TRY(read_yarn_number(&out->high_frequency_factor, settings, "beta_fast", 32));
  TRY(read_yarn_number(&mscale, settings, "mscale", 0));
  TRY(read_yarn_number(&all_dim, settings, "mscale_all_dim", 0));
  TRY(llama_read_flag(&out->truncates, settings, "truncate",
                      !json_object_get(settings, "truncate")));
  out->mscale_all_dim = all_dim;
  const double growth = 0.1 * log(fmax(out->factor, 1));
  const double usual =
      mscale > 0 && all_dim > 0 ? (1 + mscale * growth) / (1 + all_dim * growth) : 1 + growth;
  return llama_read_number(&out->attention_factor, settings, "attention_factor", usual);
}

static const json_t *type_in(const json_t *settings) {
  const json_t *type = nbk_config_get(settings, "rope_type");
  return type ? type : nbk_config_get(settings, "type");
}

// Proportional RoPE keeps a whole head's pairs and frequencies, and stops the slowest. Any other
// treats the first part of a head as a head of its own.
static bool read_fraction(llama_rope *out, const json_t *root, const json_t *settings,
                          llama_rope_rules rules) {
  const char *key = "partial_rotary_factor";
  const json_t *holder = nbk_config_get(settings, key) ? settings : root;
  double fraction;
  TRY(llama_read_number(&fraction, holder, key, 1));
  if (fraction == 1) return true;
  const int64_t size = (int64_t)(fmin(fraction, 1) * (double)rules.head_size);
  if (fraction < 1 && nbk_config_is(type_in(settings), "proportional")) {
    out->still_pairs = rules.head_size / 2 - size / 2;
    return true;
  }
  out->size = size;
  return (rules.may_be_partial && fraction < 1 && size > 0 && size % 2 == 0) ||
         llama_refuse_key(holder, key);
}

static bool read_scaling(llama_rope *out, int64_t *max_positions, const json_t *root,
                         const json_t *settings) {
  const json_t *type = type_in(settings);
  if (nbk_config_is(type, "proportional")) {
    out->scaling = LLAMA_ROPE_LINEAR;
    return llama_read_number(&out->factor, settings, "factor", 1);
  }
  // Dynamic scaling starts past max_position_embeddings, where the engine does not go.
  if (!type || nbk_config_is(type, "default") || nbk_config_is(type, "dynamic")) return true;
  if (nbk_config_is(type, "linear")) {
    out->scaling = LLAMA_ROPE_LINEAR;
    out->original_length = (double)*max_positions;
    TRY(llama_read_number(&out->factor, settings, "factor", 0));
  } else {
    TRY(read_original_length(out, root, settings, *max_positions));
    if (nbk_config_is(type, "llama3")) return read_llama3(out, settings);
    if (!nbk_config_is(type, "yarn")) {
      return FAIL("rope_type %s is not supported", nbk_config_quote(type).text);
    }
    TRY(read_yarn(out, settings, *max_positions));
  }
  const double stretched = fmin(out->original_length * out->factor, LLAMA_LARGEST_SIZE);
  *max_positions = nbk_max(*max_positions, (int64_t)stretched);
  return true;
}

// transformers 5 writes rope_parameters, with theta inside. Earlier ones write rope_scaling, with
// theta beside it, and the earliest call its rope_type "type". rope_scaling wins unless it is
// empty.
bool llama_read_rope(llama_rope *out, int64_t *max_positions, const json_t *root,
                     llama_rope_rules rules) {
  const char *key =
      llama_is_set(nbk_config_get(root, "rope_scaling")) ? "rope_scaling" : "rope_parameters";
  const json_t *settings = nbk_config_get(root, key);
  // Settings for each type of layer are for other families.
  if ((settings && !json_is_object(settings)) || json_object_get(settings, "full_attention") ||
      json_object_get(settings, "sliding_attention")) {
    return llama_refuse_key(root, key);
  }
  // First, since a misspelt type would be blamed on the fraction that only the right one allows.
  TRY(read_scaling(out, max_positions, root, settings));
  TRY(read_fraction(out, root, settings, rules));
  key = "rope_theta";
  return llama_read_number(&out->theta, nbk_config_get(settings, key) ? settings : root, key,
                           rules.theta);
}

// How often pair 0 turns in the original context.
static double most_turns(const llama_rope *rope) { return rope->original_length / (2 * acos(-1)); }

// YaRN's ramp is linear in the pair's index, where Llama 3's is linear in its frequency.
static double yarn_ramp(const llama_rope *rope, double pair, double pairs) {
  double first = pairs * log(most_turns(rope) / rope->high_frequency_factor) / log(rope->theta);
  double last = pairs * log(most_turns(rope) / rope->low_frequency_factor) / log(rope->theta);
  first = fmax(rope->truncates ? floor(first) : first, 0);
  last = fmin(rope->truncates ? ceil(last) : last, 2 * pairs - 1);
  return (pair - first) / (last == first ? 0.001 : last - first);
}

static double frequency_of(const llama_rope *rope, double pair, double pairs) {
  const double frequency = pow(rope->theta, -pair / pairs);
  if (rope->factor == 0) return frequency;
  double kept = 0;
  if (rope->scaling == LLAMA_ROPE_YARN) kept = 1 - yarn_ramp(rope, pair, pairs);
  if (rope->scaling == LLAMA_ROPE_LLAMA3) {
    kept = (most_turns(rope) * frequency - rope->low_frequency_factor) /
           (rope->high_frequency_factor - rope->low_frequency_factor);
  }
  kept = fmin(fmax(kept, 0), 1);
  return frequency * (kept + (1 - kept) / rope->factor);
}

void llama_rope_table(float *out, const llama_rope *rope, int64_t positions, int64_t size) {
  const int64_t pairs = size / 2;
  const double gain = rope->scaling == LLAMA_ROPE_YARN ? rope->attention_factor : 1;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    double frequency = frequency_of(rope, (double)pair, (double)pairs);
    if (rope->divisors[0] > 0) frequency /= rope->divisors[pair];
    if (pair >= pairs - rope->still_pairs) frequency = 0;
    for (int64_t position = 0; position < positions; ++position) {
      float *row = out + position * size;
      row[pair] = (float)(gain * cos((double)position * frequency));
      row[pairs + pair] = (float)(gain * sin((double)position * frequency));
    }
  }
}
