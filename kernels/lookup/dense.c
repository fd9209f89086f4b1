#include <string.h>

#include "kernels.h"

#define PARTIAL_SUMS 8

void lce_fill_nibbles(const lce_palette *palette, lce_nibbles *nibbles) {
  nibbles->fields = 4 / palette->bits;
  for (size_t field = 0; field < nibbles->fields; field++) {
    for (size_t nibble = 0; nibble < LCE_TABLE; nibble++) {
      const size_t code = nibble >> field * palette->bits & ((1u << palette->bits) - 1);
      const float *values = palette->values;
      nibbles->values[field][nibble] = code < palette->colors ? values[code] : 0;
    }
  }
}

static float total(const float *x, size_t count) {
  float partial[PARTIAL_SUMS] = {0}, sum = 0;
  for (; count >= PARTIAL_SUMS; count -= PARTIAL_SUMS) {
    for (size_t i = 0; i < PARTIAL_SUMS; i++) partial[i] += *x++;
  }
  for (size_t i = 0; i < PARTIAL_SUMS; i++) sum += partial[i] + (i < count ? x[i] : 0);
  return sum;
}

static void finish(const lce_dense *dense, const float *x, float *restrict sums, lce_range units,
                   float *restrict y) {
  const lce_palette *palette = dense->palette;
  const float inputs = palette->zero ? total(x, palette->inner) : 0;
  const float low = dense->low, high = dense->high;
  for (size_t i = 0; palette->zero && i < units.count; i++)
    sums[i] -= palette->zero[units.first + i] * inputs;
  for (size_t i = 0; palette->scale && i < units.count; i++)
    sums[i] *= palette->scale[units.first + i];
  for (size_t i = 0; dense->bias && i < units.count; i++) sums[i] += dense->bias[units.first + i];
  for (size_t i = 0; i < units.count; i++) {
    const float raised = low > sums[i] ? low : sums[i];
    y[units.first + i] = high < raised ? high : raised;
  }
}

void lce_look_up_row(const lce_dense *dense, const float *x, lce_range units, float *y,
                     float *scratch) {
  const lce_palette *palette = dense->palette;
  const size_t row_bytes = lce_row_bytes(palette), per_byte = 8 / palette->bits;
  const size_t height = palette->strip_height, rows = lce_round_up(units.count, height);
  lce_block block = {.groups_apart = height == LCE_GROUP ? height * row_bytes : LCE_GROUP,
                     .bytes_apart = height,
                     .to_next = LCE_TALL_STRIP * row_bytes};
  float *tables = scratch, *padded = tables + LCE_BLOCK_BYTES * 2 * LCE_TABLE;
  float *sums = scratch + LCE_LOOKUP_SCRATCH_WORDS;
  memset(sums, 0, rows * sizeof *sums);
  for (size_t start = 0; start < row_bytes; start += LCE_BLOCK_BYTES) {
    const size_t bytes = block.bytes = lce_min(row_bytes - start, LCE_BLOCK_BYTES);
    const size_t left = palette->inner - start * per_byte;
    const float *inputs = x + start * per_byte;
    if (left < bytes * per_byte) {
      memset(padded, 0, bytes * per_byte * sizeof *x);
      inputs = memcpy(padded, inputs, left * sizeof *x);
    }
    dense->kernels->tabulate(&dense->nibbles, inputs, bytes, tables);
    for (size_t row = 0; row < rows; row += LCE_TALL_STRIP) {
      block.codes = palette->codes + (units.first + row) * row_bytes + start * height;
      block.groups = lce_min(rows - row, LCE_TALL_STRIP) / LCE_GROUP;
      dense->kernels->add_sums(&block, tables, sums + row);
    }
  }
  finish(dense, x, sums, units, y);
}
