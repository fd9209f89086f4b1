// Codes of 1 to 8 bits, packed without gaps. The first starts in the lowest bit of a byte.
#ifndef LCE_FIELDS_H
#define LCE_FIELDS_H

#include <stddef.h>
#include <stdint.h>

static inline unsigned lce_field(const uint8_t *codes, size_t index, size_t bits) {
  const size_t shift = index * bits % 8;
  const uint8_t *bytes = codes + index * bits / 8;
  const unsigned both = shift + bits > 8 ? bytes[0] | (unsigned)bytes[1] << 8 : bytes[0];
  return both >> shift & ((1u << bits) - 1);
}

// The fewest codes that fill whole bytes.
static inline size_t lce_codes_in_group(size_t bits) {
  return bits % 2 ? 8 : bits % 4 ? 4 : 8 / bits;
}

#endif
