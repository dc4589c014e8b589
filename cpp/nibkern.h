// The core of nibkern: formats, tensors and kernels. It compiles as C11 and C++17 with no CUDA
// header. The optional libraries have headers of their own: those in <nibkern/io/...> and
// <nibkern/comm/...>, and <nibkern/tensor/dlpack.h>.
#ifndef NIBKERN_H
#define NIBKERN_H

#include <nibkern/kernels/ops.h>
#include <nibkern/kernels/warm_up.h>
#include <nibkern/tensor/copy.h>
#include <nibkern/tensor/device.h>
#include <nibkern/tensor/device_types.h>
#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/parts.h>
#include <nibkern/tensor/quantized.h>
#include <nibkern/tensor/status.h>
#include <nibkern/tensor/tensor.h>
#include <nibkern/tensor/version.h>
#include <nibkern/tensor/view.h>
#include <nibkern/tensor/view_types.h>
#include <nibkern/types/types.h>

#endif  // NIBKERN_H
