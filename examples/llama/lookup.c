#include "examples/llama/lookup.h"

// One token matches by chance too often.
enum { SHORTEST_MATCH = 2, LONGEST_MATCH = 4 };

bool llama_look_up(int32_t *tokens, int64_t length, int64_t count) {
  int64_t best = SHORTEST_MATCH - 1;
  int64_t sequel = 0;
  for (int64_t end = length - 1; end > best && best < LONGEST_MATCH; --end) {
    int64_t match = 0;
    while (match < LONGEST_MATCH && match < end &&
           tokens[end - 1 - match] == tokens[length - 1 - match])
      ++match;
    if (match <= best) continue;
    best = match;
    sequel = end;
  }
  if (sequel == 0) return false;
  // The copy may read what it wrote, which continues a short loop.
  for (int64_t i = 0; i < count; ++i) tokens[length + i] = tokens[sequel + i];
  return true;
}
