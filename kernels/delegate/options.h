// The options of LCE's ops, which a file holds as a FlexBuffer map of integers.
#ifndef LCE_OPTIONS_H
#define LCE_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
  const uint8_t *bytes;
  size_t size;
} lce_options;

// False if the map is damaged, lacks the key, or has anything but a number from `low` to `high` for
// it. No option is negative.
bool lce_option(lce_options options, const char *key, int32_t low, int32_t high, int32_t *value);

#endif
