#include "bits.h"

#include <string.h>

#define MOST_LANES 4

// The maximum is -1 only where every sign is. `lanes` is a constant that divides the words.
static inline void pool_by(const size_t lanes, const uint32_t *input, lce_axis rows,
                           lce_axis columns, size_t words, uint32_t *out) {
  const size_t row_words = (size_t)columns.input * words;
  for (int32_t row = 0; row < rows.output; row++) {
    const lce_range ys = lce_window_of(&rows, row);
    for (int32_t column = 0; column < columns.output; column++) {
      const lce_range xs = lce_window_of(&columns, column);
      for (size_t word = 0; word < words; word += lanes, out += lanes) {
        size_t line = ys.first * row_words + xs.first * words + word;
        uint64_t all[MOST_LANES / 2] = {UINT64_MAX, UINT64_MAX};
        for (size_t y = ys.count; y--; line += row_words) {
          for (size_t at = 0; at != xs.count * words; at += words) {
            uint64_t each[MOST_LANES / 2] = {0};
            memcpy(each, input + line + at, lanes * sizeof *input);
            all[0] &= each[0], all[1] &= each[1];
          }
        }
        memcpy(out, all, lanes * sizeof *out);
      }
    }
  }
}

void lce_pool(const uint32_t *input, size_t images, lce_axis rows, lce_axis columns, size_t words,
              uint32_t *out) {
  for (; images--; input += (size_t)rows.input * (size_t)columns.input * words,
                   out += (size_t)rows.output * (size_t)columns.output * words) {
    if (words % MOST_LANES == 0) {
      pool_by(MOST_LANES, input, rows, columns, words, out);
    } else if (words % 2 == 0) {
      pool_by(2, input, rows, columns, words, out);
    } else {
      pool_by(1, input, rows, columns, words, out);
    }
  }
}

static unsigned bit_of(const uint32_t *row, size_t channel) {
  return row[channel / LCE_WORD] >> channel % LCE_WORD & 1;
}

void lce_unpack_floats(const uint32_t *input, size_t rows, size_t channels, const float values[2],
                       float *out) {
  for (size_t row = 0; row < rows; row++, input += lce_words(channels)) {
    for (size_t c = 0; c < channels; c++) *out++ = values[bit_of(input, c)];
  }
}

void lce_unpack_bytes(const uint32_t *input, size_t rows, size_t channels, const int8_t values[2],
                      int8_t *out) {
  for (size_t row = 0; row < rows; row++, input += lce_words(channels)) {
    for (size_t c = 0; c < channels; c++) *out++ = values[bit_of(input, c)];
  }
}
