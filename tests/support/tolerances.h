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

#endif  // TESTS_SUPPORT_TOLERANCES_H
