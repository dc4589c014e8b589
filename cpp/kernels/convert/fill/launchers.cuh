// The two kernel families of a fill.
#ifndef CPP_KERNELS_CONVERT_FILL_LAUNCHERS_CUH
#define CPP_KERNELS_CONVERT_FILL_LAUNCHERS_CUH

#include "cpp/kernels/convert/fill/plan.h"

namespace nbk::fill {

bool suits_rows(const nbk_fill_plan &plan);

nbk_status launch_rows(const nbk_fill_plan &plan, const nbk_launch_context &context);
nbk_status launch_general(const nbk_fill_plan &plan, const nbk_launch_context &context);

nbk_status preload_rows(nbk_queue queue);
nbk_status preload_general(nbk_queue queue);

}  // namespace nbk::fill

#endif  // CPP_KERNELS_CONVERT_FILL_LAUNCHERS_CUH
