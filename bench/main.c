// Selects cases, measures each beside its device's ceiling, and prints the results.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"

static const char usage[] =
    "Usage: bench [--json | --timeline] [--list] [PREFIX...]\n"
    "Times the cases whose names start with a PREFIX, or all. See docs/performance.md.\n"
    "--timeline times each kernel of a layer instead, in the cases that are decode steps.\n";

static const bench_case gpu_read = {"ceiling/read", NBK_DEVICE_CUDA, prepare_gpu_read, NULL};
static const bench_case gpu_copy = {"ceiling/copy", NBK_DEVICE_CUDA, prepare_gpu_copy, NULL};
static const bench_case cpu_copy = {"ceiling/memcpy", NBK_DEVICE_CPU, prepare_cpu_copy, NULL};

static bench_list *lists;
static size_t case_count;

typedef struct report {
  bool json;
  const char *device;
  double ceiling;  // GB/s; 0 while the ceilings themselves are measured.
} report;

typedef struct selection {
  const bench_case **cases;  // With room for all.
  int count;
} selection;

// Constructors run in the linker's order, so this sorts.
void bench_register(bench_list *list) {
  bench_list **at = &lists;
  while (*at && strcmp((*at)->file, list->file) <= 0) at = &(*at)->next;
  list->next = *at;
  *at = list;
  for (const bench_case *next = list->cases; next->name; ++next) ++case_count;
}

static void print_result(const report *to, const char *name, int64_t bytes, double us,
                         double plain_us) {
  const double rate = (double)bytes / us / 1e3;
  if (to->json) {
    printf("{\"case\": \"%s\", \"us\": %.2f, \"device\": \"%s\", \"gb_per_s\": %.1f", name, us,
           to->device, rate);
    if (to->ceiling > 0) printf(", \"ceiling_share\": %.3f", rate / to->ceiling);
    if (plain_us > 0) printf(", \"us_without_overlap\": %.2f", plain_us);
    puts("}");
  } else {
    printf("%-44s %9.1f %10.2f %8.1f", name, (double)bytes / 1e6, us, rate);
    if (to->ceiling > 0) printf(" %7.1f%%", 100 * rate / to->ceiling);
    if (plain_us > 0) printf(" %14.2f", plain_us);
    puts("");
  }
  fflush(stdout);
}

static double checked(const bench_case *which, const bench_job *job, double us) {
  if (job->is_correct(job->state)) return us;
  fprintf(stderr, "bench: %s gave a wrong result\n", which->name);
  exit(EXIT_FAILURE);
}

// Returns the rate in GB/s.
static double measure(const report *to, const bench_case *which) {
  const bench_job job = which->prepare(which);
  const bool on_gpu = which->device == NBK_DEVICE_CUDA;
  const double us =
      checked(which, &job, on_gpu ? time_on_gpu(&job, NBK_EXEC_OVERLAP) : time_on_cpu(&job));
  double plain_us = on_gpu && to->ceiling > 0 ? time_on_gpu(&job, 0) : 0;
  // Such a job compares its two runs.
  if (job.time) plain_us = checked(which, &job, plain_us);
  print_result(to, which->name, job.bytes, us, plain_us);
  job.release(job.state);
  return (double)job.bytes / us / 1e3;
}

static int count_on(const selection *chosen, nbk_device_kind device) {
  int count = 0;
  for (int i = 0; i < chosen->count; ++i) count += chosen->cases[i]->device == device;
  return count;
}

static void measure_all(const selection *chosen, nbk_device_kind device, bool json) {
  if (count_on(chosen, device) == 0) return;
  const bool on_gpu = device == NBK_DEVICE_CUDA;
  nbk_cuda_info gpu = {.struct_size = sizeof gpu};
  if (on_gpu) require(nbk_cuda_describe(&gpu, 0));
  require(nbk_warm_up((nbk_device){device, 0}));
  report to = {json, on_gpu ? gpu.name : "cpu", 0};
  if (!json) {
    printf("%-44s %9s %10s %8s %8s%s\n", to.device, "MB", "us", "GB/s", "of copy",
           on_gpu ? "  us, no overlap" : "");
  }
  if (on_gpu) measure(&to, &gpu_read);
  to.ceiling = measure(&to, on_gpu ? &gpu_copy : &cpu_copy);
  for (int i = 0; i < chosen->count; ++i) {
    if (chosen->cases[i]->device == device) measure(&to, chosen->cases[i]);
  }
}

static int print_timelines(const selection *chosen) {
  for (int i = 0; i < chosen->count; ++i) {
    if (is_decode_step(chosen->cases[i])) continue;
    fprintf(stderr, "bench: %s has no timeline, as it is not a decode step\n",
            chosen->cases[i]->name);
    return 2;
  }
  nbk_cuda_info gpu = {.struct_size = sizeof gpu};
  require(nbk_cuda_describe(&gpu, 0));
  for (int i = 0; i < chosen->count; ++i) {
    printf("%s on %s\n", chosen->cases[i]->name, gpu.name);
    if (!print_step_timeline(chosen->cases[i])) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

// Returns whether any case has the prefix.
static bool select_cases(selection *chosen, const char *prefix) {
  bool found = false;
  for (const bench_list *list = lists; list; list = list->next) {
    for (const bench_case *next = list->cases; next->name; ++next) {
      if (strncmp(next->name, prefix, strlen(prefix)) != 0) continue;
      found = true;
      int at = 0;
      while (at < chosen->count && chosen->cases[at] != next) ++at;
      if (at == chosen->count) chosen->cases[chosen->count++] = next;
    }
  }
  return found;
}

static int run(int argc, char **argv, selection chosen) {
  bool json = false;
  bool list = false;
  bool timeline = false;
  for (int i = 1; i < argc; ++i) {
    if (strcmp(argv[i], "--json") == 0) {
      json = true;
    } else if (strcmp(argv[i], "--list") == 0) {
      list = true;
    } else if (strcmp(argv[i], "--timeline") == 0) {
      timeline = true;
    } else if (strcmp(argv[i], "--help") == 0) {
      fputs(usage, stdout);
      return EXIT_SUCCESS;
    } else if (!select_cases(&chosen, argv[i])) {
      fprintf(stderr, "bench: no case starts with \"%s\"\n%s", argv[i], usage);
      return 2;
    }
  }
  if (json && timeline) {
    fprintf(stderr, "bench: a timeline has no JSON form\n%s", usage);
    return 2;
  }
  const bool wants_all = chosen.count == 0;
  if (wants_all) select_cases(&chosen, timeline ? "step/" : "");
  for (int i = 0; list && i < chosen.count; ++i) puts(chosen.cases[i]->name);
  if (list) return EXIT_SUCCESS;
  if (timeline) return print_timelines(&chosen);

  int32_t gpus;
  if (count_on(&chosen, NBK_DEVICE_CUDA) == 0 || nbk_cuda_count(&gpus) == NBK_OK) {
    measure_all(&chosen, NBK_DEVICE_CUDA, json);
  } else {
    fprintf(stderr, "bench: the GPU cases cannot run: %s\n", nbk_last_error());
    if (!wants_all) return EXIT_FAILURE;
  }
  measure_all(&chosen, NBK_DEVICE_CPU, json);
  return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  const bench_case **room = (const bench_case **)allocate(case_count * sizeof(const bench_case *));
  const int status = run(argc, argv, (selection){room, 0});
  free((void *)room);
  return status;
}
