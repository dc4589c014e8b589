// Every op's contract. This is also the one list of ops: the build reads these lines to make
// nbk_warm_up, and the stand-ins of a build without CUDA.
#ifndef NIBKERN_KERNELS_OPS_H
#define NIBKERN_KERNELS_OPS_H

#include <nibkern/kernels/attention/append_attention/append_attention.h>
#include <nibkern/kernels/attention/attention.h>
#include <nibkern/kernels/attention/kv_cache/append/append.h>
#include <nibkern/kernels/attention/kv_cache/copy_pages/copy_pages.h>
#include <nibkern/kernels/attention/kv_cache/gather/gather.h>
#include <nibkern/kernels/attention/merge/merge.h>
#include <nibkern/kernels/convert/cast/cast.h>
#include <nibkern/kernels/convert/dequantize/dequantize.h>
#include <nibkern/kernels/convert/fill/fill.h>
#include <nibkern/kernels/convert/quantize/quantize.h>
#include <nibkern/kernels/convert/unpack/unpack.h>
#include <nibkern/kernels/layers/embed/embed.h>
#include <nibkern/kernels/layers/gate/gate.h>
#include <nibkern/kernels/layers/ordered_sum/ordered_sum.h>
#include <nibkern/kernels/layers/rms_norm/rms_norm.h>
#include <nibkern/kernels/matmul/matmul.h>
#include <nibkern/kernels/matmul/pack/pack.h>
#include <nibkern/kernels/moe/moe.h>
#include <nibkern/kernels/moe/route/route.h>
#include <nibkern/kernels/moe/routed_moe/routed_moe.h>
#include <nibkern/kernels/moe/stack/stack.h>
#include <nibkern/kernels/recurrent/conv/conv.h>
#include <nibkern/kernels/recurrent/delta/delta.h>
#include <nibkern/kernels/sampling/adjust_logits/adjust_logits.h>
#include <nibkern/kernels/sampling/argmax/argmax.h>
#include <nibkern/kernels/sampling/logprobs/logprobs.h>
#include <nibkern/kernels/sampling/sample/sample.h>
#include <nibkern/kernels/sampling/verify_drafts/verify_drafts.h>

#endif  // NIBKERN_KERNELS_OPS_H
