// The scheduler: which requests run in each step, and which pages they hold.
#include "examples/llama/engine.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "examples/llama/lookup.h"
#include "examples/llama/model.h"
#include "examples/llama/pages.h"

// Enough rows for a GPU's matmuls to reach their full speed. More would only delay the decodes.
enum { DEFAULT_CHUNK = 2048 };

// Slots of the cache are 32-bit.
enum { MOST_PAGES = INT32_MAX / LLAMA_PAGE_SIZE };

typedef struct sequence {
  int64_t id;
  llama_request request;
  int64_t length;   // The prompt and what has been generated.
  int64_t cached;   // How many of those tokens the cache holds.
  int64_t planned;  // How many more this step adds.
  int64_t guessed;  // And how many guesses, which follow them in `tokens`.
  int32_t *tokens;  // [max_length]
  llama_lease leases[LLAMA_MAX_TABLES];
  int32_t state;  // Its slot in each recurrent layer.
} sequence;

struct llama_engine {
  llama_model model;
  sequence *sequences;  // [max_batch]: the active ones, oldest first, and then the spare ones.
  int64_t active;
  llama_pages pages[LLAMA_MAX_TABLES];
  int32_t guess_states[LLAMA_MAX_GUESSES];  // The other slots, for the state after each guess.
  int64_t next_id;
  llama_pass last_pass;
  int64_t output_count;  // Of the last step,
  int64_t *output_rows;  // and which of its pass's outputs each one was.
};

static bool in_range(const char *name, int64_t value, int64_t low, int64_t high) {
  return (value >= low && value <= high) ||
         FAIL("%s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64, name, value, low,
              high);
}

// A 16-bit matrix has the format of the activations that it multiplies.
static bool settle_matrices(llama_options *options, const char *name, nbk_dtype format) {
  if (format != NBK_BF16 && format != NBK_F16) {
    return format == NBK_DTYPE_NONE || format == NBK_F8_E4M3 || format == NBK_I8 ||
           format == NBK_I4 || FAIL("%s must be bf16, f16, f8_e4m3, i8 or i4", name);
  }
  if (options->activations == NBK_DTYPE_NONE) options->activations = format;
  return options->activations == format ||
         FAIL("%s in %s cannot multiply activations in %s", name, nbk_dtype_name(format),
              nbk_dtype_name(options->activations));
}

static bool settle_groups(llama_options *options) {
  if (options->weights != NBK_I4 && options->head != NBK_I4) {
    return (options->group_size == 0 && !options->symmetric) ||
           FAIL("a group size and symmetric codes are for int4 weights only");
  }
  if (options->group_size == 0) options->group_size = options->symmetric ? 128 : 32;
  return (options->group_size > 0 && options->group_size % 16 == 0) ||
         FAIL("the group size is %" PRId64 ", and must be a multiple of 16", options->group_size);
}

static bool settle_formats(llama_options *options, llama_config *config) {
  // An error in the head goes straight into the logits, so it gets more bits than the layers.
  if (options->head == NBK_DTYPE_NONE)
    options->head = options->weights == NBK_I4 ? NBK_I8 : options->weights;
  TRY(settle_matrices(options, "the weights", options->weights));
  TRY(settle_matrices(options, "the head", options->head));
  if (options->activations != NBK_DTYPE_NONE) config->dtype = options->activations;
  if (config->dtype != NBK_BF16 && config->dtype != NBK_F16) {
    return FAIL("the activations must be bf16 or f16");
  }
  if (options->kv == NBK_DTYPE_NONE) options->kv = config->dtype;
  if (options->v == NBK_DTYPE_NONE) options->v = options->kv;
  return settle_groups(options);
}

static bool check_length(int64_t length, const llama_config *config) {
  if (!in_range("the context's length", length, 1, config->max_positions)) {
    return FAIL("%s, by the config's max_position_embeddings", llama_error());
  }
  if (!config->window_is_limit || !config->window || length <= config->window) return true;
  for (int64_t i = 0; i < config->layers; ++i) {
    if (config->full_attention[i]) continue;
    return FAIL("the context's length, %" PRId64 ", passes the config's sliding_window, %" PRId64
                ", which is ambiguous for a llama; remove that key to attend to every token, or "
                "make the model a mistral to slide",
                length, config->window);
  }
  return true;
}

static bool settle_chunk(llama_options *options) {
  if (options->chunk < 0)
    return FAIL("chunk is %" PRId64 ", and must not be negative", options->chunk);
  if (options->chunk == 0) options->chunk = DEFAULT_CHUNK;
  // Buffers have a row for each token, and need none for more than the requests can hold.
  options->chunk = nbk_min(options->chunk, options->max_batch * options->max_length);
  options->chunk = nbk_min(options->chunk, options->pages * LLAMA_PAGE_SIZE);
  // Then every decode fits, and they leave a token for a prompt if there is one.
  options->chunk = nbk_max(options->chunk, llama_max_outputs(options));
  return true;
}

// A prompt's tokens in one step take up to one page more than they fill.
static bool settle_window_pages(llama_options *options, int64_t window) {
  if (options->window_pages == 0) {
    const int64_t each = llama_pages_needed(window, options->max_length) + 1;
    options->window_pages =
        nbk_min(options->pages, options->max_batch * each + options->chunk / LLAMA_PAGE_SIZE);
  }
  return in_range("window_pages", options->window_pages, 1, MOST_PAGES);
}

static bool settle_options(llama_options *options, llama_config *config) {
  TRY(in_range("the count of layers", config->layers, 1, LLAMA_MAX_LAYERS));
  TRY(settle_formats(options, config));
  TRY(in_range("max_batch", options->max_batch, 1, LLAMA_MAX_BATCH));
  TRY(in_range("guesses", options->guesses, 0, LLAMA_MAX_GUESSES));
  TRY(check_length(options->max_length, config));
  if (options->pages == 0) {
    options->pages = options->max_batch * nbk_div_ceil(options->max_length, LLAMA_PAGE_SIZE);
  }
  TRY(in_range("pages", options->pages, 1, MOST_PAGES));
  return settle_chunk(options) && settle_window_pages(options, config->window);
}

static bool create_lists(llama_engine *self) {
  const llama_model *model = &self->model;
  const llama_options *options = &model->options;
  llama_pool *pool = &self->model.pool;
  self->sequences = llama_allocate_array(pool, options->max_batch, sizeof(sequence));
  self->output_rows = llama_allocate_array(pool, llama_max_outputs(options), sizeof(int64_t));
  TRY(self->sequences && self->output_rows);
  for (int i = 0; i < model->table_count; ++i)
    TRY(llama_pages_create(&self->pages[i], pool, model->tables[i].pages, model->tables[i].window));
  for (int i = 0; i < options->guesses; ++i)
    self->guess_states[i] = (int32_t)options->max_batch + i;
  for (sequence *one = self->sequences; one < self->sequences + options->max_batch; ++one) {
    one->state = (int32_t)(one - self->sequences);
    one->tokens = llama_allocate_array(pool, options->max_length, sizeof(int32_t));
    TRY(one->tokens);
    for (int i = 0; i < model->table_count; ++i) {
      one->leases[i].table = llama_allocate_array(pool, model->max_pages, sizeof(int32_t));
      TRY(one->leases[i].table);
    }
  }
  return true;
}

bool llama_open(llama_engine **out, const llama_config *config, const llama_source *source,
                const llama_options *options) {
  *out = NULL;
  llama_engine *self = calloc(1, sizeof *self);
  if (!self) return FAIL("out of memory");
  self->model.config = *config;
  self->model.options = *options;
  if (settle_options(&self->model.options, &self->model.config) &&
      llama_model_open(&self->model, source) && create_lists(self)) {
    *out = self;
    return true;
  }
  self->model.has_failed = true;
  llama_close(self);
  return false;
}

void llama_close(llama_engine *engine) {
  if (!engine) return;
  llama_model_close(&engine->model);
  free(engine);
}

// The last token that is generated never enters the cache.
static int64_t most_cached(const llama_request *request) {
  return request->prompt_length + request->steps - 1;
}

static int64_t pages_for(const llama_request *request, const llama_table *table) {
  return llama_pages_needed(table->window, most_cached(request));
}

static bool check_request(const llama_model *model, const llama_request *request) {
  const int64_t max_length = model->options.max_length;
  TRY(in_range("the prompt's length", request->prompt_length, 1, max_length - 1));
  TRY(in_range("steps", request->steps, 1, max_length - request->prompt_length));
  for (int i = 0; i < model->table_count; ++i) {
    const llama_table *table = &model->tables[i];
    TRY(in_range(table->window ? "the count of pages in the request's window"
                               : "the request's count of pages",
                 pages_for(request, table), 1, table->pages));
  }
  for (int64_t i = 0; i < request->prompt_length; ++i) {
    TRY(in_range("a token", request->prompt[i], 0, model->config.vocabulary - 1));
  }
  TRY(in_range("top-k", request->top_k, 0, INT32_MAX));
  if (!(request->top_p >= 0 && request->top_p <= 1)) return FAIL("top-p must be from 0 to 1");
  return (isfinite(request->temperature) && request->temperature >= 0) ||
         FAIL("the temperature must be finite and not negative");
}

bool llama_must_wait(const llama_engine *engine, const llama_request *request) {
  const llama_model *model = &engine->model;
  TRY(check_request(model, request));
  for (int i = 0; i < model->table_count; ++i) {
    if (pages_for(request, &model->tables[i]) > engine->pages[i].spare) return true;
  }
  return engine->active == model->options.max_batch;
}

bool llama_submit(llama_engine *engine, const llama_request *request, int64_t *id) {
  TRY(check_request(&engine->model, request));
  if (llama_must_wait(engine, request)) return FAIL("there is no room until a request leaves");
  sequence *one = &engine->sequences[engine->active++];
  one->id = *id = engine->next_id++;
  one->request = *request;
  one->request.prompt = NULL;
  one->length = request->prompt_length;
  one->cached = 0;
  memcpy(one->tokens, request->prompt, (size_t)one->length * sizeof *one->tokens);
  for (int i = 0; i < engine->model.table_count; ++i)
    llama_lease_open(&one->leases[i], &engine->pages[i], most_cached(request));
  return true;
}

// engine->active for a request that has left.
static int64_t index_of(const llama_engine *engine, int64_t id) {
  int64_t index = 0;
  while (index < engine->active && engine->sequences[index].id != id) ++index;
  return index;
}

bool llama_replace_token(llama_engine *engine, int64_t id, int32_t token) {
  const int64_t index = index_of(engine, id);
  if (index == engine->active) return FAIL("request %" PRId64 " has left", id);
  sequence *one = &engine->sequences[index];
  if (one->length == one->request.prompt_length) return FAIL("it has no generated token yet");
  TRY(in_range("the token", token, 0, engine->model.config.vocabulary - 1));
  one->tokens[one->length - 1] = token;
  return true;
}

void llama_cancel(llama_engine *engine, int64_t id) {
  const int64_t index = index_of(engine, id);
  if (index == engine->active) return;
  sequence gone = engine->sequences[index];
  for (int i = 0; i < engine->model.table_count; ++i)
    llama_lease_close(&gone.leases[i], &engine->pages[i]);
  --engine->active;
  memmove(&engine->sequences[index], &engine->sequences[index + 1],
          (size_t)(engine->active - index) * sizeof gone);
  engine->sequences[engine->active] = gone;
}

int64_t llama_active(const llama_engine *engine) { return engine->active; }

// Finds pages for up to `wanted` more tokens, and returns for how many. That is one at least.
static int64_t make_room(llama_engine *engine, sequence *one, int64_t wanted) {
  int64_t end = one->cached + wanted;
  for (int i = 0; i < engine->model.table_count; ++i)
    end = nbk_min(end, llama_lease_reach(&one->leases[i], &engine->pages[i]));
  for (int i = 0; i < engine->model.table_count; ++i)
    llama_lease_extend(&one->leases[i], &engine->pages[i], end);
  return end - one->cached;
}

static void advance(llama_engine *engine, sequence *one, int64_t tokens) {
  one->cached += tokens;
  for (int i = 0; i < engine->model.table_count; ++i)
    llama_lease_trim(&one->leases[i], &engine->pages[i], one->cached);
}

static bool is_decoding(const sequence *one) { return one->length > one->request.prompt_length; }

static int64_t steps_left(const sequence *one) {
  return one->request.prompt_length + one->request.steps - one->length;
}

static int64_t guess(sequence *one, int64_t most) {
  most = nbk_min(most, steps_left(one) - 1);
  return most > 0 && llama_look_up(one->tokens, one->length, most) ? most : 0;
}

// Prompts are read in order of arrival, so the sequences that are past theirs come first, and only
// the last one in a pass can be cut short. Returns how many sequences the pass has.
static int64_t plan(llama_engine *engine, llama_pass *pass) {
  const int64_t budget = engine->model.options.chunk;
  int64_t guesses = engine->model.options.guesses;
  int64_t decoding = 0;
  int64_t count = 0;
  while (decoding < engine->active && is_decoding(&engine->sequences[decoding])) ++decoding;
  *pass = (llama_pass){.choice = LLAMA_GREEDY};
  while (count < engine->active && pass->tokens < budget) {
    sequence *one = &engine->sequences[count];
    // Each gets an even share of the guesses that those before it have left.
    const int64_t share = count < decoding ? nbk_div_ceil(guesses, decoding - count) : 0;
    const int64_t known = nbk_min(one->length - one->cached, budget - pass->tokens);
    const int64_t tokens = make_room(engine, one, known + guess(one, share));
    one->planned = nbk_min(known, tokens);
    one->guessed = tokens - one->planned;
    guesses -= one->guessed;
    ++count;
    pass->tokens += tokens;
    pass->requests += 1 + one->guessed;
    if (one->cached + one->planned < one->length) break;
    pass->outputs += 1 + one->guessed;
    if (one->request.temperature > 0) pass->choice = LLAMA_SAMPLED;
  }
  return count;
}

// Makes the sequence's tokens from `first` up to `end` a request of the pass.
static void stage_request(const llama_model *model, llama_pass pass, int64_t index,
                          const sequence *one, int32_t first, int32_t end) {
  const llama_inputs inputs = llama_inputs_in(&model->host_inputs, pass);
  const llama_request *request = &one->request;
  int32_t row = inputs.query_starts[index];
  for (int32_t at = first; at < end; ++at, ++row) {
    inputs.tokens[row] =
        (llama_token_input){.token = one->tokens[at], .position = at, .kept_state = -1};
    for (int n = 0; n < model->table_count; ++n)
      inputs.tokens[row].slots[n] = llama_lease_slot(&one->leases[n], at);
  }
  inputs.query_starts[index + 1] = row;
  inputs.requests[index] = (llama_request_input){.seed = request->seed,
                                                 .length = end,
                                                 .position = end - 1,
                                                 .top_k = request->top_k,
                                                 .top_p = request->top_p > 0 ? request->top_p : 1,
                                                 .temperature = request->temperature};
  for (int n = 0; n < model->table_count; ++n) {
    memcpy(inputs.page_tables + (n * pass.requests + index) * model->max_pages,
           one->leases[n].table, (size_t)nbk_div_ceil(end, LLAMA_PAGE_SIZE) * sizeof(int32_t));
  }
}

// A guess runs as a request of its own on the same pages. A layer appends every token before any
// attends, so it sees the guesses before it, and the pass is still a decode, which has a graph.
static void stage(const llama_engine *engine, llama_pass pass) {
  int64_t index = 0;
  llama_inputs_in(&engine->model.host_inputs, pass).query_starts[0] = 0;
  for (const sequence *one = engine->sequences; index < pass.requests; ++one) {
    const int32_t end = (int32_t)(one->cached + one->planned);
    stage_request(&engine->model, pass, index++, one, (int32_t)one->cached, end);
    for (int32_t at = end; at < end + one->guessed; ++at)
      stage_request(&engine->model, pass, index++, one, at, at + 1);
  }
}

// Keeps the state after a sequence's known token and after each guess, so that any can go on.
static void stage_states(const llama_engine *engine, llama_pass pass, int64_t sequences) {
  const llama_inputs inputs = llama_inputs_in(&engine->model.host_inputs, pass);
  const int32_t *spare = engine->guess_states;
  int32_t row = 0;
  for (int64_t i = 0; i < sequences; ++i) {
    const sequence *one = &engine->sequences[i];
    inputs.sequence_starts[i] = row;
    inputs.requests[i].start_state = one->cached > 0 ? one->state : -1;
    inputs.requests[i].final_state = one->guessed > 0 ? -1 : one->state;
    row += (int32_t)one->planned;
    if (one->guessed > 0) inputs.tokens[row - 1].kept_state = one->state;
    for (int64_t n = 0; n < one->guessed; ++n) inputs.tokens[row++].kept_state = *spare++;
  }
  for (int64_t i = sequences; i <= pass.requests; ++i) inputs.sequence_starts[i] = row;
}

// Goes on from the state after the last right guess.
static void keep_state(sequence *one, int32_t *guess_states, int64_t right) {
  if (right == 0) return;
  const int32_t old = one->state;
  one->state = guess_states[right - 1];
  guess_states[right - 1] = old;
}

// Takes the token of the pass's output `row`, and of the next for as long as it was the guess.
static void take_tokens(llama_engine *engine, sequence *one, int64_t row, llama_output *outputs) {
  bool was_guessed = true;
  for (int64_t i = 0; was_guessed; ++i) {
    const int32_t token = engine->model.chosen[row + i];
    was_guessed = i < one->guessed && one->tokens[one->length] == token;
    one->tokens[one->length++] = token;
    one->planned += was_guessed;
    engine->output_rows[engine->output_count] = row + i;
    outputs[engine->output_count++] =
        (llama_output){.request = one->id, .token = token, .finished = steps_left(one) == 0};
  }
}

bool llama_step(llama_engine *engine, llama_output *outputs, int64_t *count) {
  const llama_model *model = &engine->model;
  *count = engine->output_count = 0;
  if (model->has_failed) return FAIL("an earlier step failed");
  if (engine->active == 0) return true;

  const int64_t sequences = plan(engine, &engine->last_pass);
  stage(engine, engine->last_pass);
  stage_states(engine, engine->last_pass, sequences);
  engine->model.has_failed = !llama_model_run(model, engine->last_pass);
  TRY(!model->has_failed);
  for (int64_t i = 0, row = 0; i < sequences; ++i) {
    sequence *one = &engine->sequences[i];
    const int64_t known = one->planned;
    if (row < engine->last_pass.outputs) take_tokens(engine, one, row, outputs);
    keep_state(one, engine->guess_states + (row - i), one->planned - known);
    row += 1 + one->guessed;
    advance(engine, one, one->planned);
  }
  *count = engine->output_count;
  for (int64_t i = 0; i < *count; ++i) {
    if (outputs[i].finished) llama_cancel(engine, outputs[i].request);
  }
  return true;
}

bool llama_read_logits(const llama_engine *engine, int64_t index, float *out) {
  const llama_model *model = &engine->model;
  TRY(in_range("the output's index", index, 0, engine->output_count - 1));
  const nbk_view row = nbk_view_range(model->logits, 0, engine->output_rows[index], 1);
  nbk_view host;
  TRY_NBK(nbk_view_init(&host, out, NBK_F32, nbk_cpu(), 2, row.shape, NULL));
  TRY_NBK(nbk_copy(&model->exec, &host, &row));
  return succeeded(nbk_synchronize(model->options.device, model->exec.stream));
}

bool llama_read_experts(const llama_engine *engine, int64_t index, int32_t *out) {
  if (engine->model.config.experts.count == 0) return FAIL("the model has no experts");
  TRY(in_range("the output's index", index, 0, engine->output_count - 1));
  return llama_model_experts(&engine->model, engine->last_pass, engine->output_rows[index], out);
}

bool llama_requeue(const llama_engine *engine, void *stream, void (*mark)(void *stream)) {
  if (engine->last_pass.outputs == 0) return FAIL("the last step gave no token");
  llama_model model = engine->model;
  model.exec.stream = stream;
  model.mark = mark;
  return llama_model_enqueue(&model, engine->last_pass);
}
