#include "tests/support/layouts.h"

#include "tests/support/random.h"

// Each layout is {rank, shape, strides, offset, byte shift}.
// clang-format off
const test_layouts test_layout_battery[] = {
    {"scalar",              {0, {0}, {0}, 3, 0},                       {0, {0}, {0}, 5, 0}, false},
    {"no rows",             {2, {0, 128}, {128, 1}, 0, 0},             {2, {0, 128}, {128, 1}, 0, 0}, false},
    {"empty rows",          {2, {4, 0}, {1, 1}, 0, 0},                 {2, {4, 0}, {1, 1}, 0, 0}, false},
    {"inside one byte",     {1, {1}, {1}, 1, 0},                       {1, {1}, {1}, 2, 0}, false},
    {"flat, odd tail",      {1, {4099}, {1}, 0, 0},                    {1, {4099}, {1}, 0, 0}, false},
    {"both offset alike",   {1, {1031}, {1}, 3, 0},                    {1, {1031}, {1}, 3, 0}, false},
    {"both offset apart",   {1, {1031}, {1}, 5, 0},                    {1, {1031}, {1}, 2, 0}, false},
    {"odd byte addresses",  {1, {301}, {1}, 0, 1},                     {1, {301}, {1}, 0, 3}, false},
    {"aligned rows",        {2, {9, 100}, {128, 1}, 0, 0},             {2, {9, 100}, {160, 1}, 0, 0}, false},
    {"offset rows",         {2, {9, 96}, {96, 1}, 3, 0},               {2, {9, 96}, {160, 1}, 3, 0}, false},
    {"odd rows, packed",    {2, {13, 37}, {37, 1}, 0, 0},              {2, {13, 37}, {41, 1}, 0, 0}, false},
    {"every second row",    {3, {3, 2, 6}, {12, 6, 1}, 0, 0},          {3, {3, 2, 6}, {24, 12, 1}, 0, 0}, false},
    {"every third element", {1, {500}, {1}, 0, 0},                     {1, {500}, {3}, 0, 0}, false},
    {"reversed input",      {2, {7, 50}, {50, 1}, 0, 0},               {2, {7, 50}, {-50, -1}, 0, 0}, false},
    {"reversed output",     {2, {7, 48}, {-48, -1}, 0, 0},             {2, {7, 48}, {48, 1}, 0, 0}, false},
    {"broadcast",           {3, {4, 5, 33}, {165, 33, 1}, 0, 0},       {3, {4, 5, 33}, {0, 1, 0}, 0, 0}, false},
    {"permuted",            {4, {2, 3, 5, 32}, {480, 160, 32, 1}, 0, 0}, {4, {2, 3, 5, 32}, {480, 32, 96, 1}, 0, 0}, false},
    {"transposed, tall",    {2, {272, 32}, {32, 1}, 0, 0},             {2, {272, 32}, {1, 272}, 0, 0}, false},
    {"transposed, wide",    {2, {48, 144}, {144, 1}, 0, 0},            {2, {48, 144}, {1, 48}, 0, 0}, false},
    {"transposed, odd",     {2, {259, 17}, {17, 1}, 1, 0},             {2, {259, 17}, {1, 259}, 2, 0}, false},
    {"transposed, batched", {3, {2, 19, 131}, {2489, 131, 1}, 0, 0},   {3, {2, 19, 131}, {2489, 1, 19}, 0, 0}, false},
    {"transposed output",   {2, {32, 48}, {1, 32}, 0, 0},              {2, {32, 48}, {48, 1}, 0, 0}, false},
    {"three channels",      {2, {3, 200}, {200, 1}, 0, 0},             {2, {3, 200}, {1, 3}, 0, 0}, false},
    {"eight axes",          {8, {2, 2, 2, 2, 2, 2, 2, 2}, {128, 64, 32, 16, 8, 4, 2, 1}, 0, 0},
                            {8, {2, 2, 2, 2, 2, 2, 2, 2}, {1, 2, 4, 8, 16, 32, 64, 128}, 0, 0}, false},
    {"strided output",      {2, {5, 40}, {130, 3}, 1, 0},              {2, {5, 40}, {40, 1}, 0, 0}, true},
    {"odd output rows",     {2, {11, 29}, {31, 1}, 1, 0},              {2, {11, 29}, {29, 1}, 0, 0}, true},
    {0},
};
// clang-format on

typedef enum freedom { ANY_INPUT, ANY_OUTPUT, DENSE_OUTPUT, BYTE_ROWS_OUTPUT } freedom;

static bool one_in(uint64_t *random, int32_t n) { return random_int(random, 1, n) == 1; }

static void scramble_strides(test_layout *layout, freedom kind, uint64_t *random) {
  int32_t order[NBK_MAX_RANK] = {0};
  for (int32_t i = 0; i < layout->rank; ++i) {
    const int32_t other = one_in(random, 2) ? random_int(random, 0, i) : i;
    order[i] = order[other];
    order[other] = i;
  }
  const bool has_gaps = kind == ANY_INPUT || kind == ANY_OUTPUT;
  int64_t stride = has_gaps && one_in(random, 5) ? random_int(random, 2, 3) : 1;
  for (int32_t i = layout->rank - 1; i >= 0; --i) {
    const int32_t axis = order[i];
    layout->strides[axis] = one_in(random, 8) ? -stride : stride;
    if (kind == ANY_INPUT && one_in(random, 12)) layout->strides[axis] = 0;
    stride *= layout->shape[axis];
    if (has_gaps && one_in(random, 3)) stride += random_int(random, 1, 8);
    if (kind == BYTE_ROWS_OUTPUT) stride = nbk_round_up(stride, 8);
  }
  layout->offset = one_in(random, 2) ? random_int(random, 0, 17) : 0;
  if (kind == BYTE_ROWS_OUTPUT) layout->offset *= 8;
  layout->byte_shift = one_in(random, 10) ? random_int(random, 1, 7) : 0;
}

test_layouts test_random_layouts(int32_t out_bits, uint64_t *random) {
  test_layout layout = {.rank = random_int(random, 1, 5)};
  int32_t room = 4000;
  for (int32_t axis = layout.rank - 1; axis >= 0; --axis) {
    int32_t extent = random_int(random, 1, nbk_min(room, one_in(random, 2) ? 6 : 150));
    if (extent > 16 && one_in(random, 2)) extent -= extent % 16;
    layout.shape[axis] = extent;
    room /= extent;
  }
  test_layouts layouts = {"random", layout, layout, out_bits >= 8};
  const freedom sub_byte = one_in(random, 2) ? DENSE_OUTPUT : BYTE_ROWS_OUTPUT;
  scramble_strides(&layouts.out, out_bits >= 8 ? ANY_OUTPUT : sub_byte, random);
  scramble_strides(&layouts.in, ANY_INPUT, random);
  return layouts;
}
