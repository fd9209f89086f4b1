#include "palette.h"

#include <string.h>

static size_t field_in_strip(const uint8_t *row, size_t index, size_t bits, size_t height) {
  return (size_t)(row[index * bits / 8 * height] >> index * bits % 8) & ((1u << bits) - 1);
}

// Where the first byte of a row lies.
static size_t start_in_strips(const lce_palette *palette, size_t row) {
  const size_t lane = row % palette->strip_height;
  return (row - lane) * lce_row_bytes(palette) + lane;
}

static void store(const lce_palette *palette, size_t channel, size_t code, void *weights,
                  size_t place) {
  if (code >= palette->colors) return;
  const size_t index = (palette->palettes > 1 ? channel * palette->colors : 0) + code;
  if (!palette->are_floats) {
    ((int8_t *)weights)[place] = ((const int8_t *)palette->values)[index];
    return;
  }
  float value = ((const float *)palette->values)[index];
  if (palette->zero) value -= palette->zero[channel];
  if (palette->block_zero) value -= palette->block_zero[channel];
  ((float *)weights)[place] = palette->scale ? value * palette->scale[channel] : value;
}

static void scatter(const lce_palette *palette, void *weights) {
  const size_t size = palette->outer * palette->channels * palette->inner;
  for (size_t i = 0, place = 0; i < palette->entries && (place += palette->gaps[i]) < size; i++) {
    if (palette->bits == 32) {
      memcpy((float *)weights + place, palette->codes + i * sizeof(float), sizeof(float));
    } else {
      const size_t channel = place / palette->inner % palette->channels;
      store(palette, channel, lce_field(palette->codes, i, palette->bits), weights, place);
    }
  }
}

void lce_decode(const lce_palette *palette, void *weights) {
  if (palette->gaps) {
    scatter(palette, weights);
    return;
  }
  const size_t height = palette->strip_height;
  for (size_t row = 0, place = 0; row < palette->outer * palette->channels; row++) {
    const uint8_t *codes = palette->codes + (height ? start_in_strips(palette, row) : 0);
    const size_t channel = row % palette->channels;
    for (size_t i = 0; i < palette->inner; i++, place++) {
      const size_t code = height ? field_in_strip(codes, i, palette->bits, height)
                                 : lce_field(codes, place, palette->bits);
      store(palette, channel, code, weights, place);
    }
  }
}

void lce_arrange_in_strips(const lce_palette *palette, const lce_palette *in_strips,
                           uint8_t *codes) {
  for (size_t row = 0, place = 0; row < palette->channels; row++) {
    uint8_t *bytes = codes + start_in_strips(in_strips, row);
    for (size_t i = 0, bit = 0; i < palette->inner; i++, bit += in_strips->bits) {
      const unsigned code = lce_field(palette->codes, place++, palette->bits);
      bytes[bit / 8 * in_strips->strip_height] |= (uint8_t)(code << bit % 8);
    }
  }
}
