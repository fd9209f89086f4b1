#include "palette.h"

#include <string.h>

static size_t field(const uint8_t *codes, size_t index, size_t bits, size_t bytes_apart) {
  return (size_t)(codes[index * bits / 8 * bytes_apart] >> index * bits % 8) & ((1u << bits) - 1);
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
  ((float *)weights)[place] = palette->scale ? value * palette->scale[channel] : value;
}

static void scatter(const lce_palette *palette, void *weights) {
  const size_t size = palette->outer * palette->channels * palette->inner;
  for (size_t i = 0, place = 0; i < palette->entries && (place += palette->gaps[i]) < size; i++) {
    if (palette->bits == 32) {
      memcpy((float *)weights + place, palette->codes + i * sizeof(float), sizeof(float));
    } else {
      const size_t channel = place / palette->inner % palette->channels;
      store(palette, channel, field(palette->codes, i, palette->bits, 1), weights, place);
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
    const size_t channel = row % palette->channels, lane = height ? row % height : 0;
    const size_t start = (row - lane) * lce_row_bytes(palette) + lane;
    for (size_t i = 0; i < palette->inner; i++, place++) {
      const size_t code = height ? field(palette->codes + start, i, palette->bits, height)
                                 : field(palette->codes, place, palette->bits, 1);
      store(palette, channel, code, weights, place);
    }
  }
}
