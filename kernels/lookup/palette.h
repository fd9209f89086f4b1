// A weight as a file stores it: (values[code] - zero) * scale.
#ifndef LCE_PALETTE_H
#define LCE_PALETTE_H

#include <stdbool.h>
#include <stdint.h>

#include "../common/fields.h"
#include "../common/ranges.h"

// In strips, the codes of a matrix lie as [strip][byte of a row][row of the strip]. A strip has
// one group of rows, or is tall.
#define LCE_GROUP 16
#define LCE_TALL_STRIP 64

typedef struct {
  size_t outer, channels, inner;  // the sizes before, of and after the axis of the channels
  size_t bits;                    // of a code. With 32 the codes are the floats themselves.
  size_t strip_height;            // or 0
  const uint8_t *codes;           // the first of a byte is in its lowest bits
  size_t entries;
  const uint8_t *gaps;  // from each entry's place to the next one's, if zeros are left out
  const void *values;
  bool are_floats;            // or else int8
  size_t palettes, colors;    // one palette, or one for each channel, of so many values
  const float *zero, *scale;  // for each channel, or NULL
  const int8_t *block_zero;   // in place of `zero` where the "channels" are blocks of a row
  bool is_in_blocks;
} lce_palette;

// Rows in strips have an even number of bytes.
static inline size_t lce_row_bytes(const lce_palette *palette) {
  return lce_round_up(palette->inner * palette->bits, 16) / 8;
}

// Copies the codes of a matrix into the wider ones of `in_strips`, whose bytes start as zeros.
void lce_arrange_in_strips(const lce_palette *palette, const lce_palette *in_strips,
                           uint8_t *codes);

// `weights` starts as zeros. A code past its palette, or a place past the end, leaves them so.
void lce_decode(const lce_palette *palette, void *weights);

#endif
