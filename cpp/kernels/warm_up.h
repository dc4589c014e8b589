#ifndef NIBKERN_KERNELS_WARM_UP_H
#define NIBKERN_KERNELS_WARM_UP_H

#include <nibkern/tensor/device.h>

NBK_BEGIN_C

// Loads every kernel that the program links onto a GPU, sets up the library's fault word for it,
// and reports a build that has no code for it. Otherwise each is done at its first use, which may
// allocate and wait: call this before capturing graphs or timing. It may block. For host memory
// there is nothing to load.
NBK_API nbk_status nbk_warm_up(nbk_device device);

NBK_END_C

#endif  // NIBKERN_KERNELS_WARM_UP_H
