// A convolution as a product of matrices: patches are gathered, multiplied and rescaled in blocks.
#include <stdlib.h>
#include <string.h>

#include "../common/fields.h"
#include "kernels.h"

#define PIXELS_AT_ONCE 32
#define UNITS_AT_ONCE 256

static int weight_at(const lce_integer_conv *conv, const uint8_t *filters, size_t unit, size_t i) {
  const size_t bits = conv->bits, row_bytes = (lce_integer_depth(conv) * bits + 7) / 8;
  const int field = (int)lce_field(filters + unit * row_bytes, i, bits);
  return field - (field >> (bits - 1) << bits);
}

int lce_largest_weight(const lce_integer_conv *conv, const uint8_t *filters) {
  const int possible = 1 << (conv->bits - 1);
  int largest = 1;
  for (size_t unit = 0; unit < conv->units && largest < possible; unit++) {
    for (size_t i = 0; i < lce_integer_depth(conv); i++) {
      const int size = abs(weight_at(conv, filters, unit, i));
      largest = size > largest ? size : largest;
    }
  }
  return largest;
}

void lce_arrange_integers(const lce_integer_conv *conv, const uint8_t *filters, int8_t *strips,
                          int32_t *start) {
  const size_t words = lce_integer_words(conv), width = conv->how.is_wide ? 2 : 1;
  memset(strips, 0, 4 * words * lce_round_up(conv->units, LCE_UNITS));
  for (size_t unit = 0; unit < conv->units; unit++) {
    int8_t *own = strips + 4 * ((unit - unit % LCE_UNITS) * words + unit % LCE_UNITS);
    int32_t sum = 0;
    for (size_t i = 0; i < lce_integer_depth(conv); i++) {
      const int16_t weight = (int16_t)weight_at(conv, filters, unit, i);
      int8_t *place = own + i * width / 4 * 4 * LCE_UNITS + i * width % 4;
      *place = (int8_t)weight;
      if (conv->how.is_wide) memcpy(place, &weight, sizeof weight);
      sum += weight;
    }
    start[unit] = sum * (conv->how.centre - conv->zero);
  }
}

// With room for wide numbers, and an odd number of cache lines, so that patches share no set.
static size_t patch_words(const lce_integer_conv *conv) {
  return lce_round_up(lce_integer_depth(conv), 64) / 2 + 16;
}

size_t lce_integer_scratch_words(const lce_integer_conv *conv) {
  return (PIXELS_AT_ONCE + 1) * (patch_words(conv) + UNITS_AT_ONCE);
}

static void gather(const lce_integer_conv *conv, const uint8_t *input, size_t pixel,
                   uint8_t *patch) {
  const lce_axis *rows = &conv->rows, *columns = &conv->columns;
  const lce_position at = lce_position_of(rows, columns, pixel);
  const int32_t left = lce_source_of(columns, at.column, 0);
  const bool is_one_run =
      columns->dilation == 1 && left >= 0 && left + columns->window <= columns->input;
  const int32_t taps = is_one_run ? columns->window : 1;
  const size_t bytes = (size_t)taps * conv->channels;
  for (int32_t i = 0; i < rows->window; i++) {
    const int32_t row = lce_source_of(rows, at.row, i);
    for (int32_t j = 0; j < columns->window; j += taps, patch += bytes) {
      const int32_t column = lce_source_of(columns, at.column, j);
      if (lce_is_inside(rows, row) && lce_is_inside(columns, column)) {
        const size_t line = at.image * (size_t)rows->input + (size_t)row;
        const size_t source = line * (size_t)columns->input + (size_t)column;
        memcpy(patch, input + source * conv->channels, bytes);
      } else {
        memset(patch, conv->zero, bytes);
      }
    }
  }
}

// Returns the sum of its inputs, if that is needed.
static float make_patch(const lce_integer_conv *conv, const uint8_t *input, size_t pixel,
                        uint8_t *restrict spare, uint8_t *restrict patch) {
  const size_t depth = lce_integer_depth(conv);
  const uint8_t centre = (uint8_t)conv->how.centre;
  uint8_t *codes = conv->how.is_wide ? spare : patch;
  memset(patch + 4 * (lce_integer_words(conv) - 1), 0, 4);
  gather(conv, input, pixel, codes);
  int32_t sum = 0;
  for (size_t i = 0; conv->rescaling.zero && i < depth; i++) sum += codes[i];
  for (size_t i = 0; centre && i < depth; i++) patch[i] = (uint8_t)(patch[i] - centre);
  for (size_t i = 0; conv->how.is_wide && i < depth; i++) {
    memcpy(patch + 2 * i, &(uint16_t){spare[i]}, 2);
  }
  return (float)(sum - conv->zero * (int32_t)depth);
}

void lce_convolve_integers(const lce_integer_conv *conv, const uint8_t *input, void *output,
                           lce_range pixels, lce_range units, uint32_t *scratch) {
  const size_t stride = patch_words(conv), words = lce_integer_words(conv);
  uint8_t *patches = (uint8_t *)scratch, *spare = patches + 4 * PIXELS_AT_ONCE * stride;
  int32_t *sums = (int32_t *)scratch + (PIXELS_AT_ONCE + 1) * stride;
  float *floats = (void *)(sums + PIXELS_AT_ONCE * UNITS_AT_ONCE), inputs[PIXELS_AT_ONCE];
  for (size_t done = 0; done < pixels.count; done += PIXELS_AT_ONCE) {
    const size_t first = pixels.first + done, count = lce_min(pixels.count - done, PIXELS_AT_ONCE);
    for (size_t p = 0; p < count; p++) {
      inputs[p] = make_patch(conv, input, first + p, spare, patches + 4 * p * stride);
    }
    for (size_t u = 0; u < units.count; u += UNITS_AT_ONCE) {
      const lce_range some = {units.first + u, lce_min(units.count - u, UNITS_AT_ONCE)};
      conv->kernels->igemm(conv->how, patches, (lce_matrix){count, words, stride},
                           conv->strips + 4 * some.first * words, some.count, sums, UNITS_AT_ONCE);
      for (size_t p = 0; p < count; p++) {
        const size_t place = (first + p) * conv->units + some.first;
        conv->kernels->rescale(sums + p * UNITS_AT_ONCE, inputs[p], &conv->rescaling, some,
                               conv->rounding ? floats : (float *)output + place);
        if (conv->rounding) {
          conv->kernels->encode(floats, some.count, *conv->rounding, (uint8_t *)output + place);
        }
      }
    }
  }
}
