#include "bits.h"

// The part of a window that lies on the input.
static lce_range covered(lce_axis axis, int32_t output) {
  const int32_t start = output * axis.stride - axis.before, end = start + axis.window;
  const int32_t first = start < 0 ? 0 : start, last = end < axis.input ? end : axis.input;
  return (lce_range){(size_t)first, (size_t)(last - first)};
}

// The maximum is -1 only where every sign is.
void lce_pool(const uint32_t *input, size_t images, lce_axis rows, lce_axis columns, size_t words,
              uint32_t *out) {
  const size_t row_words = (size_t)columns.input * words;
  for (size_t image = 0; image < images; image++, input += (size_t)rows.input * row_words) {
    for (int32_t row = 0; row < rows.output; row++) {
      const lce_range ys = covered(rows, row);
      for (int32_t column = 0; column < columns.output; column++) {
        const lce_range xs = covered(columns, column);
        const uint32_t *corner = input + ys.first * row_words + xs.first * words;
        for (size_t word = 0; word < words; word++) {
          uint32_t all = UINT32_MAX;
          for (size_t y = 0; y < ys.count; y++) {
            for (size_t x = 0; x < xs.count; x++) all &= corner[y * row_words + x * words + word];
          }
          *out++ = all;
        }
      }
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
