// The caches of an attention call: their schemes, layouts and contents.
#include "tests/kernels/attention/call.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

const attention_scheme attention_schemes[] = {
    {"bf16", {NBK_BF16, UNSCALED, 0, 0, 0}, false},
    {"f16", {NBK_F16, UNSCALED, 0, 0, 0}, false},
    {"e4m3", {NBK_F8_E4M3, PER_TENSOR, NBK_F32, 0, 0}, false},
    {"e4m3 head", {NBK_F8_E4M3, PER_HEAD, NBK_F16, 0, 0}, false},
    {"e4m3 token", {NBK_F8_E4M3, PER_TOKEN, NBK_F32, 0, 0}, false},
    {"e4m3 g32", {NBK_F8_E4M3, PER_TOKEN, NBK_BF16, 0, 32}, false},
    {"e4m3 g128", {NBK_F8_E4M3, PER_TOKEN, NBK_F32, 0, 128}, false},
    {"e5m2", {NBK_F8_E5M2, PER_TENSOR, NBK_BF16, 0, 0}, false},
    {"e5m2 head", {NBK_F8_E5M2, PER_HEAD, NBK_F32, 0, 0}, false},
    {"e5m2 token", {NBK_F8_E5M2, PER_TOKEN, NBK_BF16, 0, 0}, false},
    {"e5m2 g16", {NBK_F8_E5M2, PER_TOKEN, NBK_F32, 0, 16}, false},
    {"i8", {NBK_I8, PER_TENSOR, NBK_F16, 0, 0}, false},
    {"i8 head", {NBK_I8, PER_HEAD, NBK_BF16, 0, 0}, false},
    {"i8 token", {NBK_I8, PER_TOKEN, NBK_F16, 0, 0}, false},
    {"i8 zeros", {NBK_I8, PER_TOKEN, NBK_F32, NBK_I8, 0}, false},
    {"i8 fractions", {NBK_I8, PER_TOKEN, NBK_F32, NBK_F16, 0}, true},
    {"i8 g64 zeros", {NBK_I8, PER_TOKEN, NBK_BF16, NBK_BF16, 64}, false},
    {"i4", {NBK_I4, PER_TENSOR, NBK_F32, 0, 0}, false},
    {"i4 head", {NBK_I4, PER_HEAD, NBK_F32, 0, 0}, false},
    {"i4 token", {NBK_I4, PER_TOKEN, NBK_BF16, 0, 0}, false},
    {"i4 zeros", {NBK_I4, PER_TOKEN, NBK_F16, NBK_I8, 0}, false},
    {"i4 g8", {NBK_I4, PER_TOKEN, NBK_F16, 0, 8}, false},
    {"i4 g24 fractions", {NBK_I4, PER_TOKEN, NBK_BF16, NBK_F32, 24}, true},
    {"u4", {NBK_U4, PER_TOKEN, NBK_F16, NBK_F16, 0}, false},
    {"u4 bytes", {NBK_U4, PER_TOKEN, NBK_F32, NBK_U8, 0}, false},
    {"u4 fractions", {NBK_U4, PER_TOKEN, NBK_F32, NBK_F32, 0}, true},
    {"u4 g16", {NBK_U4, PER_TOKEN, NBK_F32, NBK_I8, 16}, false},
    {"u4 g32", {NBK_U4, PER_TOKEN, NBK_F16, NBK_F16, 32}, false},
    {"u4 g64", {NBK_U4, PER_TOKEN, NBK_BF16, NBK_U8, 64}, false},
    {0},
};

static const attention_scheme *scheme_named(const char *name) {
  const attention_scheme *scheme = attention_schemes;
  while (scheme->name && strcmp(scheme->name, name) != 0) ++scheme;
  REQUIRE(scheme->name, "there is no scheme \"%s\"", name);
  return scheme;
}

// [pages, page size, heads, last], with `room` elements for each head.
static test_layout paged(const attention_call *self, int64_t last, int64_t room) {
  const attention_case *which = &self->which;
  test_layout layout = CONTIGUOUS(self->pages, which->page_size, which->heads, room);
  layout.shape[3] = last;
  if (which->order != HEAD_MAJOR) return layout;
  layout.strides[1] = room;
  layout.strides[2] = room * which->page_size;
  return layout;
}

// A head stays contiguous and in whole bytes however it is moved.
static test_layout data_layout(const attention_call *self, nbk_dtype dtype, int64_t size,
                               unsigned operand) {
  const attention_case *which = &self->which;
  const bool is_moved = which->moved & operand;
  const bool is_strided = is_moved && !which->shift;
  const int64_t room = which->order == GAPS ? nbk_round_up(size + 1, 32) : size;
  test_layout layout = paged(self, size, is_strided ? room + 2 : room);
  if (is_moved) layout.offset = which->shift << (oracle_bits(dtype) == 4);
  if (is_strided) layout.strides[0] *= -1;
  layout.byte_shift = is_strided;
  return layout;
}

static nbk_view *view_of(nbk_cache *cache, kv_part part) {
  nbk_view *views[] = {&cache->data, &cache->scales, &cache->zero_points, &cache->tail};
  return views[part];
}

static void init_kv(const attention_call *self, kv_operand *kv, unsigned operand) {
  const cache_scheme scheme = kv->scheme->cache;
  kv->group = scheme.group ? nbk_min(scheme.group, kv->data_size) : kv->data_size;
  const int64_t groups = nbk_div_ceil(kv->data_size, kv->group);
  test_layout scales = paged(self, groups, groups);
  if (scheme.scaling == PER_HEAD) scales = CONTIGUOUS(self->which.heads);
  if (scheme.scaling == PER_TENSOR) scales = operand == MOVE_K ? (test_layout){0} : CONTIGUOUS(1);
  scales = attention_place(&self->which, MOVE_SCALES, scales);
  test_tensor *parts = kv->parts;
  parts[KV_DATA] =
      test_tensor_create(scheme.data, data_layout(self, scheme.data, kv->data_size, operand));
  if (scheme.scales) parts[KV_SCALES] = test_tensor_create(scheme.scales, scales);
  if (scheme.zero_points) parts[KV_ZERO_POINTS] = test_tensor_create(scheme.zero_points, scales);
  if (kv->size > kv->data_size) {
    parts[KV_TAIL] = test_tensor_create(
        NBK_BF16, data_layout(self, NBK_BF16, kv->size - kv->data_size, operand));
  }
  const uint32_t flags = operand == MOVE_K && kv->flags & HADAMARD ? NBK_CACHE_HADAMARD : 0;
  kv->cache = kv->host = (nbk_cache){sizeof(nbk_cache), flags, .group = scheme.group};
  for (kv_part part = KV_DATA; part < KV_PARTS; ++part) {
    *view_of(&kv->cache, part) = parts[part].view;
    *view_of(&kv->host, part) = parts[part].expected;
  }
}

static void drop_tensors(kv_operand *kv) {
  for (kv_part part = KV_DATA; part < KV_PARTS; ++part) {
    test_tensor_destroy(&kv->parts[part]);
    kv->parts[part] = (test_tensor){0};
  }
}

// Moves a view into `rows` of bytes, from byte `first` of each on.
static void move_into(nbk_view *view, const nbk_view *rows, int64_t first) {
  view->data = (uint8_t *)rows->data + first;
  view->offset = 0;
  view->strides[3] = 1;
  for (int32_t axis = 0; axis < 3; ++axis)
    view->strides[axis] = rows->strides[axis] * 8 / oracle_bits(view->dtype);
}

static void join_in_one_row(attention_call *self) {
  kv_operand *k = &self->k;
  int64_t starts[KV_PARTS + 1] = {0};
  for (kv_part part = KV_DATA; part < KV_PARTS; ++part) {
    const nbk_view *view = view_of(&k->host, part);
    REQUIRE(!view->dtype || view->rank == 4, "%s: a row has its own scales", self->call.label);
    starts[part + 1] =
        starts[part] + (view->dtype ? view->shape[3] * oracle_bits(view->dtype) / 8 : 0);
  }
  drop_tensors(k);
  test_tensor *rows = &k->parts[KV_DATA];
  *rows = test_tensor_create(NBK_U8, paged(self, starts[KV_PARTS], starts[KV_PARTS]));
  for (kv_part part = KV_DATA; part < KV_PARTS; ++part) {
    if (starts[part] == starts[part + 1]) continue;
    move_into(view_of(&k->cache, part), &rows->view, starts[part]);
    move_into(view_of(&k->host, part), &rows->expected, starts[part]);
  }
}

// Gives V's views K's memory and strides.
static void alias(attention_call *self) {
  drop_tensors(&self->v);
  for (int i = 0; i < 2 * KV_TAIL; ++i) {
    nbk_view *own = view_of(i % 2 ? &self->v.cache : &self->v.host, i / 2);
    const int64_t count = own->shape[3];
    *own = *view_of(i % 2 ? &self->k.cache : &self->k.host, i / 2);
    if (own->rank == 4) own->shape[3] = count;
  }
}

// Even pages of one pool are K's, and odd ones V's.
static void interleave(attention_call *self) {
  test_layout layout = data_layout(self, self->k.host.data.dtype, self->k.data_size, MOVE_K);
  layout.shape[0] *= 2;
  kv_operand *both[] = {&self->k, &self->v};
  for (int i = 0; i < 2; ++i) test_tensor_destroy(&both[i]->parts[0]);
  self->v.parts[0] = (test_tensor){0};
  test_tensor *pool = &self->k.parts[0];
  *pool = test_tensor_create(self->k.scheme->cache.data, layout);
  for (int i = 0; i < 2; ++i) {
    REQUIRE_OK(nbk_view_slice(&both[i]->cache.data, &pool->view, 0, i, self->pages, 2));
    REQUIRE_OK(nbk_view_slice(&both[i]->host.data, &pool->expected, 0, i, self->pages, 2));
  }
}

void kv_operands_init(attention_call *self) {
  const attention_case *which = &self->which;
  self->k = (kv_operand){scheme_named(which->k), which->head_size, which->head_size - which->tail,
                         .exponent = which->k_exponent, .flags = which->flags & ~WILD_SCALES};
  self->v = (kv_operand){scheme_named(which->v), which->v_size, which->v_size,
                         .exponent = which->v_exponent, .flags = which->flags};
  init_kv(self, &self->k, MOVE_K);
  init_kv(self, &self->v, MOVE_V);
  REQUIRE(!(which->flags & (ALIASED | COPIED)) ||
              (self->v.scheme == self->k.scheme && self->v.size <= self->k.data_size),
          "%s: V cannot be the start of K", self->call.label);
  if (which->flags & ONE_ROW) join_in_one_row(self);
  if (which->flags & ALIASED) alias(self);
  if (which->flags & (ONE_ROW | ALIASED)) return;
  if (which->order == INTERLEAVED && self->k.data_size == self->v.size &&
      self->k.scheme->cache.data == self->v.scheme->cache.data)
    interleave(self);
}

// The first byte of element `index` of a head, in data or in scales of any rank.
static uint8_t *address(const nbk_view *view, int64_t slot, int64_t head, int64_t index) {
  int64_t position = view->offset;
  if (view->rank == 1 && view->shape[0] > 1) position += head * view->strides[0];
  if (view->rank == 4) {
    position += slot / view->shape[1] * view->strides[0] + slot % view->shape[1] * view->strides[1];
    position += head * view->strides[2] + index * view->strides[3];
  }
  return (uint8_t *)view->data + position * oracle_bits(view->dtype) / 8;
}

static void set_quant_param(const nbk_view *view, uint8_t *at, uint64_t code) {
  memcpy(at, &code, (size_t)oracle_bits(view->dtype) / 8);
}

static double get_quant_param(const nbk_view *view, int64_t slot, int64_t head, int64_t index) {
  uint64_t code = 0;
  memcpy(&code, address(view, slot, head, index), (size_t)oracle_bits(view->dtype) / 8);
  return oracle_double(view->dtype, code);
}

// Of a typical code.
static int code_exponent(const kv_operand *kv) {
  const bool is_small = kv->flags & SMALL_CODES;
  switch (kv->scheme->cache.data) {
    case NBK_F8_E4M3: return is_small ? -6 : 7;
    case NBK_F8_E5M2: return is_small ? -14 : 15;
    case NBK_I8: return 6;
    case NBK_I4:
    case NBK_U4: return 2;
    default: return kv->exponent;
  }
}

static uint64_t draw_scale(const kv_operand *kv, uint64_t *random) {
  int exponent = kv->exponent - code_exponent(kv) - random_int(random, 0, 1);
  if (kv->flags & WILD_SCALES) exponent += random_int(random, -40, 40);
  const bool is_odd = kv->flags & ODD_SCALES;
  if (is_odd && kv->scheme->cache.scaling != PER_TENSOR && random_int(random, 0, 3) == 0) return 0;
  return oracle_code_near(kv->host.scales.dtype, exponent, random_bits(random) >> !is_odd);
}

static uint64_t draw_zero_point(const kv_operand *kv, uint64_t *random) {
  const nbk_dtype data = kv->scheme->cache.data;
  double value = oracle_double(data, random_bits(random) & nbk_low_bits(oracle_bits(data)));
  if (kv->scheme->is_fractional) value += random_int(random, -499, 499) / 1000.0;
  return oracle_code(kv->host.zero_points.dtype, value, NBK_OVERFLOW_DEFAULT,
                     NBK_ROUND_NEAREST_EVEN);
}

// Most floats are in three binades, so that each counts. One fp8 code in eight is any finite one.
static uint64_t draw_float(const kv_operand *kv, int exponent, uint64_t bits) {
  const nbk_dtype dtype = kv->scheme->cache.data;
  if (dtype == NBK_F16 && kv->flags & AT_LIMIT) return (bits & 0x8000) | 0x7BFF;
  if (dtype != NBK_BF16 && kv->flags & SMALL_CODES)
    return bits & (dtype == NBK_F16 ? 0x87FF : (dtype == NBK_F8_E4M3 ? 0x8F : 0x87));
  if (kv->scheme->cache.scales && (bits >> 16) % 8 == 0 &&
      isfinite(oracle_double(dtype, bits & 0xFF)))
    return bits & 0xFF;
  return oracle_code_near(dtype, exponent - (int)((bits >> 20) % 3), bits);
}

void kv_operand_clear(const kv_operand *kv, uint64_t random) {
  for (int i = 0; i < KV_PARTS; ++i) {
    const nbk_view *buffer = &kv->parts[i].expected_buffer.view;
    if (buffer->data) memset(buffer->data, kv->flags & ZEROED ? 0 : 0xFF, (size_t)buffer->shape[0]);
  }
  const nbk_view *scales = &kv->host.scales;
  for (int64_t i = 0; scales->dtype && scales->rank < 4 && i < nbk_view_count(scales); ++i)
    test_set(scales, i, draw_scale(kv, &random));
}

void kv_operand_draw(const kv_operand *kv, int64_t slot, int64_t head, uint64_t random) {
  const nbk_cache *host = &kv->host;
  const nbk_dtype dtype = host->data.dtype;
  const int bits = oracle_bits(dtype);
  const int exponent = code_exponent(kv);
  const bool is_integer = bits == 4 || dtype == NBK_I8;
  uint8_t *bytes = address(&host->data, slot, head, 0);
  for (int64_t i = 0; i < kv->data_size * bits / 8; ++i) {
    const uint64_t drawn = random_bits(&random);
    const uint64_t code = is_integer ? drawn : draw_float(kv, exponent, drawn);
    bytes[i] = (uint8_t)code;
    if (bits == 16) bytes[++i] = (uint8_t)(code >> 8);
  }
  for (int64_t i = 0; host->scales.rank == 4 && i < host->scales.shape[3]; ++i) {
    set_quant_param(&host->scales, address(&host->scales, slot, head, i), draw_scale(kv, &random));
    if (!host->zero_points.dtype) continue;
    set_quant_param(&host->zero_points, address(&host->zero_points, slot, head, i),
                    draw_zero_point(kv, &random));
  }
  for (int64_t i = 0; i < kv->size - kv->data_size; ++i) {
    const uint64_t drawn = random_bits(&random);
    set_quant_param(&host->tail, address(&host->tail, slot, head, i),
                    oracle_code_near(NBK_BF16, kv->exponent - (int)((drawn >> 20) % 3), drawn));
  }
}

void kv_operand_copy(const kv_operand *v, const kv_operand *k, int64_t slot, int64_t head) {
  nbk_cache to = v->host;
  nbk_cache from = k->host;
  memcpy(address(&to.data, slot, head, 0), address(&from.data, slot, head, 0),
         (size_t)(v->size * oracle_bits(to.data.dtype) / 8));
  for (kv_part part = KV_SCALES; part <= KV_ZERO_POINTS; ++part) {
    const nbk_view *own = view_of(&to, part);
    for (int64_t i = 0; own->rank == 4 && i < own->shape[3]; ++i) {
      memcpy(address(own, slot, head, i), address(view_of(&from, part), slot, head, i),
             (size_t)oracle_bits(own->dtype) / 8);
    }
  }
}

uint8_t *kv_operand_float(const kv_operand *kv, kv_part part, int64_t slot, uint64_t random,
                          nbk_dtype *dtype) {
  nbk_cache host = kv->host;
  const nbk_view *view = view_of(&host, part);
  *dtype = view->dtype;
  if (view->rank != 4 || nbk_format_of(view->dtype).kind != NBK_KIND_FLOAT) return NULL;
  return address(view, slot, 0, (int64_t)(random % (uint64_t)view->shape[3]));
}

// As the header has a GPU round it.
static double zero_point_in_use(nbk_dtype codes, double given) {
  if (!test_on_gpu()) return given;
  const double least = codes == NBK_I8 ? -128 : codes == NBK_I4 ? -8 : 0;
  const double counted = (float)(given - least);
  const double spacing = oracle_spacing(NBK_F16, counted);
  return rint(counted / spacing) * spacing + least;
}

double kv_operand_read(const kv_operand *kv, int64_t slot, int64_t head, double *values,
                       double *largest_scale) {
  const nbk_cache *host = &kv->host;
  const int bits = oracle_bits(host->data.dtype);
  const uint8_t *bytes = address(&host->data, slot, head, 0);
  double largest = 0;
  for (int64_t i = 0, group = 0; i < kv->data_size; ++group) {
    const double scale = host->scales.dtype ? get_quant_param(&host->scales, slot, head, group) : 1;
    const double zero_point =
        host->zero_points.dtype
            ? zero_point_in_use(host->data.dtype,
                                get_quant_param(&host->zero_points, slot, head, group))
            : 0;
    *largest_scale = fmax(*largest_scale, fabs(scale));
    for (const int64_t end = nbk_min(i + kv->group, kv->data_size); i < end; ++i) {
      uint64_t code = bytes[i * bits / 8];
      if (bits == 4) code = code >> i % 2 * 4 & 0xF;
      if (bits == 16) code |= (uint64_t)bytes[2 * i + 1] << 8;
      const double steps = oracle_double(host->data.dtype, code) - zero_point;
      if (fabs(steps) > largest) largest = fabs(steps);
      values[i] = steps * scale;
    }
  }
  for (int64_t i = kv->data_size; i < kv->size; ++i)
    values[i] = get_quant_param(&host->tail, slot, head, i - kv->data_size);
  return largest;
}
