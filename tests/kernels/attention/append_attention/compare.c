// Runs a rig as two calls, and then from the same contents as one.
#include <math.h>
#include <stdio.h>

#include "tests/kernels/attention/append_attention/rig.h"
#include "tests/support/oracle.h"

#define X(name) #name,
static const char *const names[] = {FUSED_TENSORS(X)};
#undef X

// NOLINTBEGIN(bugprone-macro-parentheses): `i` is being declared.
#define EACH_TENSOR(i, rig)                  \
  for (fused_tensor i = 0; i < TENSORS; ++i) \
    if (fused_has(rig, i))
// NOLINTEND(bugprone-macro-parentheses)

typedef struct comparison {
  fused_rig rig;
  nbk_tensor before[TENSORS];  // Copies of the buffers, on the back end.
  nbk_exec exec;
  bool reports;  // There is a fault, and no status word.
} comparison;

static void restore(const comparison *self) {
  EACH_TENSOR(i, &self->rig) {
    REQUIRE_OK(nbk_copy(&self->exec, &self->rig.tensors[i].buffer.view, &self->before[i].view));
  }
}

static void finish(const comparison *self, nbk_status status, const char *way) {
  const bool refuses = self->reports && !test_on_gpu();
  REQUIRE(status == (refuses ? NBK_INVALID : NBK_OK), "%s, %s: the call gave %s: %s",
          self->rig.label, way, nbk_status_name(status), nbk_last_error());
  status = nbk_synchronize(test_device(), self->exec.stream);
  REQUIRE(status == (self->reports && !refuses ? NBK_INVALID : NBK_OK),
          "%s, %s: the stream gave %s: %s", self->rig.label, way, nbk_status_name(status),
          nbk_last_error());
}

// Equal results would say little if they were NaN, or if the fault were none.
static void check_reference(const comparison *self) {
  const fused_rig *rig = &self->rig;
  const uint64_t word = test_get(&rig->tensors[WORD].expected, 0);
  REQUIRE(word == (rig->which.fault && !self->reports ? NBK_FAULT_INDEX : 0),
          "%s: the two calls leave a status word of %d", rig->label, (int)word);
  if (self->reports || !fused_has(rig, OUT)) return;
  const nbk_view *out = &rig->tensors[OUT].expected;
  for (int64_t i = 0; i < nbk_view_count(out); i += out->shape[2] - 1) {
    REQUIRE(isfinite(oracle_double(out->dtype, test_get(out, i))),
            "%s: element %d of the two calls' out is not finite", rig->label, (int)i);
  }
}

// Makes new contents, and expects what the two calls make of them.
static void predict(comparison *self, bool is_replay) {
  fused_rig *rig = &self->rig;
  fused_fill(rig, 2 * rig->which.seed + is_replay, is_replay);
  EACH_TENSOR(i, rig) {
    REQUIRE_OK(nbk_copy(&self->exec, &self->before[i].view, &rig->tensors[i].expected_buffer.view));
  }
  // The CPU refuses the one call before it writes, where the two would have appended.
  if (self->reports && !test_on_gpu()) return;
  restore(self);
  finish(self, fused_call_apart(rig, &self->exec), "as two calls");
  EACH_TENSOR(i, rig) {
    const test_tensor *tensor = &rig->tensors[i];
    if (i <= QKV)
      REQUIRE_OK(nbk_copy(&self->exec, &tensor->expected_buffer.view, &tensor->buffer.view));
  }
  REQUIRE_OK(nbk_synchronize(test_device(), self->exec.stream));
  check_reference(self);
}

static void verify(comparison *self, nbk_status status, const char *way) {
  finish(self, status, way);
  EACH_TENSOR(i, &self->rig) {
    char label[sizeof self->rig.label + 96];
    snprintf(label, sizeof label, "%s, %s%s: %s", self->rig.label, way,
             self->reports ? ", with no status word" : "", names[i]);
    test_tensor_verify(&self->rig.tensors[i], label);
  }
}

// The tensor is all NaN or -1 until the kernel just before the call, which ends late, restores it.
static nbk_status call_behind(const comparison *self, fused_tensor late) {
  const nbk_view *buffer = &self->rig.tensors[late].buffer.view;
  REQUIRE_OK(nbk_fill_constant(&self->exec, buffer, UINT8_MAX));
  test_copy_late(self->exec.stream, buffer->data, self->before[late].view.data, buffer->shape[0]);
  nbk_exec overlapped = self->exec;
  overlapped.flags = NBK_EXEC_OVERLAP;
  return fused_call(&self->rig, &overlapped);
}

static void check_graph(comparison *self) {
  int nodes;
  test_capture_begin(self->exec.stream);
  const nbk_status status = call_behind(self, QKV);
  void *graph = test_capture_end(self->exec.stream, &nodes);
  for (int replay = 0; replay < 2; ++replay) {
    if (replay) predict(self, true);
    restore(self);
    test_graph_launch(graph, self->exec.stream);
    verify(self, status, replay ? "from a graph, with lengths a third less" : "from a graph");
  }
  test_graph_destroy(graph);
}

static void check_ways(comparison *self, int ways) {
  const fused_rig *rig = &self->rig;
  predict(self, false);
  restore(self);
  verify(self, fused_call(rig, &self->exec), "directly");
  if (!test_on_gpu()) return;
  EACH_TENSOR(i, rig) {
    if (i != QKV && (!(ways & EACH_LATE) || fused_is_promised(rig, i))) continue;
    char way[32];
    snprintf(way, sizeof way, "behind a late %s", names[i]);
    restore(self);
    verify(self, call_behind(self, i), way);
  }
  if (ways & FROM_GRAPH) check_graph(self);
}

static int count_kernels(const comparison *self) {
  if (!test_on_gpu()) return 0;
  int nodes;
  test_capture_begin(self->exec.stream);
  const nbk_status status = fused_call(&self->rig, &self->exec);
  test_graph_destroy(test_capture_end(self->exec.stream, &nodes));
  REQUIRE(status == NBK_OK, "%s, in a capture: %s", self->rig.label, nbk_last_error());
  return nodes;
}

int fused_check(fused_case which, int ways) {
  comparison self = {.exec = nbk_exec_on(test_stream_create())};
  fused_create(&self.rig, which);
  EACH_TENSOR(i, &self.rig) {
    REQUIRE_OK(nbk_tensor_create(&self.before[i], NBK_U8, test_device(), 1,
                                 self.rig.tensors[i].buffer.view.shape, NULL));
  }
  if (which.fault || which.seed % 2) {
    self.exec.device_status = self.rig.tensors[WORD].view.data;
    check_ways(&self, ways);
  }
  if (which.fault || which.seed % 2 == 0) {
    self.exec.device_status = NULL;
    self.reports = which.fault != NO_FAULT;
    check_ways(&self, ways);
  }
  const int kernels = count_kernels(&self);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&self.before[i]);
  fused_destroy(&self.rig);
  test_stream_destroy(self.exec.stream);
  return kernels;
}
