// Every tolerance of the tests, each with its reason.
#ifndef TESTS_SUPPORT_TOLERANCES_H
#define TESTS_SUPPORT_TOLERANCES_H

// The error of a normal value, in epsilons of the precision it is computed in, times its radius.
// The angle costs up to 0.4, its polynomial 1.5, the radius 1 and the two products 1.
#define NORMAL_EPSILONS 4

// curand_normal rounds an angle of up to 2 pi to f32 and takes the GPU's fast sine of it, which is
// off by about 1e-6 in all; the radius reaches 6.8.
#define NORMAL_AGAINST_CURAND 1e-5

// How many standard errors a statistic may stray. Seeds are fixed, and a sound generator would miss
// in one of 1.7 million.
#define STANDARD_ERRORS 5

// The error of a matmul's sum, in f32 epsilons of the sum of its terms' magnitudes. Zero points and
// offsets count as terms of their own, since a GPU sums them apart. The constant covers decoding,
// scaling and one tensor-core instruction, which truncates 16 products. Truncation does not average
// out: each of K / 16 instructions may lose an epsilon of a partial sum, which for terms of random
// sign is a few times 1 / sqrt(K) of the whole. A column is 1 / K of it, so up to K = 25,000 the
// loss of one is over three times this bound.
#define MATMUL_SUM_EPSILONS(columns) (16 + sqrt((double)(columns)) / 2)

// What fp8 tensor cores add to that, as a share of the sum of the terms' magnitudes. Each of a K
// tile's four instructions cuts its 32 products, and the sum so far, to 13 bits below the largest
// of them. Cuts of either sign partly cancel, and leave about one such bit of the tile's whole for
// each.
#define MATMUL_FP8_SUMS 0x1p-11

// The error of a merged value, in f32 epsilons of the weighted sum of its parts' magnitudes, and of
// a merged lse, in epsilons. An exponential or logarithm costs 2, the share 2, and each part up to
// 1 in the total and 1 in the sum. Rounding a difference of lses is counted apart.
#define MERGE_EPSILONS(parts) (8 + 2 * (double)(parts))

// Attention in two merged pieces against attention in one, with values of up to 1. A GPU rounds the
// weights of each to 11 bits, in different places.
#define MERGED_AGAINST_WHOLE 0x1p-10

// The relative error of a normalised x before it is rounded, in f32 epsilons: half that of the sum
// of squares, 2 for a fast root and 1 for the products. That near a tie it may round either way.
#define MATMUL_NORM_EPSILONS 16

// The error of an activation, in f32 epsilons of its argument. CUDA's erfcf is good to 4 and its
// expf to 2, and the arithmetic around them costs 4 more.
#define ACTIVATION_EPSILONS 8

// No activation is steeper: SiLU reaches 1.10 and GELU 1.13.
#define ACTIVATION_SLOPE 1.13

// The error of a running sum of sampling's masses, in f32 epsilons of their total, and as much
// again for the total itself. An exponential costs 2, and its argument one for each unit of its
// size, whose mean by mass is below the logarithm of the vocabulary, 12. Each mass is then rounded
// by half a step.
#define SAMPLE_EPSILONS 28
#define SAMPLE_MASS_STEP 0x1p-32

// The relative error of a routing weight, in f32 epsilons. A score costs 4, and so does each term
// of the sum that divides it. A GPU rounds that sum 36 times by half of one, and the quotient and
// the two scales cost 3. A softmax also rounds each logit's distance from the peak, by up to
// `spread`.
#define ROUTE_EPSILONS(spread) (29 + (spread))

// What one token of the delta rule adds to the error of a state's row, and to that of o, in f32
// epsilons of the row's length plus |v|. The decay costs up to 6 and beta 3. The unit k costs 3 and
// is used twice, and the products and the update cost 5. Each of the three sums rounds in a few
// lanes, with errors that add as a random walk.
#define DELTA_STEP_EPSILONS(size) (20 + sqrt((double)(size)))

// The error of attention's q . k, in f32 epsilons of the sum of its terms' magnitudes, which may
// all have one sign. The CPU rounds by half an epsilon in each of size / 8 additions to a lane, and
// eight more times to decode, multiply, join the lanes and scale. A tensor core truncates 16
// products to the last bits of the partial sum, which loses up to 4 epsilons of it.
#define ATTENTION_DOT_EPSILONS(size, on_gpu) ((on_gpu) ? 8 + (size) / 4.0 : 4 + (size) / 16.0)

// The error of an element of q after a Hadamard rotation in blocks of n, in f32 epsilons of the sum
// of its terms' magnitudes: half of one for 1 / sqrt(n), for the product and for each level of
// sums.
#define ATTENTION_HADAMARD_EPSILONS(n) (1 + log2(n) / 2)

// The error of the later steps to a score, in f32 epsilons of each thing that they add: the capped
// score, the slope's term and the largest score. Each is rounded, changes base and is summed. A GPU
// may find a tanh from an exponential, whose error is relative to the cap instead of the result.
#define ATTENTION_SCORE_EPSILONS 2
#define ATTENTION_CAP_EPSILONS 4

// The CPU's exponential: half an f32 epsilon for its last sum, and as much for the steps before.
#define ATTENTION_EXP_EPSILONS 1

// The relative error of a row's total, in f32 epsilons. A weight passes through up to four
// exponentials of 2 each, as partial sums are joined, and the additions and the logarithm take the
// rest. The CPU's sums have three short levels. A GPU's thread may add up an eighth of the tiles
// in turn, with errors that add as a random walk.
#define ATTENTION_TOTAL_EPSILONS(tokens, on_gpu) (12 + ((on_gpu) ? 4 + sqrt(tokens) / 8 : 0))

// The same for a weighted sum of values, of its terms' magnitudes. Each of a warp's tensor-core
// instructions truncates it, and that does not average out.
#define ATTENTION_SUM_EPSILONS(tokens, on_gpu) \
  (ATTENTION_TOTAL_EPSILONS(tokens, on_gpu) + ((on_gpu) ? 4 + (tokens) / 128.0 : 0))

// A GPU rounds each weight times V's scale to f16, or to bf16 for a bf16 V. Where it rounds the
// cache's values, it rounds code less zero point, scale, and their product.
#define ATTENTION_F16_ROUNDING 0x1p-11
#define ATTENTION_BF16_ROUNDING 0x1p-8
#define ATTENTION_VALUE_ROUNDINGS 3

// Those roundings are to nearest, so many of them add up to less than this many times the root of
// the sum of their limits' squares, which is seven standard errors or more. That keeps the loss of
// one token among 8,192 equal ones in sight.
#define ATTENTION_ROUNDING_SPREAD 4

// Below f16's normal range a weight times V's scale is off by this much of the largest scale.
#define ATTENTION_WEIGHT_FLOOR 0x1p-38

// The error of attention on a model's layer, as ||error|| / ||result||. In f32 it is that of the
// scores, which are sums of terms of up to a few hundred.
#define MODEL_ATTENTION_F32 0x1p-14
// A GPU rounds each weight, and perhaps each value of V, by up to 2^-8 or 2^-11. On average that is
// under half as much.
#define MODEL_ATTENTION_BF16 0x1p-8
#define MODEL_ATTENTION_F16 0x1p-10
// Where it rounds K to 11 bits, a score's large terms carry that into the exponent.
#define MODEL_ATTENTION_ROUNDED_K 0x1p-7

// The error of the two-layer model's logits, as ||error|| / ||logits||. About 25 roundings lie on
// the way, each of under half of 2^-8 or 2^-11 on average. They add as a random walk, and the gate,
// being a product, doubles them.
#define LLAMA_LOGITS_BF16 (5 * 0x1p-8)
#define LLAMA_LOGITS_F16 (5 * 0x1p-11)
// Several ranks against one. Only the order of f32 sums differs, so a few values round the other
// way, and at worst the roundings after them all differ.
#define LLAMA_LOGITS_RANKS LLAMA_LOGITS_BF16
// A quantized cache adds four roundings of its own relative size, which add and double likewise.
#define LLAMA_LOGITS_CACHE(rounding) (LLAMA_LOGITS_BF16 + 4 * (rounding))

#endif  // TESTS_SUPPORT_TOLERANCES_H
