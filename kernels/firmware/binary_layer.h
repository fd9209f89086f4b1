// A binary convolution. A filter, and so a patch, has its taps' bits one after the other.
#ifndef LCE_BINARY_LAYER_H
#define LCE_BINARY_LAYER_H

#include "window.h"

#define LCE_NARROW_WORDS 4

typedef struct {
  const uint32_t *filters;
  size_t words;  // of a filter
  size_t groups, group_channels, group_units;
  bool pads_with_zeros;
} lce_binary_layer;

// ARM shifts for nothing in an AND with a register, but not in one with a constant.
LCE_INLINED uint32_t lce_in_register(uint32_t mask) {
#if defined(__GNUC__) && defined(__thumb2__)
  __asm__("" : "+r"(mask));
#endif
  return mask;
}

#define LCE_PAIRS lce_in_register(0x55555555u)
#define LCE_NIBBLES lce_in_register(0x33333333u)
#define LCE_BYTES lce_in_register(0x0f0f0f0fu)

// The number of set bits in each pair of bits, in each nibble, and in each byte.
LCE_INLINED uint32_t lce_by_pairs(uint32_t x) { return x - (x >> 1 & LCE_PAIRS); }
LCE_INLINED uint32_t lce_by_nibbles(uint32_t x) {
  return (x & LCE_NIBBLES) + (x >> 2 & LCE_NIBBLES);
}
LCE_INLINED uint32_t lce_by_bytes(uint32_t x) { return (x & LCE_BYTES) + (x >> 4 & LCE_BYTES); }

LCE_INLINED uint32_t lce_add_bytes(uint32_t sum, uint32_t bytes) {
#ifdef LCE_DSP
  __asm__("usada8 %0, %1, %2, %0" : "+r"(sum) : "r"(bytes), "r"(0));
  return sum;
#else
  return sum + (bytes * 0x01010101u >> 24);
#endif
}

LCE_INLINED uint32_t lce_add_bits(uint32_t sum, uint32_t word) {
#ifdef LCE_WASM
  return sum + (uint32_t)__builtin_popcount(word);
#endif
  const uint32_t nibbles = lce_by_nibbles(lce_by_pairs(word));
  return lce_add_bytes(sum, (nibbles + (nibbles >> 4)) & 0x0f0f0f0fu);
}

#ifdef LCE_WASM
LCE_INLINED uint32_t lce_differences(const uint32_t *x, const uint32_t *w, size_t words) {
  v128_t sums = wasm_i32x4_splat(0);
  for (; words >= 4; words -= 4, x += 4, w += 4) {
    const v128_t bytes = wasm_i8x16_popcnt(wasm_v128_xor(wasm_v128_load(x), wasm_v128_load(w)));
    const v128_t halves = wasm_u16x8_extadd_pairwise_u8x16(bytes);
    sums = wasm_i32x4_add(sums, wasm_i32x4_extadd_pairwise_i16x8(halves));
  }
  sums = wasm_i32x4_add(sums, wasm_i32x4_shuffle(sums, sums, 2, 3, 0, 1));
  sums = wasm_i32x4_add(sums, wasm_i32x4_shuffle(sums, sums, 1, 0, 3, 2));
  uint32_t count = (uint32_t)wasm_i32x4_extract_lane(sums, 0);
  while (words--) count = lce_add_bits(count, *x++ ^ *w++);
  return count;
}
#else
// A pair of bits can count to three, so a third word is shared out between two others.
LCE_INLINED uint32_t lce_differences(const uint32_t *x, const uint32_t *w, size_t words) {
  const uint32_t *const end = x + words, *const triples = end - words % 3;
  uint32_t count = 0;
  for (; x != triples; x += 3, w += 3) {
    const uint32_t third = x[2] ^ w[2];
    const uint32_t first = lce_by_pairs(x[0] ^ w[0]) + (third & LCE_PAIRS);
    const uint32_t second = lce_by_pairs(x[1] ^ w[1]) + (third >> 1 & LCE_PAIRS);
    count = lce_add_bytes(count, lce_by_bytes(lce_by_nibbles(first) + lce_by_nibbles(second)));
  }
  while (x != end) count = lce_add_bits(count, *x++ ^ *w++);
  return count;
}
#endif

// Two words share the later steps of a count, since a nibble can count to eight.
LCE_INLINED uint32_t lce_few_differences(const uint32_t *x, const uint32_t *w, size_t words) {
  uint32_t count = words % 2 ? lce_add_bits(0, x[words - 1] ^ w[words - 1]) : 0;
  LCE_UNROLLED for (size_t i = 0; i + 1 < words; i += 2) {
    const uint32_t first = lce_by_pairs(x[i] ^ w[i]), second = lce_by_pairs(x[i + 1] ^ w[i + 1]);
    count = lce_add_bytes(count, lce_by_bytes(lce_by_nibbles(first) + lce_by_nibbles(second)));
  }
  return count;
}

LCE_KERNEL void lce_count_units(const uint32_t *x, const uint32_t *w, size_t words, size_t units,
                                bool adds, int32_t *accums) {
  for (; units--; w += words, accums++) {
    const int32_t count = (int32_t)lce_differences(x, w, words);
    *accums = adds ? *accums / 2 + count : 2 * count;
  }
}

// Joins pixels whose last words are not full. Each bit of padding is that of `fill`.
LCE_INLINED void lce_join_bits(const lce_window *window, const uint32_t *x, lce_cursor at,
                               size_t channels, uint32_t fill, uint32_t *patch) {
  const lce_axis *rows = &window->rows, *columns = &window->columns;
  uint32_t pending = 0;
  size_t filled = 0;
  for (int32_t row = 0; row < rows->window; row++) {
    for (int32_t tap = 0; tap < columns->window; tap++) {
      const int32_t y = at.y + row * rows->dilation, column = at.x + tap * columns->dilation;
      const bool is_inside =
          window->is_plain || (lce_is_inside(rows, y) && lce_is_inside(columns, column));
      for (size_t word = 0; 32 * word < channels; word++) {
        const size_t count = lce_min(channels - 32 * word, 32);
        uint32_t bits = fill >> (32 - count);
        if (is_inside) memcpy(&bits, lce_pixel_at(window, x, y, column) + 4 * word, 4);
        pending |= bits << filled;
        if ((filled += count) < 32) continue;
        *patch++ = pending;
        filled -= 32;
        pending = filled ? bits >> (count - filled) : 0;
      }
    }
  }
  if (filled) *patch = pending;
}

// An accumulator is twice the number of differing bits. Padding with zeros gives the mean of
// padding with +1 and with -1.
LCE_KERNEL void lce_accumulate(const lce_binary_layer *layer, const lce_window *window,
                               const uint32_t *x, lce_cursor at, uint32_t *patch, int32_t *accums) {
  const size_t channels = layer->group_channels, units = layer->group_units, words = layer->words;
  const int signs = layer->pads_with_zeros && !lce_lies_within(window, at) ? 2 : 1;
  for (size_t group = 0; group < layer->groups; group++, accums += units) {
    const uint32_t *w = layer->filters + group * units * words, *bits = patch;
    const lce_range part = {group * channels / 8, channels / 8};
    for (int is_minus = 0; is_minus < signs; is_minus++) {
      if (channels % 32) {
        lce_join_bits(window, x, at, channels, (uint32_t)-is_minus, patch);
      } else {
        bits = (const uint32_t *)lce_run_under(window, x, at, part, -is_minus, patch);
      }
      lce_count_units(bits, w, words, units, is_minus, accums);
    }
  }
}

// The same for pixels of less than a word, in a window of a few words. It is fitted to its layer,
// so that the patch stays in registers.
LCE_INLINED void lce_accumulate_narrow(const lce_binary_layer *layer, const lce_window *window,
                                       const uint32_t *x, lce_cursor at, uint32_t *patch,
                                       int32_t *accums) {
  if (!lce_lies_within(window, at)) {
    const lce_window copy = *window;  // so that only this branch needs it in memory
    lce_accumulate(layer, &copy, x, at, patch, accums);
    return;
  }
  const int32_t columns = window->columns.window, width = window->columns.input;
  const size_t channels = layer->group_channels;
  uint32_t words[LCE_NARROW_WORDS] = {0};
  x += at.y * width + at.x;
  LCE_UNROLLED for (int32_t tap = 0; tap < window->rows.window * columns; tap++) {
    const uint32_t bits = x[tap / columns * width + tap % columns];
    const size_t word = (size_t)tap * channels / 32, shift = (size_t)tap * channels % 32;
    words[word] |= bits << shift;
    if (shift + channels > 32) words[word + 1] = bits >> (32 - shift);
  }
  const uint32_t *w = layer->filters;
  for (size_t i = 0; i < layer->group_units; i++, w += layer->words) {
    accums[i] = 2 * (int32_t)lce_few_differences(words, w, layer->words);
  }
}

// A bit is set where the accumulator is above its threshold.
LCE_INLINED void lce_compare(const int32_t *accums, const int32_t *thresholds, size_t units,
                             uint32_t *out) {
  for (size_t first = 0; first < units; first += 32) {
    uint32_t word = 0;
    for (size_t i = lce_min(units, first + 32); i-- > first;) {
      word = word << 1 | (uint32_t)(thresholds[i] - accums[i]) >> 31;
    }
    *out++ = word;
  }
}

#endif
