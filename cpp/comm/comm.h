// Scatters a tensor among the ranks of an NCCL communicator, and gathers it back. Each rank is a
// process or a thread with a GPU of its own. The all-reduce, at the end, has its own rules for
// tensors and the workspace. docs/multi-gpu.md has examples.
//
// Every rank makes the same calls in the same order, outside any NCCL group, and with the same
// split, root, options, formats and whole shape. Strides, workspace and where `in` lies may differ.
//
// Tensors    One side is this rank's shard, shaped as nbk_shard_describe says. The other is the
//            whole tensor; on a rank that does not hold it, its pointers and strides are not read.
// Formats    Plain `out` and `in` may differ. They convert as in nbk_cast, and the narrower format
//            travels. The formats of quantized ones must be equal.
// out        On the communicator's GPU, apart from `in`. Any strides that hold no place twice, but
//            sub-byte rows are contiguous.
// in         Any strides, on that GPU or in host memory. With host memory the call allocates a
//            stream and one chunk, blocks until all of `in` is read, and cannot be captured.
// Workspace  nbk_comm_workspace's bytes, on that GPU. A rank needs none if the split is along the
//            first axis and its tensors are on the GPU, of one format, and contiguous with rows of
//            whole bytes.
// Checked    The default. The ranks first compare their arguments: a mismatch, or one rank's bad
//            argument, fails on every rank, writes nothing and leaves the communicator usable. The
//            call allocates under 1 KB a rank, and blocks until the stream's work is done. Only a
//            NULL communicator and a stream under capture are refused without telling the others.
// Unchecked  The call queues its work and can be captured in a graph. It blocks only while NCCL
//            takes the work, which the first time includes connecting. A mismatch may hang or give
//            wrong data.
//
// After NBK_TIMEOUT or NBK_DEVICE_FAILURE, `out` is undefined and the stream may never finish: call
// nbk_comm_abort before freeing or waiting for anything. On a blocking communicator NCCL itself may
// wait for a dead rank without limit.
#ifndef NIBKERN_COMM_COMM_H
#define NIBKERN_COMM_COMM_H

#include <nibkern/comm/shard.h>
#include <nibkern/tensor/exec.h>

NBK_BEGIN_C

struct ncclComm;  // An ncclComm_t points to one.

enum {
  NBK_COMM_UNCHECKED = 1,  // For the three transfers and the all-reduce.
  NBK_COMM_BLOCKING = 2,   // For nbk_comm_create.
};

// One value can serve every call on a communicator. NULL means all zeros.
typedef struct nbk_comm_options {
  uint32_t struct_size;  // sizeof(nbk_comm_options)
  uint32_t flags;
  int64_t timeout_ms;   // For each wait on other ranks, which may differ in it. 0 means a minute.
  int64_t chunk_bytes;  // The largest message: a multiple of 256, up to 2^40. 0 means 16 MiB.
} nbk_comm_options;

// An ncclUniqueId. One rank makes it and passes it to the others. This layout is frozen.
typedef struct nbk_comm_id {
  char bytes[128];
} nbk_comm_id;

// Starts NCCL's listening thread, so this process must live until every rank has joined.
NBK_API nbk_status nbk_comm_make_id(nbk_comm_id *out);

// Makes `device` the thread's current GPU, calls nbk_warm_up, and blocks until all ranks have
// joined. The communicator is an ordinary ncclComm_t, non-blocking by default. With one made
// elsewhere, call nbk_warm_up yourself: loading a kernel can wait for a dead rank without limit.
NBK_API nbk_status nbk_comm_create(struct ncclComm **out, const nbk_comm_id *id, nbk_device device,
                                   int32_t rank, int32_t ranks, const nbk_comm_options *options);

// Blocks until the communicator's work is done, and frees it; on failure, aborts it. Destroy the
// graphs that use it before this or nbk_comm_abort. Both allow NULL.
NBK_API nbk_status nbk_comm_destroy(struct ncclComm *comm, const nbk_comm_options *options);

// Stops the communicator's work, which lets its streams finish, and frees it.
NBK_API void nbk_comm_abort(struct ncclComm *comm);

// Blocks until the stream's work is done, NCCL reports an error, or the deadline passes.
NBK_API nbk_status nbk_comm_wait(struct ncclComm *comm, void *stream,
                                 const nbk_comm_options *options);

// After a call of your own to NCCL on a non-blocking communicator, such as ncclBroadcast: blocks
// until its work is on the stream, NCCL reports an error, or the deadline passes. Until then later
// launches could overtake it. This is allowed during a capture.
NBK_API nbk_status nbk_comm_settle(struct ncclComm *comm, const nbk_comm_options *options);

// Enough for any transfer or all-reduce with these options, whatever the size of its tensors.
NBK_API nbk_status nbk_comm_workspace(uint64_t *bytes, int32_t ranks,
                                      const nbk_comm_options *options);

// Each rank's `out` gets its shard of the root's `in`.
NBK_API nbk_status nbk_comm_scatter(const nbk_exec *exec, const nbk_quantized *out,
                                    const nbk_quantized *in, const nbk_split *split, int32_t root,
                                    struct ncclComm *comm, const nbk_comm_options *options);

// The root's `out` gets every rank's `in`. What several ranks hold comes from the first of them.
NBK_API nbk_status nbk_comm_gather(const nbk_exec *exec, const nbk_quantized *out,
                                   const nbk_quantized *in, const nbk_split *split, int32_t root,
                                   struct ncclComm *comm, const nbk_comm_options *options);

// A gather to every rank.
NBK_API nbk_status nbk_comm_all_gather(const nbk_exec *exec, const nbk_quantized *out,
                                       const nbk_quantized *in, const nbk_split *split,
                                       struct ncclComm *comm, const nbk_comm_options *options);

// Every rank's `out` gets ((in of rank 0 + in of rank 1) + ...) + residual, as nbk_ordered_sum
// computes it: in f32, rounded once. An element's bits depend on those values alone, and not on its
// place, the tensor's size, the options or the links. It is checked or unchecked as a transfer is,
// but has its own rules for the rest:
//
// Tensors    Of one shape, contiguous, and on the communicator's GPU. Each is f32, f16 or bf16.
//            `out` may be exactly `in` or `residual`, and otherwise is apart from them.
// residual   NULL on every rank, or the same values on every rank, as an earlier `out` has. No call
//            compares them, and where they differ the result may have any rank's.
// Workspace  Always nbk_comm_workspace's bytes.
// PDL        The call uses none. It ends in a kernel, so the next op may have NBK_EXEC_OVERLAP.
NBK_API nbk_status nbk_comm_all_reduce(const nbk_exec *exec, const nbk_view *out,
                                       const nbk_view *in, const nbk_view *residual,
                                       struct ncclComm *comm, const nbk_comm_options *options);

NBK_END_C

#endif  // NIBKERN_COMM_COMM_H
