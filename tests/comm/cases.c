#include "tests/comm/transfers.h"

#define PLAIN(from, to) {[NBK_PART_PLAIN] = (to), [NBK_PART_CODES] = (from)}
#define CODES [NBK_PART_CODES]
#define INDEX [NBK_PART_GROUP_INDEX]

// clang-format off
const transfer_case transfer_cases[] = {
    {"rows", PLAIN(NBK_BF16, 0), 2, .shape = {24, 40}},
    {"rows in chunks", PLAIN(NBK_F32, 0), 2, .shape = {13, 20}, .chunk_bytes = 256},
    {"columns", PLAIN(NBK_F16, 0), 2, .shape = {9, 70}, .split = {.axis = 1}, .chunk_bytes = 256},
    {"middle axis, strided", PLAIN(NBK_I64, 0), 3, .shape = {3, 7, 5}, .split = {.axis = 1},
     .in = TRANSPOSED, .out = PADDED},
    {"chunks inside rows", PLAIN(NBK_F64, 0), 3, .shape = {2, 1, 70}, .split = {.axis = 2}, .out = PADDED,
     .chunk_bytes = 256},
    {"empty shards", PLAIN(NBK_U8, 0), 2, .shape = {2, 33}},
    {"empty tensor", PLAIN(NBK_F32, 0), 2, .shape = {4, 0}},
    {"given sizes", PLAIN(NBK_F8_E4M3, 0), 2, .shape = {5, 31}, .split = {.axis = 1}, .has_sizes = true},
    {"fused QKV", PLAIN(NBK_BF16, 0), 2, .shape = {40, 6},
     .split = {.alignment = 4, .section_count = 3, .replicated = 6, .sections = {32, 4, 4}}},
    {"fused columns", PLAIN(NBK_F16, 0), 2, .shape = {3, 44}, .in = PADDED,
     .split = {.axis = 1, .section_count = 3, .sections = {22, 0, 22}}},
    {"narrowing", PLAIN(NBK_F32, NBK_F8_E5M2), 2, .shape = {11, 50}, .chunk_bytes = 256},
    {"widening", PLAIN(NBK_I4, NBK_F32), 2, .shape = {5, 18}, .split = {.axis = 1, .alignment = 2}},
    {"six bits, odd rows", PLAIN(NBK_F6_E2M3, 0), 2, .shape = {3, 19}, .split = {.axis = 1, .alignment = 4}},
    {"bits, odd end", PLAIN(NBK_U1, 0), 1, .shape = {4099}, .split = {.alignment = 8}, .chunk_bytes = 256},
    {"host", PLAIN(NBK_BF16, 0), 2, .shape = {30, 48}, .on_host = true, .chunk_bytes = 256},
    {"host columns, narrowing", PLAIN(NBK_F32, NBK_F4_E2M1), 2, .shape = {40, 64},
     .split = {.axis = 1, .alignment = 2}, .on_host = true, .chunk_bytes = 256},
    {"pinned, widening", PLAIN(NBK_BF16, NBK_F32), 2, .shape = {20, 30}, .out = TRANSPOSED,
     .host = NBK_DEVICE_PINNED, .on_host = true, .chunk_bytes = 256},
    {"int4 groups by column", {CODES = NBK_U4, NBK_F16, NBK_U4, NBK_BF16}, 2, .shape = {6, 104}, {1, 16},
     .split = {.axis = 1, .alignment = 16}, .in = TRANSPOSED},
    {"fp8 blocks, fused", {CODES = NBK_F8_E4M3, NBK_F32}, 2, .shape = {30, 9}, {4, 4}, .on_host = true,
     .split = {.alignment = 4, .section_count = 2, .sections = {16, 14}}},
    {"row scales by column", {CODES = NBK_I8, NBK_F32}, 2, .shape = {5, 3}, {1, 0}, .split = {.axis = 1}},
    {"act-order by column", {CODES = NBK_I4, NBK_F16, INDEX = NBK_I32}, 2, .shape = {4, 32}, {1, 8},
     .split = {.axis = 1, .alignment = 2}},
    {"every part by row", {CODES = NBK_U2, NBK_F8_E4M3, 0, 0, NBK_F32, NBK_I32, NBK_F32}, 2,
     {7, 32}, {1, 16}, .out = PADDED},
    {"experts by expert", PLAIN(NBK_BF16, 0), 3, .shape = {5, 6, 8}, .chunk_bytes = 256},
    {"MXFP4 experts by expert, given sizes", {CODES = NBK_F4_E2M1, NBK_F8_E8M0}, 3, {19, 2, 64}, {1, 1, 32},
     .has_sizes = true, .on_host = true},
    {"MXFP4 experts, interleaved rows", {CODES = NBK_F4_E2M1, NBK_F8_E8M0}, 3, {2, 192, 32}, {1, 1, 32},
     .split = {.axis = 1, .alignment = 64}},
    {"MXFP4 experts by column", {CODES = NBK_F4_E2M1, NBK_F8_E8M0}, 3, {3, 4, 160}, {1, 1, 32},
     .split = {.axis = 2, .alignment = 32}, .chunk_bytes = 256},
    {"int4 experts by column", {CODES = NBK_U4, NBK_F16, NBK_U4}, 3, {2, 3, 72}, {1, 1, 16},
     .split = {.axis = 2, .alignment = 16}, .in = PADDED},
    {"fp8 experts, joined rows", {CODES = NBK_F8_E4M3, NBK_F32}, 3, {3, 24, 9}, {1, 4, 4},
     .split = {.axis = 1, .alignment = 4, .section_count = 2, .sections = {12, 12}}},
    {NULL},
};
// clang-format on

const transfer_case *find_case(const char *name) {
  const transfer_case *which = transfer_cases;
  while (which->name && strcmp(which->name, name) != 0) ++which;
  REQUIRE(which->name, "there is no case \"%s\"", name);
  return which;
}
