#include "examples/llama/model.h"

#include <string.h>

#include "examples/llama/shard.h"
#include "examples/llama/stream.h"

// The append and attention can be one kernel only if the host knows that the requests are few and
// short. So a small decode tells attention the least of these lengths that holds.
static const int64_t bounds[LLAMA_BOUNDS] = {1024, 2048, 4096};
enum { MOST_BOUNDED_REQUESTS = 8, UNBOUNDED = LLAMA_BOUNDS };

static bool on_gpu(const llama_model *model) {
  return model->options.device.kind == NBK_DEVICE_CUDA;
}

static bool wait_for(const llama_model *model) {
  const llama_team *team = model->options.team;
  if (team) return team->wait(team->context, model->exec.stream);
  return succeeded(nbk_synchronize(model->options.device, model->exec.stream));
}

static void assign_tables(llama_model *model) {
  const llama_config *config = &model->config;
  const llama_options *options = &model->options;
  for (int64_t i = 0; i < config->layers; ++i) {
    const bool slides =
        !config->full_attention[i] && config->window > 0 && config->window < options->max_length;
    const llama_table table = {slides ? config->window : 0,
                               slides ? options->window_pages : options->pages};
    const int index = i > 0 && table.window != model->tables[0].window;
    model->tables[index] = table;
    model->table_of[i] = (uint8_t)index;
    if (index == model->table_count) ++model->table_count;
  }
}

static bool create_mailboxes(llama_model *model) {
  llama_pool *pool = &model->pool;
  const nbk_device device = model->options.device;
  const nbk_device host = on_gpu(model) ? nbk_pinned() : nbk_cpu();
  const int64_t batch = llama_max_outputs(&model->options);
  const llama_pass largest = {.tokens = model->options.chunk, .requests = batch};
  const int64_t bytes = llama_input_bytes(largest, model->table_count, model->max_pages);
  TRY(ALLOCATE(pool, &model->inputs, NBK_U8, device, bytes));
  TRY(ALLOCATE(pool, &model->host_inputs, NBK_U8, host, bytes));
  TRY(ALLOCATE(pool, &model->results, NBK_I32, device, 1 + batch));
  TRY(ALLOCATE(pool, &model->host_results, NBK_I32, host, 1 + batch));
  memset(model->host_inputs.data, 0, (size_t)bytes);
  memset(model->host_results.data, 0, (size_t)nbk_view_bytes(&model->host_results));
  model->chosen = (const int32_t *)model->host_results.data + 1;
  TRY_NBK(nbk_copy(&model->exec, &model->results, &model->host_results));
  model->exec.device_status = model->results.data;
  return true;
}

// The mailboxes are pinned, so kernels can move them. A copy engine takes several times as long.
static bool send_inputs(const llama_model *model, llama_pass pass) {
  const int64_t bytes = llama_input_bytes(pass, model->table_count, model->max_pages);
  const nbk_view to = nbk_view_range(model->inputs, 0, 0, bytes);
  const nbk_view from = nbk_view_range(model->host_inputs, 0, 0, bytes);
  return succeeded(nbk_cast(&model->exec, &to, &from, NULL));
}

static bool send_results(const llama_model *model) {
  const nbk_exec in_turn = nbk_exec_on(model->exec.stream);
  const nbk_exec *exec = model->options.team ? &in_turn : &model->exec;
  return succeeded(nbk_cast(exec, &model->host_results, &model->results, NULL));
}

// Loading refuses weights that are not finite, so a NaN starts as an overflow.
static bool report_nan_logits(const llama_model *model) {
  const char *cause = "the activations have overflowed bf16";
  if (model->config.dtype == NBK_F16) {
    cause = "an activation has passed f16's 65504; try --activations bf16";
  } else if (model->options.kv == NBK_F16 || model->options.v == NBK_F16) {
    cause = "a key or a value may have passed f16's 65504; try --kv bf16";
  }
  return FAIL("the logits are not finite: %s", cause);
}

static bool await_results(const llama_model *model) {
  TRY(wait_for(model));
  const int32_t status = *(const int32_t *)model->host_results.data;
  // The first two would also spoil the logits.
  if (status & NBK_FAULT_INDEX) return FAIL("the device found a bad index");
  if (status & NBK_FAULT_CODE_TABLE) return FAIL("the device found a bad code table");
  if (status & NBK_FAULT_LOGITS) return report_nan_logits(model);
  return status == 0 || FAIL("the device's status is %d", status);
}

// Rows start at multiples of 128 bytes, whatever their length.
static bool create_rows(llama_model *model, nbk_view *out, nbk_dtype dtype, int64_t columns) {
  return ALLOCATE(&model->pool, out, dtype, model->options.device, model->options.chunk,
                  nbk_round_up(columns, 1024 / nbk_dtype_bits(dtype)));
}

static bool create_routing(llama_model *model) {
  llama_pool *pool = &model->pool;
  const llama_expert_config *experts = &model->config.experts;
  const nbk_device device = model->options.device;
  const int64_t rows = model->options.chunk;
  TRY(create_rows(model, &model->router_logits, NBK_F32,
                  experts->count + experts->has_shared_gate));
  TRY(ALLOCATE(pool, &model->expert_weights, NBK_F32, device, rows, experts->top_k));
  TRY(ALLOCATE(pool, &model->expert_ids, NBK_I32, device, model->config.layers, rows,
               experts->top_k));
  return succeeded(nbk_fill_constant(&model->exec, &model->expert_ids, -1));
}

static bool create_mixer_buffers(llama_model *model) {
  const llama_config *config = &model->config;
  const llama_latent_config *latent = &config->latent;
  int64_t projected = 0;
  int64_t mixed = 0;
  for (int64_t i = 0; i < config->layers; ++i) {
    const llama_mixer_weights *weights = &model->weights.layers[i].mixer;
    int64_t columns = 0;
    for (int n = 0; n < weights->input.count; ++n) columns += weights->input.parts[n].weight.rows;
    projected = nbk_max(projected, columns);
    mixed = nbk_max(mixed, weights->output.weight.columns);
  }
  TRY(create_rows(model, &model->projected, config->dtype, projected));
  TRY(create_rows(model, &model->mixed, config->dtype, mixed));
  if (latent->rank == 0) return true;
  const int64_t widest = nbk_max(latent->rank, latent->nope_size + config->rope.size);
  return create_rows(model, &model->absorbed, config->dtype, config->heads * config->head_size) &&
         create_rows(model, &model->expanded, config->dtype, config->heads * widest);
}

static bool create_activations(llama_model *model) {
  llama_pool *pool = &model->pool;
  const llama_config *config = &model->config;
  const nbk_device device = model->options.device;
  const nbk_dtype dtype = config->dtype;
  const int64_t rows = model->options.chunk;
  TRY(ALLOCATE(pool, &model->hidden, dtype, device, rows, config->width));
  TRY(create_mixer_buffers(model));
  TRY(ALLOCATE(pool, &model->gated, dtype, device, rows, config->mlp_width));
  if (memchr(config->unpaired, true, (size_t)config->layers))
    TRY(ALLOCATE(pool, &model->up, dtype, device, rows, config->mlp_width));
  if (config->experts.beside_mlp)
    TRY(ALLOCATE(pool, &model->both, NBK_F32, device, rows, config->width));
  if (model->options.team || config->has.branch_norms || config->experts.shared_width > 0)
    TRY(ALLOCATE(pool, &model->partial, NBK_F32, device, rows, config->width));
  return ALLOCATE(pool, &model->logits, NBK_F32, device, llama_max_outputs(&model->options),
                  config->vocabulary);
}

static bool create_memories(llama_model *model) {
  const llama_config *config = &model->config;
  model->memories = llama_allocate_array(&model->pool, config->layers, sizeof *model->memories);
  TRY(model->memories);
  for (int64_t i = 0; i < config->layers; ++i) {
    TRY(llama_memory_create(&model->memories[i], &model->pool, config, &model->options, i,
                            model->tables[model->table_of[i]].pages));
  }
  return true;
}

static bool create_rope(llama_model *model, bool is_global) {
  const llama_rope *rope = llama_rope_of(&model->config, is_global);
  const int64_t positions = model->options.max_length;
  const int64_t size = rope->size ? rope->size : llama_heads_of(&model->config, is_global).size;
  nbk_view *table = &model->ropes[is_global];
  nbk_tensor host;
  if (is_global && rope == &model->config.rope && size == model->ropes[0].shape[1]) {
    *table = model->ropes[0];
    return true;
  }
  TRY(ALLOCATE(&model->pool, table, NBK_F32, model->options.device, positions, size));
  TRY_NBK(nbk_tensor_create(&host, NBK_F32, nbk_cpu(), 2, table->shape, NULL));
  llama_rope_table(host.view.data, rope, positions, size);
  const bool ok = succeeded(nbk_copy(&model->exec, table, &host.view)) && wait_for(model);
  nbk_tensor_destroy(&host);
  return ok;
}

static bool create_workspace(llama_model *model) {
  uint64_t bytes;
  nbk_view workspace;
  TRY(llama_forward_workspace(model, &bytes));
  TRY(ALLOCATE(&model->pool, &workspace, NBK_U8, model->options.device, (int64_t)bytes));
  model->exec.workspace = workspace.data;
  model->exec.workspace_bytes = bytes;
  return true;
}

typedef struct work {
  const llama_model *model;
  llama_pass pass;
} work;

static bool enqueue(const void *context) {
  const llama_model *model = ((const work *)context)->model;
  const llama_pass pass = ((const work *)context)->pass;
  const llama_team *team = model->options.team;
  TRY(send_inputs(model, pass) && llama_forward(model, pass));
  // Cards of different kinds round differently, so every rank takes the tokens of rank 0.
  if (team && pass.outputs > 0) {
    TRY(team->broadcast(team->context, model->exec.stream, (int32_t *)model->results.data + 1,
                        pass.outputs * (int64_t)sizeof(int32_t)));
  }
  return send_results(model);
}

static bool may_take_bound(const llama_model *model, llama_pass pass, int index) {
  return index == UNBOUNDED || (llama_is_decode(pass) && pass.requests <= MOST_BOUNDED_REQUESTS &&
                                bounds[index] < model->options.max_length);
}

// A layer with a window counts a request's whole length too, so one bound serves all layers.
static int least_bound(const llama_model *model, llama_pass pass) {
  const llama_request_input *requests = llama_inputs_in(&model->host_inputs, pass).requests;
  int index = 0;
  for (int64_t i = 0; i < pass.requests; ++i) {
    while (index < UNBOUNDED && requests[i].length > bounds[index]) ++index;
  }
  return may_take_bound(model, pass, index) ? index : UNBOUNDED;
}

static work work_within(const llama_model *model, llama_pass pass, int index) {
  pass.bound = index == UNBOUNDED ? 0 : bounds[index];
  return (work){model, pass};
}

bool llama_model_enqueue(const llama_model *model, llama_pass pass) {
  const work bounded = work_within(model, pass, least_bound(model, pass));
  return enqueue(&bounded);
}

static bool capture_bounds(llama_graphs out, const llama_model *model, llama_pass pass) {
  for (int index = 0; index <= UNBOUNDED; ++index) {
    if (!may_take_bound(model, pass, index)) continue;
    const work bounded = work_within(model, pass, index);
    TRY(llama_graph_capture(&out[index], model->exec.stream, enqueue, &bounded));
  }
  return true;
}

// Not on first use, since a step must not allocate.
static bool capture_graphs(llama_model *model) {
  model->graphs =
      llama_allocate_array(&model->pool, llama_max_outputs(&model->options), sizeof *model->graphs);
  TRY(model->graphs);
  for (int64_t batch = 1; batch <= llama_max_outputs(&model->options); ++batch) {
    for (llama_choice choice = LLAMA_GREEDY; choice <= LLAMA_SAMPLED; ++choice) {
      const llama_pass pass = {batch, batch, batch, .choice = choice};
      TRY(capture_bounds(model->graphs[batch - 1][choice], model, pass));
    }
  }
  return true;
}

bool llama_model_open(llama_model *model, const llama_source *source) {
  const llama_options *options = &model->options;
  const llama_config whole = model->config;
  if (options->team) TRY(llama_shard_config(&model->config, options->team));
  model->max_pages = nbk_div_ceil(options->max_length, LLAMA_PAGE_SIZE);
  assign_tables(model);
  model->exec = nbk_exec_on(NULL);
  TRY_NBK(nbk_warm_up(options->device));
  if (on_gpu(model)) TRY(llama_stream_create(&model->exec.stream, options->device.index));
  TRY(create_mailboxes(model));
  const llama_placement place = {&model->exec, options->device, model->config.dtype, &model->pool};
  TRY(llama_load_weights(&model->weights, &whole, source, &place, options));
  TRY(create_activations(model));
  if (model->config.experts.count > 0) TRY(create_routing(model));
  TRY(create_memories(model));
  TRY(create_rope(model, false) && create_rope(model, true));
  TRY(create_workspace(model));
  model->exec.flags = options->no_overlap ? 0 : NBK_EXEC_OVERLAP;
  if (on_gpu(model)) TRY(capture_graphs(model));
  return send_results(model) && await_results(model);
}

void llama_model_close(llama_model *model) {
  const llama_team *team = model->options.team;
  for (int64_t i = 0; model->graphs && i < llama_max_outputs(&model->options); ++i) {
    for (int index = 0; index <= UNBOUNDED; ++index) {
      llama_graph_destroy(model->graphs[i][LLAMA_GREEDY][index]);
      llama_graph_destroy(model->graphs[i][LLAMA_SAMPLED][index]);
    }
  }
  // NCCL cannot stop while a graph holds its work, and the stream cannot finish until it has.
  if (team && model->has_failed) team->abandon(team->context);
  if (model->exec.stream) nbk_synchronize(model->options.device, model->exec.stream);
  llama_pool_free(&model->pool);
  llama_stream_destroy(model->exec.stream);
}

bool llama_model_run(const llama_model *model, llama_pass pass) {
  if (model->graphs && llama_is_decode(pass)) {
    void *graph = model->graphs[pass.requests - 1][pass.choice][least_bound(model, pass)];
    TRY(llama_graph_launch(graph, model->exec.stream));
  } else {
    TRY(llama_model_enqueue(model, pass));
  }
  return await_results(model);
}

bool llama_model_experts(const llama_model *model, llama_pass pass, int64_t output, int32_t *out) {
  const int64_t last = model->config.layers - 1;
  const int64_t shape[] = {last + 1, 1, model->config.experts.top_k};
  const int64_t token = llama_inputs_in(&model->host_inputs, pass).query_starts[output + 1] - 1;
  nbk_view host;
  TRY_NBK(nbk_view_init(&host, out, NBK_I32, nbk_cpu(), 3, shape, NULL));
  const nbk_view in_all = nbk_view_range(model->expert_ids, 1, token, 1);
  TRY_NBK(nbk_copy(&model->exec, &host, &in_all));
  // The last layer has a row for each output, not for each token.
  const nbk_view in_last =
      nbk_view_range(nbk_view_range(model->expert_ids, 0, last, 1), 1, output, 1);
  host = nbk_view_range(host, 0, last, 1);
  TRY_NBK(nbk_copy(&model->exec, &host, &in_last));
  return succeeded(nbk_synchronize(model->options.device, model->exec.stream));
}
