#include "tests/comm/ranks.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WAIT_MS = 30000, RANK_SECONDS = 90 };

static const char rank_variable[] = "NBK_TEST_RANK";
static const char id_variable[] = "NBK_TEST_ID";

void require_loopback(void) {
  test_require_backend();
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  setenv("NCCL_RAS_ENABLE", "0", 1);
  unsetenv("NCCL_COMM_ID");
}

static void export_id(void) {
  nbk_comm_id id;
  char text[sizeof id + sizeof id + 1] = {0};
  REQUIRE_OK(nbk_comm_make_id(&id));
  for (size_t i = 0; i < 2 * sizeof id; ++i)
    text[i] = (char)('a' + ((uint8_t)id.bytes[i / 2] >> i % 2 * 4 & 15));
  setenv(id_variable, text, 1);
}

static nbk_comm_id import_id(const char *text) {
  nbk_comm_id id;
  for (size_t i = 0; i < sizeof id; ++i)
    id.bytes[i] = (char)((text[2 * i] - 'a') | (text[2 * i + 1] - 'a') << 4);
  return id;
}

static pid_t start_rank(int32_t rank, bool shares_gpu, bool is_silent) {
  char number[16];
  char filter[256];
  snprintf(number, sizeof number, "%d", rank);
  snprintf(filter, sizeof filter, "%s/%s", criterion_current_suite->name,
           criterion_current_test->name);
  setenv(rank_variable, number, 1);
  // NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
  if (shares_gpu) setenv("NCCL_HOSTID", number, 1);
  const pid_t child = fork();
  REQUIRE(child >= 0, "cannot start rank %d", rank);
  if (child > 0) return child;
  // Both outlast exec. Criterion's own worker likewise ends with its parent.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(RANK_SECONDS);
  const int errors = is_silent ? open("/dev/null", O_WRONLY) : -1;
  if (errors >= 0) dup2(errors, STDERR_FILENO);
  execl("/proc/self/exe", "rank", "--filter", filter, (char *)NULL);
  _exit(127);
}

static void run_ranks(int32_t ranks, bool shares_gpu, bool last_dies) {
  export_id();
  // The first would make a rank take itself for Criterion's worker.
  unsetenv("BXFI_MAP");
  unsetenv("XML_OUTPUT_FILE");
  unsetenv("TESTBRIDGE_TEST_ONLY");
  if (shares_gpu) {
    setenv("NCCL_MNNVL_ENABLE", "0", 1);
    setenv("NCCL_NVLS_ENABLE", "0", 1);
  }
  pid_t children[MOST_RANKS];
  for (int32_t rank = 0; rank < ranks; ++rank)
    children[rank] = start_rank(rank, shares_gpu, last_dies && rank == ranks - 1);
  for (int32_t rank = 0; rank < ranks; ++rank) {
    int status = 0;
    REQUIRE(waitpid(children[rank], &status, 0) > 0, "cannot wait for rank %d", rank);
    cr_expect((status != 0) == (last_dies && rank == ranks - 1), "rank %d of %d ended with 0x%x",
              rank, ranks, status);
  }
}

bool become_rank(member *self, int32_t ranks, bool last_dies) {
  int32_t gpus;
  REQUIRE_OK(nbk_cuda_count(&gpus));
  const char *rank = getenv(rank_variable);
  const char *id = getenv(id_variable);
  if (!rank || !id) {
    run_ranks(ranks, gpus < ranks, last_dies);
    return false;
  }
  *self = (member){.rank = (int32_t)strtol(rank, NULL, 10), .ranks = ranks, .id = import_id(id)};
  self->device = nbk_cuda(self->rank % gpus);
  return true;
}

void join(member *self, uint32_t flags) {
  self->options = (nbk_comm_options){sizeof self->options, flags, .timeout_ms = WAIT_MS};
  REQUIRE_OK(nbk_comm_create(&self->comm, &self->id, self->device, self->rank, self->ranks,
                             &self->options));
  self->stream = test_stream_create();
}

void leave(member *self) {
  REQUIRE_OK(nbk_comm_destroy(self->comm, &self->options));
  test_stream_destroy(self->stream);
}

void prepare(transfer *made, const member *self, const transfer_case *which,
             nbk_direction direction, int32_t root) {
  const nbk_comm_call call = {direction, root, self->rank, self->ranks, .gpu = self->device.index};
  transfer_create(made, which, call, self->device);
  made->exec.stream = self->stream;
}

nbk_status run(const transfer *made, const member *self, uint32_t flags) {
  nbk_comm_options options = self->options;
  options.flags |= flags;
  options.chunk_bytes = made->call.chunk_bytes;
  if (made->call.direction == NBK_ALL_GATHER) {
    return nbk_comm_all_gather(&made->exec, &made->out, &made->in, &made->split, self->comm,
                               &options);
  }
  return (made->call.direction == NBK_SCATTER ? nbk_comm_scatter : nbk_comm_gather)(
      &made->exec, &made->out, &made->in, &made->split, made->call.root, self->comm, &options);
}
