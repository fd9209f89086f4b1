#include "options.h"

#include <string.h>

enum { SIGNED = 1, UNSIGNED = 2, MAP = 9 };

// Positions have 64 bits and may wrap, so every read is checked. A failure sticks.
typedef struct {
  lce_options options;
  bool has_failed;
} reader;

static bool holds(const reader *from, uint64_t position, uint64_t size) {
  return position <= from->options.size && size <= from->options.size - position;
}

static uint64_t number_at(reader *from, uint64_t position, uint64_t width) {
  from->has_failed |= width < 1 || width > 8 || !holds(from, position, width);
  uint64_t number = 0;
  while (!from->has_failed && width--) number = number << 8 | from->options.bytes[position + width];
  return number;
}

static uint64_t target_of(reader *from, uint64_t position, uint64_t width) {
  return position - number_at(from, position, width);
}

bool lce_option(lce_options options, const char *key, int32_t low, int32_t high, int32_t *value) {
  reader from = {options, false};
  const uint64_t end = options.size, key_size = strlen(key) + 1;
  const uint64_t root_width = number_at(&from, end - 1, 1),
                 root_type = number_at(&from, end - 2, 1);
  const uint64_t values = target_of(&from, end - 2 - root_width, root_width);
  const uint64_t width = 1u << (root_type & 3), count = number_at(&from, values - width, width);
  const uint64_t keys = target_of(&from, values - 3 * width, width);
  const uint64_t key_width = number_at(&from, values - 2 * width, width);
  for (uint64_t i = 0; i < count && root_type >> 2 == MAP && !from.has_failed; i++) {
    const uint64_t name = target_of(&from, keys + i * key_width, key_width);
    if (!holds(&from, name, key_size) || memcmp(options.bytes + name, key, (size_t)key_size))
      continue;
    const uint64_t type = number_at(&from, values + count * width + i, 1) >> 2;
    const uint64_t number = number_at(&from, values + i * width, width);
    const bool is_natural = type == UNSIGNED || (type == SIGNED && !(number >> (8 * width - 1)));
    if (from.has_failed || !is_natural || number > (uint64_t)high) return false;
    *value = (int32_t)number;
    return *value >= low;
  }
  return false;
}
