// Shows text from files and command lines so that a terminal or a log cannot take it for commands.
#include <nibkern/tensor/status.h>
#include <stdio.h>
#include <string.h>

// Unicode's controls, format characters, and line and paragraph separators (Cc, Cf, Zl and Zp).
static bool is_invisible(uint32_t code) {
  static const uint32_t ranges[][2] = {
      {0x0, 0x1F},        {0x7F, 0x9F},       {0xAD, 0xAD},       {0x600, 0x605},
      {0x61C, 0x61C},     {0x6DD, 0x6DD},     {0x70F, 0x70F},     {0x890, 0x891},
      {0x8E2, 0x8E2},     {0x180E, 0x180E},   {0x200B, 0x200F},   {0x2028, 0x202E},
      {0x2060, 0x206F},   {0xFEFF, 0xFEFF},   {0xFFF9, 0xFFFB},   {0x110BD, 0x110BD},
      {0x110CD, 0x110CD}, {0x13430, 0x1343F}, {0x1BCA0, 0x1BCA3}, {0x1D173, 0x1D17A},
      {0xE0000, 0xE007F},
  };
  for (size_t i = 0; i < sizeof ranges / sizeof *ranges && code >= ranges[i][0]; ++i) {
    if (code <= ranges[i][1]) return true;
  }
  return false;
}

// The length of the UTF-8 character at `text`, or 0 if there is none. The C library's decoder
// follows the locale, which is the program's to set.
static int decode(uint32_t *code, const uint8_t *text, uint64_t bytes) {
  static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
  *code = text[0];
  if (*code < 0x80) return 1;
  const int length = __builtin_clz(~(*code << 24));
  if (length < 2 || length > 4 || (uint64_t)length > bytes) return 0;
  *code &= 0x7FU >> length;
  for (int i = 1; i < length; ++i) {
    if (text[i] >> 6 != 2) return 0;
    *code = *code << 6 | (text[i] & 0x3FU);
  }
  const bool is_surrogate = *code >> 11 == 0xD800 >> 11;
  return *code >= lowest[length] && *code <= 0x10FFFF && !is_surrogate ? length : 0;
}

uint64_t nbk_escape(char *out, uint64_t capacity, const char *text, uint64_t bytes) {
  uint64_t needed = 0;
  uint64_t written = 0;
  for (uint64_t at = 0; at < bytes;) {
    char piece[sizeof "\\U00000000"];
    uint32_t code;
    const int length = decode(&code, (const uint8_t *)text + at, bytes - at);
    int shown = length;
    if (length > 0 && !is_invisible(code)) {
      memcpy(piece, text + at, (size_t)length);
    } else if (length <= 1) {
      shown = snprintf(piece, sizeof piece, "\\x%02x", (uint8_t)text[at]);
    } else {
      shown = snprintf(piece, sizeof piece, code > 0xFFFF ? "\\U%08x" : "\\u%04x", code);
    }
    at += length ? (uint64_t)length : 1;
    needed += (uint64_t)shown;
    if (needed >= capacity) continue;
    memcpy(out + written, piece, (size_t)shown);
    written = needed;
  }
  if (capacity > 0) out[written] = '\0';
  return needed;
}
