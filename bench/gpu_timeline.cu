// Times each kernel inside a step's CUDA graph, by inserting kernels that read the GPU's clock.
// docs/performance.md has the method.
#include <cxxabi.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "bench/gpu.cuh"

namespace {

void require_that(bool holds, const char *problem) {
  if (holds) return;
  std::fprintf(stderr, "bench: no timeline: %s\n", problem);
  std::exit(EXIT_FAILURE);
}

}  // namespace

#if CUDART_VERSION < 12030

void print_gpu_timeline(const bench_step *) {
  require_that(false, "editing a graph's PDL edges needs a build with CUDA 12.3 or later");
}

#else

namespace {

#if CUDART_VERSION >= 13000
constexpr auto get_dependents = cudaGraphNodeGetDependentNodes;
constexpr auto add_edges = cudaGraphAddDependencies;
constexpr auto remove_edges = cudaGraphRemoveDependencies;
#else
constexpr auto get_dependents = cudaGraphNodeGetDependentNodes_v2;
constexpr auto add_edges = cudaGraphAddDependencies_v2;
constexpr auto remove_edges = cudaGraphRemoveDependencies_v2;
#endif

// Kernels between the first stamp and a section, over which that stamp's disturbance fades.
constexpr size_t kLead = 3;
constexpr double kSamplingUs = 1e6;

__global__ void stamp(uint64_t *ns) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  if (threadIdx.x == 0) *ns = now;
}

// A captured step. Boundary i is before nodes[i].
struct Chain {
  cudaGraph_t graph;
  std::vector<cudaGraphNode_t> nodes;
  std::vector<cudaGraphEdgeData> edges;  // From each node to the next.
  std::vector<size_t> layer_starts;      // And the end of the last layer.
};

// The time between two boundaries.
struct Span {
  size_t from, to;
  cudaGraphExec_t graph = nullptr;
  std::vector<double> us = {};
};

struct Section {
  std::string title;
  size_t begin, end;
  size_t first_span = 0;  // Which ends at `begin`. One follows for each kernel.
};

size_t count_nodes(cudaGraph_t graph) {
  size_t count = 0;
  require_cuda(cudaGraphGetNodes(graph, nullptr, &count));
  return count;
}

Chain capture(const bench_step &step, cudaStream_t stream) {
  static Chain chain;  // The engine's callback has no context.
  chain = {};
  require_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  step.enqueue(step.engine, stream, [](void *capturing) {
    cudaStreamCaptureStatus status;
    cudaGraph_t so_far;
    require_cuda(
        cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(capturing), &status, nullptr, &so_far));
    chain.layer_starts.push_back(count_nodes(so_far));
  });
  require_cuda(cudaStreamEndCapture(stream, &chain.graph));
  cudaGraphNode_t next[2];
  cudaGraphEdgeData edges[2] = {};
  size_t count = 2;
  require_cuda(cudaGraphGetRootNodes(chain.graph, next, &count));
  while (count == 1) {
    chain.nodes.push_back(next[0]);
    count = 2;
    require_cuda(get_dependents(chain.nodes.back(), next, edges, &count));
    chain.edges.push_back(edges[0]);
  }
  require_that(chain.nodes.size() == count_nodes(chain.graph), "the step's graph has branches");
  require_that(chain.layer_starts.size() == static_cast<size_t>(step.layers) + 1,
               "the engine did not mark every layer");
  return chain;
}

bool is_kernel(cudaGraphNode_t node) {
  cudaGraphNodeType type;
  require_cuda(cudaGraphNodeGetType(node, &type));
  return type == cudaGraphNodeTypeKernel;
}

// Between a stamp and `node`. Code from PTX older than sm_90's has no wait.
cudaGraphEdgeData quickest_edge(cudaGraphNode_t node) {
  cudaFuncAttributes attributes;
  require_cuda(cudaFuncGetAttributes(&attributes, stamp));
  cudaGraphEdgeData edge = {};
  if (attributes.ptxVersion < 90 || !is_kernel(node)) return edge;
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
  return edge;
}

// The node after the stamp keeps its kind of edge, so it starts no sooner than it could before.
void insert_stamp(const Chain &chain, size_t boundary, uint64_t *ns) {
  void *arguments[] = {static_cast<void *>(&ns)};
  const cudaKernelNodeParams launch = {
      reinterpret_cast<void *>(stamp), dim3(1), dim3(32), 0, arguments, nullptr};
  cudaGraphNode_t node;
  require_cuda(cudaGraphAddKernelNode(&node, chain.graph, nullptr, 0, &launch));
  if (boundary == 0) {
    const cudaGraphEdgeData edge = quickest_edge(chain.nodes[0]);
    require_cuda(add_edges(chain.graph, &node, chain.nodes.data(), &edge, 1));
    return;
  }
  const cudaGraphNode_t *before = &chain.nodes[boundary - 1];
  const cudaGraphEdgeData edge = quickest_edge(*before);
  require_cuda(add_edges(chain.graph, before, &node, &edge, 1));
  if (boundary == chain.nodes.size()) return;
  require_cuda(remove_edges(chain.graph, before, before + 1, &chain.edges[boundary - 1], 1));
  require_cuda(add_edges(chain.graph, &node, before + 1, &chain.edges[boundary - 1], 1));
}

// The graphs take turns, so that a drift in the clocks is the same for all. Each starts on an idle
// GPU, as the engine's does.
void sample(std::vector<Span> &spans, const bench_step &step, cudaStream_t stream) {
  uint64_t *stamps;
  uint64_t ns[2];
  require_cuda(cudaMalloc(&stamps, sizeof ns));
  for (Span &span : spans) {
    if (span.from == span.to) continue;
    const Chain chain = capture(step, stream);
    insert_stamp(chain, span.from, stamps);
    insert_stamp(chain, span.to, stamps + 1);
    require_cuda(cudaGraphInstantiate(&span.graph, chain.graph, 0));
    require_cuda(cudaGraphUpload(span.graph, stream));
    require_cuda(cudaGraphDestroy(chain.graph));
  }
  const double end = now_us() + kSamplingUs;
  for (int round = 0; round < REPEATS || now_us() < end; ++round) {
    for (Span &span : spans) {
      if (!span.graph) continue;
      require_cuda(cudaGraphLaunch(span.graph, stream));
      require_cuda(cudaMemcpyAsync(ns, stamps, sizeof ns, cudaMemcpyDeviceToHost, stream));
      require_cuda(cudaStreamSynchronize(stream));
      require_that(ns[1] >= ns[0], "two stamps ran out of order");
      span.us.push_back(static_cast<double>(ns[1] - ns[0]) / 1e3);
    }
  }
  for (const Span &span : spans) {
    if (span.graph) require_cuda(cudaGraphExecDestroy(span.graph));
  }
  require_cuda(cudaFree(stamps));
}

// The interquartile mean: a median would be a whole number of the timer's ticks.
double typical_us(const Span &span) {
  std::vector<double> us = span.us;
  if (us.empty()) return 0;
  std::sort(us.begin(), us.end());
  const auto first = us.begin() + static_cast<std::ptrdiff_t>(us.size() / 4);
  const auto last = us.end() - (first - us.begin());
  return std::accumulate(first, last, 0.0) / static_cast<double>(last - first);
}

std::string name_of(const void *kernel) {
  const char *mangled;
  require_cuda(cudaFuncGetName(&mangled, kernel));
  char *demangled = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  std::string name = demangled ? demangled : mangled;
  std::free(demangled);
  for (const std::string noise : {"void ", "nbk::", "(anonymous namespace)::"}) {
    for (size_t at = name.find(noise); at != std::string::npos; at = name.find(noise))
      name.erase(at, noise.size());
  }
  return name.substr(0, name.rfind('('));
}

void print_node(cudaGraphNode_t node, double us) {
  if (!is_kernel(node)) {
    std::printf("%9.2f %14s  not a kernel\n", us, "");
    return;
  }
  cudaKernelNodeParams launch;
  require_cuda(cudaGraphKernelNodeGetParams(node, &launch));
  const auto volume = [](dim3 size) { return size.x * size.y * size.z; };
  std::printf("%9.2f %6u %7u  %s\n", us, volume(launch.gridDim), volume(launch.blockDim),
              name_of(launch.func).c_str());
}

std::vector<Section> sections_of(const bench_step &step, const Chain &chain) {
  const std::vector<size_t> &starts = chain.layer_starts;
  std::vector<Section> sections = {{"Before the first layer", 0, starts.front()}};
  for (const auto &[layer, kind] : step.shown) {
    if (!kind) continue;
    const std::string title = "Layer " + std::to_string(layer) + ", " + kind;
    sections.push_back({title, starts[layer], starts[layer + 1]});
  }
  sections.push_back({"After the last layer", starts.back(), chain.nodes.size()});
  return sections;
}

}  // namespace

void print_gpu_timeline(const bench_step *step) {
  cudaStream_t stream;
  require_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  // A multiprocessor keeps its share of shared memory while it has any block, a stamp's too.
  require_cuda(cudaFuncSetAttribute(stamp, cudaFuncAttributePreferredSharedMemoryCarveout,
                                    cudaSharedmemCarveoutMaxShared));
  const Chain chain = capture(*step, stream);
  std::vector<Section> sections = sections_of(*step, chain);
  std::vector<Span> spans = {{0, chain.nodes.size()}};
  for (Section &section : sections) {
    section.first_span = spans.size();
    const size_t origin = section.begin - std::min(section.begin, kLead);
    for (size_t to = section.begin; to <= section.end; ++to) spans.push_back({origin, to});
  }
  sample(spans, *step, stream);

  std::printf("%9s %6s %7s\n", "us", "blocks", "threads");
  for (const Section &section : sections) {
    const auto us_at = [&](size_t boundary) {
      return typical_us(spans[section.first_span + boundary - section.begin]);
    };
    std::printf("%s: %.2f us\n", section.title.c_str(), us_at(section.end) - us_at(section.begin));
    for (size_t i = section.begin; i < section.end; ++i)
      print_node(chain.nodes[i], us_at(i + 1) - us_at(i));
  }
  const double gpu_us = typical_us(spans[0]);
  std::printf("The step's %zu kernels: %.1f us on the GPU, and %.1f more by the host's clock\n\n",
              chain.nodes.size(), gpu_us, step->host_us - gpu_us);
  std::fflush(stdout);
  require_cuda(cudaGraphDestroy(chain.graph));
  require_cuda(cudaStreamDestroy(stream));
}

#endif
