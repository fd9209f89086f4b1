// Layers whose inputs and weights are small whole numbers. Nothing here allocates, starts a thread
// or checks a size.
//
// The sums are exact, and are scaled in float, so all instruction sets give the same bits.
#ifndef LCE_INTEGER_KERNELS_H
#define LCE_INTEGER_KERNELS_H

#include "../common/axis.h"
#include "../common/isa.h"
#include "../common/ranges.h"

// Filters lie as [strip][word][unit of the strip]. A word holds four bytes, or two wide numbers.
#define LCE_UNITS 16
#define LCE_DEEPEST (1 << 16)  // weights of a unit, so that no sum overflows

// A code is round(clamp((x + shift) * multiplier / divisor + offset)) - low. Each step rounds as an
// op of its own would.
typedef struct {
  float shift, multiplier, divisor, offset, low, high;
  float rounds_down;  // 1, or else 0 for the nearest, with ties to even
} lce_rounding;

// An output is clamp((sum - zero * sum of the inputs + before) * scale + after).
typedef struct {
  const int32_t *start;  // of each sum
  const float *zero;     // or NULL
  const float *before, *scale, *after;
  float low, high;
} lce_rescaling;

// How an instruction set multiplies the numbers of a certain layer.
typedef struct {
  bool is_wide;  // they have 16 bits
  int centre;    // which is taken from each input. Without one, inputs are unsigned.
  size_t run;    // the words that can be added up in 16 bits, where that is done
} lce_arithmetic;

typedef struct {
  lce_arithmetic (*choose)(int largest_input, int largest_weight);
  // `shape` counts words. It writes sums[patch][unit] for whole strips.
  void (*igemm)(lce_arithmetic how, const uint8_t *patches, lce_matrix shape, const int8_t *strips,
                size_t units, int32_t *sums, size_t sum_stride);
  void (*rescale)(const int32_t *sums, float inputs, const lce_rescaling *rescaling,
                  lce_range units, float *out);
  void (*encode)(const float *x, size_t count, lce_rounding rounding, uint8_t *codes);
} lce_integer_kernels;

LCE_FAMILY(integer)

typedef struct {
  const lce_integer_kernels *kernels;
  lce_axis rows, columns;
  size_t channels, units, bits;
  int largest_input, zero;  // codes; the second stands for 0, and pads the input
  lce_arithmetic how;
  const int8_t *strips;
  lce_rescaling rescaling;
  const lce_rounding *rounding;  // for an output of codes, or else NULL
} lce_integer_conv;

static inline size_t lce_integer_depth(const lce_integer_conv *conv) {
  return (size_t)conv->rows.window * (size_t)conv->columns.window * conv->channels;
}

static inline size_t lce_integer_words(const lce_integer_conv *conv) {
  return lce_round_up(lce_integer_depth(conv) * (conv->how.is_wide ? 2 : 1), 4) / 4;
}

// A file has a row of whole bytes for each unit, with the first weight in the lowest bits.
int lce_largest_weight(const lce_integer_conv *conv, const uint8_t *filters);
void lce_arrange_integers(const lce_integer_conv *conv, const uint8_t *filters, int8_t *strips,
                          int32_t *start);

// Pixels are counted through the whole batch, and `units.first` starts a strip.
size_t lce_integer_scratch_words(const lce_integer_conv *conv);
void lce_convolve_integers(const lce_integer_conv *conv, const uint8_t *input, void *output,
                           lce_range pixels, lce_range units, uint32_t *scratch);

#endif
