// Packs one matrix of every expert, such as its gate, into the stack of the rank that holds it.
#ifndef EXAMPLES_LLAMA_STACK_H
#define EXAMPLES_LLAMA_STACK_H

#include "examples/llama/loader.h"

typedef struct llama_expert_matrices {
  const char *module;  // The full name of a layer's experts.
  const char *name;    // What follows that, or follows the expert's number.
  bool is_stacked;     // One tensor has them all.
  bool is_transposed;  // Each is stored as [columns, rows].
  nbk_stack_part part;
  int64_t experts, rows, columns;
  // The shared expert has no number, and takes the last place of rank 0's stack.
  bool is_shared;
  bool leaves_room;  // For that.
} llama_expert_matrices;

// A zeroed stack is made here. Only one matrix at a time is on the device unpacked, and its values
// are checked as llama_place_matrix checks them. This blocks.
bool llama_load_stack(const llama_loader *loader, nbk_stack *stack,
                      const llama_expert_matrices *from);

// The name of the tensor that has this expert's matrix.
void llama_name_expert(char out[LLAMA_NAME_BYTES], const llama_expert_matrices *from,
                       int64_t expert);

#endif  // EXAMPLES_LLAMA_STACK_H
