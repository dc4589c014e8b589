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

#endif  // TESTS_SUPPORT_TOLERANCES_H
