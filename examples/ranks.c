#include "examples/ranks.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "examples/check.h"

static void check_system(bool succeeded, const char *what) {
  if (succeeded) return;
  perror(what);
  exit(EXIT_FAILURE);
}

// NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
static void pose_as_host(int32_t rank) {
  char name[16];
  snprintf(name, sizeof name, "%d", rank);
  setenv("NCCL_HOSTID", name, 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_MNNVL_ENABLE", "0", 1);
  setenv("NCCL_NVLS_ENABLE", "0", 1);
}

static team join(int32_t rank, int32_t ranks, const int *pipe_ends) {
  int32_t gpus;
  check(nbk_cuda_count(&gpus));
  team self = {rank, ranks, nbk_cuda(rank % gpus), gpus < ranks, NULL};
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  if (self.shares_gpu) pose_as_host(rank);
  nbk_comm_id id;
  if (rank == 0) {
    check(nbk_comm_make_id(&id));
    for (int32_t peer = 1; peer < ranks; ++peer)
      check_system(write(pipe_ends[1], &id, sizeof id) == sizeof id, "write");
  } else {
    check_system(read(pipe_ends[0], &id, sizeof id) == sizeof id, "read");
  }
  check(nbk_comm_create(&self.comm, &id, self.device, rank, ranks, NULL));
  return self;
}

team start_ranks(int32_t ranks) {
  int pipe_ends[2];
  check_system(pipe(pipe_ends) == 0, "pipe");
  const pid_t parent = getpid();
  for (int32_t rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    check_system(child >= 0, "fork");
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) exit(EXIT_FAILURE);
    return join(rank, ranks, pipe_ends);
  }
  for (int status; wait(&status) > 0;)
    if (status != 0) exit(EXIT_FAILURE);
  exit(EXIT_SUCCESS);
}
