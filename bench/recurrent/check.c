// Follows one request of a recurrent layer in double precision, through its last head.
#include <math.h>
#include <stdlib.h>

#include "bench/recurrent/layer.h"

enum { HEAD = V_HEADS - 1, HISTORY = CONV_WIDTH - 1, STATE = HEAD_SIZE * HEAD_SIZE };
enum {
  X,
  Z,
  A,
  B,
  WEIGHT,
  A_LOG,
  DT_BIAS,
  NORM,
  BEFORE,
  AFTER,
  OUT,
  STATE_BEFORE,
  STATE_AFTER,
  ALL
};

// Of a row's norm. It is rounded to bf16 twice, and a convolved input that lies near a tie may
// round the other way.
static const double tolerance = 0x1p-7;

typedef struct request {
  const layer_parameters *which;
  int64_t k_heads;
  int64_t channels;
  nbk_tensor host[ALL];
} request;

static const float *values_of(const request *self, int index) {
  return self->host[index].view.data;
}

// Copies the last request's tokens.
static nbk_tensor last_rows(const request *self, const nbk_view *view) {
  nbk_view rows;
  const int64_t count = self->which->tokens_each;
  require(nbk_view_slice(&rows, view, 0, view->shape[0] - count, count, 1));
  return floats_on_host(&rows);
}

static void save_states(request *self, const layer_views *views, int64_t slot, bool is_after) {
  const nbk_view history = view_at(&views->conv_states, 0, slot);
  self->host[BEFORE + is_after] = floats_on_host(&history);
  if (self->which->kind == CONV_ALONE) return;
  const nbk_view heads = view_at(&views->states, 0, slot);
  nbk_view head;
  require(nbk_view_slice(&head, &heads, 0, VALUES - HEAD_SIZE, HEAD_SIZE, 1));
  self->host[STATE_BEFORE + is_after] = floats_on_host(&head);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static float input_at(const request *self, int64_t token, int64_t channel) {
  return token < 0 ? values_of(self, BEFORE)[(token + HISTORY) * self->channels + channel]
                   : values_of(self, X)[token * self->channels + channel];
}

// Of the head that ends before channel `end`. Returns the sum of the squares.
static double convolve(const request *self, int64_t token, int64_t end, double *head) {
  double squares = 0;
  for (int64_t i = 0, channel = end - HEAD_SIZE; i < HEAD_SIZE; ++i, ++channel) {
    double sum = 0;
    for (int tap = 0; tap < CONV_WIDTH; ++tap) {
      sum += (double)values_of(self, WEIGHT)[channel * CONV_WIDTH + tap] *
             input_at(self, token - HISTORY + tap, channel);
    }
    head[i] = round_to_bf16((float)(sum * sigmoid(sum)));
    squares += head[i] * head[i];
  }
  return squares;
}

// Takes v in `o`.
static void step(const request *self, int64_t token, double *state, double *o) {
  const bool is_kda = self->which->kind == KDA;
  double q[HEAD_SIZE];
  double k[HEAD_SIZE];
  double decays[HEAD_SIZE];
  const double q_length = sqrt(convolve(self, token, self->k_heads * HEAD_SIZE, q) + 1e-6);
  const double k_length = sqrt(convolve(self, token, 2 * self->k_heads * HEAD_SIZE, k) + 1e-6);
  for (int i = 0; i < HEAD_SIZE; ++i) {
    const int gate = is_kda ? HEAD * HEAD_SIZE + i : HEAD;
    const double a = (double)values_of(self, A)[token * (is_kda ? VALUES : V_HEADS) + gate] +
                     values_of(self, DT_BIAS)[gate];
    decays[i] = pow(1 + exp(a), -exp((double)values_of(self, A_LOG)[HEAD]));
    q[i] /= q_length * sqrt(HEAD_SIZE);
    k[i] /= k_length;
  }
  const double beta = sigmoid(values_of(self, B)[token * V_HEADS + HEAD]);
  double squares = 0;
  for (int row = 0; row < HEAD_SIZE; ++row, state += HEAD_SIZE) {
    double missing = o[row];
    for (int i = 0; i < HEAD_SIZE; ++i) missing -= (state[i] *= decays[i]) * k[i];
    o[row] = 0;
    for (int i = 0; i < HEAD_SIZE; ++i) o[row] += (state[i] += beta * missing * k[i]) * q[i];
    squares += o[row] * o[row];
  }
  for (int i = 0; i < HEAD_SIZE; ++i) {
    const double z = values_of(self, Z)[(token + 1) * VALUES - HEAD_SIZE + i];
    o[i] *= values_of(self, NORM)[i] * sigmoid(z) * (is_kda ? 1 : z) /
            sqrt(squares / HEAD_SIZE + norm_epsilon);
  }
}

static bool follows(const request *self) {
  const bool has_rule = self->which->kind != CONV_ALONE;
  const int64_t tokens = self->which->tokens_each;
  const int64_t outputs = self->host[OUT].view.shape[1];
  double *state = allocate(STATE * sizeof *state);
  for (int i = 0; has_rule && i < STATE; ++i) state[i] = values_of(self, STATE_BEFORE)[i];
  bool correct = true;
  for (int64_t token = 0; token < tokens; ++token) {
    double wanted[HEAD_SIZE];
    convolve(self, token, self->channels, wanted);
    if (has_rule) step(self, token, state, wanted);
    const float *got = values_of(self, OUT) + (token + 1) * outputs - HEAD_SIZE;
    correct &= relative_error(got, wanted, HEAD_SIZE) <= tolerance;
  }
  if (has_rule) correct &= relative_error(values_of(self, STATE_AFTER), state, STATE) <= tolerance;
  for (int64_t i = 0; i < HISTORY * self->channels; ++i) {
    correct &= values_of(self, AFTER)[i] ==
               input_at(self, tokens - HISTORY + i / self->channels, i % self->channels);
  }
  free(state);
  return correct;
}

bool is_layer_correct(void *sets) {
  const tensor_sets *all = sets;
  const layer_views views = views_of_layer(all, all->count - 1);
  request self = {.which = all->parameters, .k_heads = views.k_heads, .channels = views.x.shape[1]};
  nbk_tensor timed = floats_on_host(&views.out);
  bool correct = true;
  for (int64_t i = 0; i < nbk_view_count(&timed.view); ++i)
    correct &= isfinite(((const float *)timed.view.data)[i]) != 0;
  nbk_tensor_destroy(&timed);

  const int64_t slots = views.conv_states.shape[0];
  save_states(&self, &views, slots - (self.which->keeps ? self.which->tokens_each : 1), false);
  run_layer(sets, NULL, all->count - 1);
  save_states(&self, &views, slots - 1, true);
  self.host[X] = last_rows(&self, &views.x);
  self.host[Z] = last_rows(&self, &views.z);
  self.host[A] = last_rows(&self, &views.a);
  self.host[B] = last_rows(&self, &views.b);
  self.host[OUT] = last_rows(&self, &views.out);
  self.host[WEIGHT] = floats_on_host(&views.weight);
  self.host[A_LOG] = floats_on_host(&views.a_log);
  self.host[DT_BIAS] = floats_on_host(&views.dt_bias);
  self.host[NORM] = floats_on_host(&views.norm_weight);
  correct &= follows(&self);
  for (int i = 0; i < ALL; ++i) nbk_tensor_destroy(&self.host[i]);
  return correct;
}
