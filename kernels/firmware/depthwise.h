// A depthwise convolution in int8, four channels at a time.
#ifndef LCE_DEPTHWISE_H
#define LCE_DEPTHWISE_H

#include "to_int8.h"
#include "window.h"

#define LCE_CHANNELS 64  // whose sums are held at a time

#ifdef LCE_HELIUM
typedef int32x4_t lce_four;

LCE_INLINED void lce_add_tap(lce_four *sums, const int8_t *x, const int8_t *w) {
  *sums = vaddq_s32(*sums, vmulq_s32(vldrbq_s32(x), vldrbq_s32(w)));
}

LCE_INLINED void lce_store_four(int32_t *to, lce_four sums) { vstrwq_s32(to, sums); }
#else
typedef struct {
  int32_t a, b, c, d;
} lce_four;

LCE_INLINED void lce_add_tap(lce_four *sums, const int8_t *x, const int8_t *w) {
#ifdef LCE_DSP
  uint32_t xs, ws, even_x, even_w;
  memcpy(&xs, x, 4);
  memcpy(&ws, w, 4);
  __asm__(
      "sxtb16 %4, %6\n sxtb16 %6, %6, ror #8\n sxtb16 %5, %7\n sxtb16 %7, %7, ror #8\n"
      "smlabb %0, %4, %5, %0\n smlabb %1, %6, %7, %1\n"
      "smlatt %2, %4, %5, %2\n smlatt %3, %6, %7, %3\n"
      : "+r"(sums->a), "+r"(sums->b), "+r"(sums->c), "+r"(sums->d), "=&r"(even_x), "=&r"(even_w),
        "+r"(xs), "+r"(ws)
      :
      : "memory");  // or the compiler would load every tap first, and spill them
#else
  sums->a += x[0] * w[0], sums->b += x[1] * w[1], sums->c += x[2] * w[2], sums->d += x[3] * w[3];
#endif
}

LCE_INLINED void lce_store_four(int32_t *to, lce_four sums) {
  to[0] = sums.a, to[1] = sums.b, to[2] = sums.c, to[3] = sums.d;
}
#endif

typedef struct {
  const int8_t *weights;  // [four channels][tap][channel of the four]
  int fill;               // the input that stands for zero
  const lce_int8_scaling *scaling;
} lce_depthwise;

LCE_KERNEL void lce_channel_sums(const lce_window *window, const lce_rows *x, const int8_t *w,
                                 const lce_range *block, int32_t *sums) {
  const size_t channels = window->pixel_bytes, down = x->down, rows = (size_t)window->rows.window;
  const size_t columns = (size_t)window->columns.window;
  const int8_t *own = (const int8_t *)x->first + block->first;
  const int32_t *const end = sums + block->count, *const fours = end - block->count % 4;
  w += block->first * rows * columns;
  for (; sums != fours && rows == 3 && columns == 3; own += 4, w += 4 * 9, sums += 4) {
    lce_four four = {0, 0, 0, 0};
    LCE_UNROLLED for (size_t tap = 0; tap < 9; tap++) {
      lce_add_tap(&four, own + tap / 3 * down + tap % 3 * channels, w + 4 * tap);
    }
    lce_store_four(sums, four);
  }
  for (; sums != fours; own += 4, sums += 4) {
    lce_four four = {0, 0, 0, 0};
    for (size_t row = 0; row < rows; row++) {
      for (size_t i = 0; i < columns; i++, w += 4)
        lce_add_tap(&four, own + row * down + i * channels, w);
    }
    lce_store_four(sums, four);
  }
  for (; sums != end; own++, w++, sums++) {
    int32_t sum = 0;
    for (size_t tap = 0; tap < rows * columns; tap++) {
      sum += own[tap / columns * down + tap % columns * channels] * w[4 * tap];
    }
    *sums = sum;
  }
}

// The patch holds a whole window, and `sums` LCE_CHANNELS.
LCE_KERNEL void lce_convolve_channels(const lce_depthwise *layer, const lce_window *window,
                                      const int8_t *x, int8_t *patch, int32_t *sums, int8_t *out) {
  const size_t channels = window->pixel_bytes;
  lce_cursor at = lce_start(window);
  for (size_t left = lce_pixels_of(window); left--; lce_advance(window, &at), out += channels) {
    const lce_rows rows = lce_rows_under(window, x, at, layer->fill, patch);
    for (size_t first = 0; first < channels; first += LCE_CHANNELS) {
      const lce_range block = {first, lce_min(channels - first, LCE_CHANNELS)};
      lce_channel_sums(window, &rows, layer->weights, &block, sums);
      lce_to_int8(layer->scaling, sums, &block, out);
    }
  }
}

#endif
