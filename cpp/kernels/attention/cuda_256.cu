// A file for each size of head, so that they compile side by side.
#include "cpp/kernels/attention/kernel.cuh"

template nbk::attention::CompiledList nbk::attention::compiled_variants<256>();
