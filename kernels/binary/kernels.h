// The arithmetic of LCE's four ops, and of the float ops that merge with them. Nothing here
// allocates, starts a thread or checks a size.
//
// Signs are packed along the last axis into 32-bit words, with channel 0 in bit 0. A set bit is -1,
// and spare bits are clear.
#ifndef LCE_BINARY_KERNELS_H
#define LCE_BINARY_KERNELS_H

#include "../common/int8_sum.h"
#include "../common/isa.h"
#include "../common/sliding.h"

#define LCE_WORD 32
#define LCE_PATCH_ALIGNMENT 16  // words
#define LCE_PATCH_ZEROS 8       // words that follow each patch
#define LCE_SHALLOW 1022        // words of a filter, whose counts fit into 15 bits
#define LCE_MOST_PIXELS 32      // in one call of a microkernel

static inline size_t lce_words(size_t channels) { return (channels + LCE_WORD - 1) / LCE_WORD; }

static inline int32_t lce_popcount(uint32_t word) {
  word -= (word >> 1) & 0x55555555u;
  word = (word & 0x33333333u) + ((word >> 2) & 0x33333333u);
  return (int32_t)((((word + (word >> 4)) & 0x0f0f0f0fu) * 0x01010101u) >> 24);
}

// An accumulator is twice the number of bits in which a patch and a filter differ, so a filter of K
// weights has the dot product K - accum. An output is clamp(accum) * multiplier + bias.
typedef struct {
  int32_t low, high;
  const float *multiplier, *bias;
} lce_scaling;

typedef enum { LCE_FLOATS, LCE_INT8, LCE_BITS } lce_output_type;

// Where scaled accumulators or floats go. On the way they can meet a residual and a clamp, and have
// their signs packed.
typedef struct {
  lce_output_type type;
  const int32_t *thresholds;  // of accumulators, for LCE_BITS, which are only signs
  lce_scaling scaling;        // floats need neither the multiplier nor the bias
  const float *slopes;        // of a PReLU after the scaling of floats, or NULL
  void *values;               // or NULL, if only the signs are wanted
  const void *residual;       // or NULL
  uint32_t *signs;            // or NULL
  size_t stride, residual_stride, sign_stride;
  bool clamps;              // whether floats are limited
  float low, high;          // of the float sum, or the ends of int8
  const float *sign_shift;  // of floats, or NULL
  lce_int8_sum sum;         // of int8, whose `zero` is that of the signs too
} lce_results;

static inline lce_results lce_results_from(lce_results to, size_t pixel, size_t channel) {
  if (to.signs) to.signs += pixel * to.sign_stride + channel / LCE_WORD;
  if (to.type == LCE_BITS) {
    to.thresholds += channel;
    return to;
  }
  const size_t bytes = to.type == LCE_INT8 ? 1 : sizeof(float);
  if (to.slopes) to.slopes += channel;
  if (to.scaling.multiplier) to.scaling.multiplier += channel;
  if (to.scaling.bias) to.scaling.bias += channel;
  if (to.values) to.values = (char *)to.values + (pixel * to.stride + channel) * bytes;
  if (to.residual)
    to.residual = (const char *)to.residual + (pixel * to.residual_stride + channel) * bytes;
  if (to.sign_shift) to.sign_shift += channel;
  return to;
}

// A window, from its first tap.
typedef struct {
  size_t rows, rows_apart, columns, columns_apart;
  size_t weight_rows_apart, weight_columns_apart;  // for a weighted sum
} lce_taps;

typedef struct lce_conv lce_conv;
typedef struct lce_conv_data lce_conv_data;

// The microkernels that an instruction set has its own version of. All give the same bits.
typedef struct {
  // Filters are arranged in strips of `lanes` output channels.
  size_t lanes;
  size_t (*filter_words)(size_t words);
  void (*arrange)(const uint32_t *filters, size_t channels, size_t words, uint32_t *strips);

  // The patches of a group, for the pixels from `at` on.
  void (*gather)(const lce_conv *conv, const lce_conv_data *data, size_t group, lce_position at,
                 lce_matrix shape, uint32_t *patches);
  // Writes accums[patch][channel] for whole strips. The patches may be overwritten.
  void (*bgemm)(uint32_t *patches, lce_matrix shape, const uint32_t *strips, size_t channels,
                int32_t *accums, size_t accum_stride);

  // Optional. The same for whole words of channels and a shallow filter, but straight to the
  // results. A patch whose bit is set in `has_accums` starts from those.
  void (*bgemm_to_results)(uint32_t *patches, lce_matrix shape, const uint32_t *strips,
                           size_t channels, const int32_t *accums, uint32_t has_accums,
                           const lce_results *results);

  void (*add_accums)(const int32_t *terms, size_t count, int32_t *accums);

  void (*scale_to_floats)(const int32_t *accums, lce_matrix shape, const lce_results *results);
  // Each row of `x` is the first tap of a window, whose maximum is taken after the PReLU.
  void (*map_floats)(const float *x, lce_matrix shape, lce_taps taps, const lce_results *results);
  // The same with the sum of the bias and each tap times its own multiplier.
  void (*sum_floats)(const float *x, lce_matrix shape, lce_taps taps, const lce_results *results);
  // The maximum of each window.
  void (*pool_bytes)(const int8_t *x, lce_matrix shape, lce_taps taps, const lce_results *results);
  void (*scale_to_int8)(const int32_t *accums, lce_matrix shape, const lce_results *results);

  // Each takes a matrix, and writes rows that lie `out_stride` elements apart.
  void (*pack_accums)(const int32_t *accums, lce_matrix shape, const int32_t *thresholds,
                      uint32_t *out, size_t out_stride);
  // Sets a bit where x + shift is below zero, so -0.0 and NaN are +1. `shift` may be NULL.
  void (*pack_floats)(const float *x, lce_matrix shape, const float *shift, uint32_t *out,
                      size_t out_stride);
  // Sets a bit where x ^ flip is below `zero`.
  void (*pack_bytes)(const int8_t *x, lce_matrix shape, int8_t flip, int8_t zero, uint32_t *out,
                     size_t out_stride);
} lce_binary_kernels;

LCE_FAMILY(binary)

struct lce_conv {
  const lce_binary_kernels *kernels;
  lce_axis rows, columns;
  size_t groups, group_channels, channels_out;
  size_t pixels_at_once;  // the scratch memory grows with it
  const uint32_t *filters;
  const int32_t *tap_sums;  // to pad with zeros; NULL to pad with +1
  lce_output_type output_type;
  lce_scaling scaling;
  const int32_t *thresholds;  // of accumulators, for LCE_BITS
};

struct lce_conv_data {
  const uint32_t *input;
  size_t input_words;
  lce_results results;  // for the first pixel and channel
};

static inline size_t lce_conv_taps(const lce_conv *conv) {
  return (size_t)conv->rows.window * (size_t)conv->columns.window;
}

// The words of one output channel's filter.
static inline size_t lce_conv_depth(const lce_conv *conv) {
  return lce_conv_taps(conv) * lce_words(conv->group_channels);
}

// What `conv->filters` and `conv->tap_sums` hold, from a file's filters.
size_t lce_arranged_words(const lce_conv *conv);
void lce_arrange_filters(const lce_conv *conv, const uint32_t *filters, uint32_t *arranged);
void lce_sum_taps(const lce_conv *conv, const uint32_t *filters, int32_t *tap_sums);

// Pixels are counted through the whole batch. `channels.first` is a multiple of 64, and a grouped
// convolution takes all its channels at once.
size_t lce_conv_scratch_words(const lce_conv *conv);
void lce_convolve(const lce_conv *conv, const lce_conv_data *data, lce_range pixels,
                  lce_range channels, uint32_t *scratch);

#endif
