// A Dense layer with float inputs, which reads codes of 1, 2 or 4 bits where the file has them.
//
// A nibble holds the codes of four, two or one of the inputs. So its share of an output has 16
// possible values, which are worked out once, as a table, and then looked up for every unit.
#ifndef LCE_LOOKUP_KERNELS_H
#define LCE_LOOKUP_KERNELS_H

#include "../common/isa.h"
#include "palette.h"

#define LCE_TABLE 16
#define LCE_BLOCK_BYTES 128  // of each row at a time, so that their tables stay in the cache
#define LCE_LOOKUP_SCRATCH_WORDS (LCE_BLOCK_BYTES * (2 * LCE_TABLE + 8))

typedef struct {
  size_t fields;               // in a nibble
  float values[4][LCE_TABLE];  // of each field, by the nibble
} lce_nibbles;

// The codes of up to a tall strip's rows. Those of a group are adjacent for each byte.
typedef struct {
  const uint8_t *codes;
  size_t groups, groups_apart, bytes, bytes_apart;
  size_t to_next;  // the bytes to the next block, which can be prefetched
} lce_block;

// All instruction sets add in the same order, and so give the same bits: the even bytes and the
// odd ones each have a sum, which takes a byte's low nibble first.
typedef struct {
  // The time for a nibble, as a share of XNNPACK's for a cached weight with one row, and for a
  // multiply-add with many.
  float cost_to_stream, cost_to_multiply;
  // Tables for so many bytes of a row, in an arrangement of its own.
  void (*tabulate)(const lce_nibbles *nibbles, const float *x, size_t bytes, float *tables);
  void (*add_sums)(const lce_block *block, const float *tables, float *sums);
} lce_lookup_kernels;

LCE_FAMILY(lookup)

// The plain arrangement: one table after the other.
static inline void lce_tabulate(const lce_nibbles *nibbles, const float *x, size_t bytes,
                                float *restrict tables) {
  for (; bytes--;) {
    for (int half = 0; half < 2; half++, tables += LCE_TABLE) {
      for (size_t i = 0; i < LCE_TABLE; i++) tables[i] = *x * nibbles->values[0][i];
      for (size_t field = 1; field < nibbles->fields; field++) {
        for (size_t i = 0; i < LCE_TABLE; i++) tables[i] += x[field] * nibbles->values[field][i];
      }
      x += nibbles->fields;
    }
  }
}

typedef struct {
  const lce_lookup_kernels *kernels;
  const lce_palette *palette;  // in strips, and with one palette of floats
  lce_nibbles nibbles;
  const float *bias;  // or NULL
  float low, high;
} lce_dense;

void lce_fill_nibbles(const lce_palette *palette, lce_nibbles *nibbles);

// One row. `units.first` starts a strip, and `scratch` has room for the units' whole strips after
// its LCE_LOOKUP_SCRATCH_WORDS.
void lce_look_up_row(const lce_dense *dense, const float *x, lce_range units, float *y,
                     float *scratch);

#endif
