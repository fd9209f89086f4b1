// A depthwise convolution in int8, four or eight channels at a time.
#ifndef LCE_DEPTHWISE_H
#define LCE_DEPTHWISE_H

#include "to_int8.h"
#include "window.h"

#define LCE_CHANNELS 64       // whose sums are held at a time
#define LCE_BLOCK_CHANNELS 8  // whose weights for a tap lie together

#ifdef LCE_HELIUM
typedef int32x4_t lce_four;

LCE_INLINED void lce_add_tap(lce_four *sums, const int8_t *x, const int8_t *w) {
  *sums = vaddq_s32(*sums, vmulq_s32(vldrbq_s32(x), vldrbq_s32(w)));
}

LCE_INLINED void lce_store_four(int32_t *to, lce_four sums) { vstrwq_s32(to, sums); }

// clang-format off
#define LCE_TAP(tap, even, odd)           \
  "vldrb.s16 q2, [%[x]]\n"               \
  "vldrb.s16 q3, [%[w], #8 * " #tap "]\n"    \
  "vmullb.s16 " even ", q2, q3\n"            \
  "vmullt.s16 " odd ", q2, q3\n"
#define LCE_NEXT_TAP(tap, step)              \
  "add %[x], %[" step "]\n"                  \
  LCE_TAP(tap, "q4", "q2")              \
  "vadd.i32 q0, q0, q4\n"                    \
  "vadd.i32 q1, q1, q2\n"

// A window of 3 x 3 on eight channels. The even ones and the odd ones each have a register.
LCE_INLINED void lce_eight_sums(const int8_t *x, size_t down, size_t across, const int8_t *w,
                                int32_t *to) {
  __asm__ volatile(LCE_TAP(0, "q0", "q1") LCE_NEXT_TAP(1, "across") LCE_NEXT_TAP(2, "across")
                   LCE_NEXT_TAP(3, "back") LCE_NEXT_TAP(4, "across") LCE_NEXT_TAP(5, "across")
                   LCE_NEXT_TAP(6, "back") LCE_NEXT_TAP(7, "across") LCE_NEXT_TAP(8, "across")
                   "vst20.32 {q0, q1}, [%[to]]\n"
                   "vst21.32 {q0, q1}, [%[to]]\n"
                   : [x] "+l"(x)
                   : [w] "l"(w), [to] "r"(to), [across] "r"(across), [back] "r"(down - 2 * across)
                   : "q0", "q1", "q2", "q3", "q4", "memory");
}
// clang-format on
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
  const int8_t *weights;  // [block of channels][tap][channel of the block]
  int fill;               // the input that stands for zero
  const lce_int8_scaling *scaling;
} lce_depthwise;

// A channel's weight for the first tap.
LCE_INLINED const int8_t *lce_weights_of(const int8_t *w, size_t channel, size_t taps) {
  const size_t within = channel % LCE_BLOCK_CHANNELS;
  return w + (channel - within) * taps + within;
}

LCE_KERNEL void lce_channel_sums(const lce_window *window, const lce_rows *x, const int8_t *w,
                                 const lce_range *block, int32_t *sums) {
  const size_t channels = window->pixel_bytes, down = x->down, rows = (size_t)window->rows.window;
  const size_t columns = (size_t)window->columns.window;
  const size_t taps = rows * columns, count = block->count;
  const int8_t *const inputs = (const int8_t *)x->first + block->first;
  const bool is_usual = rows == 3 && columns == 3;
  size_t i = 0;
  w += block->first * taps;
#ifdef LCE_HELIUM
  for (; is_usual && i + 8 <= count; i += 8) {
    lce_eight_sums(inputs + i, down, channels, w + 9 * i, sums + i);
  }
#endif
  for (; is_usual && i + 4 <= count; i += 4) {
    const int8_t *own = lce_weights_of(w, i, 9);
    lce_four four = {0, 0, 0, 0};
    LCE_UNROLLED for (size_t tap = 0; tap < 9; tap++) {
      const int8_t *pixel = inputs + i + tap / 3 * down + tap % 3 * channels;
      lce_add_tap(&four, pixel, own + LCE_BLOCK_CHANNELS * tap);
    }
    lce_store_four(sums + i, four);
  }
  for (; i + 4 <= count; i += 4) {
    const int8_t *own = lce_weights_of(w, i, taps);
    lce_four four = {0, 0, 0, 0};
    for (size_t row = 0; row < rows; row++) {
      for (size_t column = 0; column < columns; column++, own += LCE_BLOCK_CHANNELS)
        lce_add_tap(&four, inputs + i + row * down + column * channels, own);
    }
    lce_store_four(sums + i, four);
  }
  for (; i < count; i++) {
    const int8_t *own = lce_weights_of(w, i, taps);
    int32_t sum = 0;
    for (size_t tap = 0; tap < taps; tap++, own += LCE_BLOCK_CHANNELS) {
      sum += inputs[i + tap / columns * down + tap % columns * channels] * *own;
    }
    sums[i] = sum;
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
