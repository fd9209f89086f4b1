// A binary convolution, a few pixels at a time: gather their patches, multiply, write the outputs.
#include <string.h>

#include "kernels.h"

// With room for the excess of the last block that is written.
static size_t patch_stride(const lce_conv *conv) {
  return lce_round_up(lce_conv_depth(conv), LCE_PATCH_ALIGNMENT) + LCE_PATCH_ALIGNMENT;
}

// A group's last strip may reach past its channels.
static size_t accum_stride(const lce_conv *conv, size_t channels) {
  return lce_round_up(channels + (conv->groups > 1 ? conv->kernels->lanes : 0),
                      conv->kernels->lanes);
}

static size_t filter_words(const lce_conv *conv) {
  return conv->kernels->filter_words(lce_conv_depth(conv));
}

static size_t group_words(const lce_conv *conv) {
  return lce_round_up(conv->channels_out / conv->groups, conv->kernels->lanes) * filter_words(conv);
}

size_t lce_arranged_words(const lce_conv *conv) { return conv->groups * group_words(conv); }

void lce_arrange_filters(const lce_conv *conv, const uint32_t *filters, uint32_t *arranged) {
  const size_t channels = conv->channels_out / conv->groups, depth = lce_conv_depth(conv);
  memset(arranged, 0, lce_arranged_words(conv) * sizeof *arranged);
  for (size_t group = 0; group < conv->groups; group++) {
    conv->kernels->arrange(filters + group * channels * depth, channels, depth,
                           arranged + group * group_words(conv));
  }
}

void lce_sum_taps(const lce_conv *conv, const uint32_t *filters, int32_t *tap_sums) {
  for (size_t channel = 0; channel < conv->channels_out; channel++) {
    for (size_t tap = 0; tap < lce_conv_taps(conv); tap++) {
      int32_t sum = (int32_t)conv->group_channels;
      for (size_t word = 0; word < lce_words(conv->group_channels); word++) {
        sum -= 2 * lce_popcount(*filters++);
      }
      tap_sums[tap * conv->channels_out + channel] = sum;
    }
  }
}

size_t lce_conv_scratch_words(const lce_conv *conv) {
  const size_t patches = conv->pixels_at_once * patch_stride(conv);
  return patches + conv->pixels_at_once * accum_stride(conv, conv->channels_out);
}

static uint32_t add_to_pixel(const lce_conv *conv, const int32_t *terms, size_t pixel,
                             lce_matrix shape, int32_t *accums, uint32_t has_accums) {
  if (has_accums >> pixel & 1) {
    conv->kernels->add_accums(terms, shape.columns, accums + pixel * shape.stride);
  } else {
    memcpy(accums + pixel * shape.stride, terms, shape.columns * sizeof *terms);
  }
  return has_accums | 1u << pixel;
}

// Padding was counted as +1, so each tap that lies on it has added its weights to the dot product.
// A pixel has accumulators if its bit is set, and those that need them get them.
static uint32_t discount_padding(const lce_conv *conv, lce_position at, size_t first_channel,
                                 lce_matrix shape, int32_t *accums, uint32_t has_accums) {
  const lce_axis rows = conv->rows, columns = conv->columns;
  for (size_t left = shape.rows, count; left; left -= count) {
    const size_t done = shape.rows - left;
    count = lce_rest_of_row(&columns, at, left);
    const int32_t *sums = conv->tap_sums + first_channel;
    for (int32_t y = 0; y < rows.window; y++) {
      const bool has_row = lce_is_inside(&rows, lce_source_of(&rows, at.row, y));
      for (int32_t x = 0; x < columns.window; x++, sums += conv->channels_out) {
        const int32_t column = lce_source_of(&columns, at.column, x);
        size_t first = 0, end = count;
        for (; first < end && (!has_row || column + (int32_t)first * columns.stride < 0); first++) {
          has_accums = add_to_pixel(conv, sums, done + first, shape, accums, has_accums);
        }
        while (first < end-- && column + (int32_t)end * columns.stride >= columns.input) {
          has_accums = add_to_pixel(conv, sums, done + end, shape, accums, has_accums);
        }
      }
    }
    lce_move_on(&rows, &columns, &at, count);
  }
  return has_accums;
}

static void write_results(const lce_binary_kernels *kernels, const int32_t *accums,
                          lce_matrix shape, const lce_results *to) {
  if (to->type == LCE_BITS)
    kernels->pack_accums(accums, shape, to->thresholds, to->signs, to->sign_stride);
  if (to->type == LCE_INT8) kernels->scale_to_int8(accums, shape, to);
  if (to->type == LCE_FLOATS) kernels->scale_to_floats(accums, shape, to);
}

void lce_convolve(const lce_conv *conv, const lce_conv_data *data, lce_range pixels,
                  lce_range channels, uint32_t *scratch) {
  const lce_binary_kernels *kernels = conv->kernels;
  const size_t per_group = channels.count / conv->groups;
  const uint32_t *filters = conv->filters + channels.first * filter_words(conv);
  const size_t filters_apart = group_words(conv);
  lce_matrix patch_shape = {0, lce_conv_depth(conv), patch_stride(conv)};
  lce_matrix accum_shape = {0, channels.count, accum_stride(conv, channels.count)};
  int32_t *accums = (int32_t *)scratch + conv->pixels_at_once * patch_shape.stride;
  const bool is_direct = kernels->bgemm_to_results && conv->groups == 1 &&
                         channels.count % LCE_WORD == 0 && patch_shape.columns <= LCE_SHALLOW;
  for (size_t done = 0; done < pixels.count; done += conv->pixels_at_once) {
    const lce_position at = lce_position_of(&conv->rows, &conv->columns, pixels.first + done);
    patch_shape.rows = accum_shape.rows = lce_min(conv->pixels_at_once, pixels.count - done);
    const lce_results to = lce_results_from(data->results, pixels.first + done, channels.first);
    if (is_direct) {
      kernels->gather(conv, data, 0, at, patch_shape, scratch);
      const uint32_t has_accums =
          conv->tap_sums ? discount_padding(conv, at, channels.first, accum_shape, accums, 0) : 0;
      kernels->bgemm_to_results(scratch, patch_shape, filters, channels.count, accums, has_accums,
                                &to);
      continue;
    }
    for (size_t group = 0; group < conv->groups; group++) {
      kernels->gather(conv, data, group, at, patch_shape, scratch);
      kernels->bgemm(scratch, patch_shape, filters + group * filters_apart, per_group,
                     accums + group * per_group, accum_shape.stride);
    }
    if (conv->tap_sums) discount_padding(conv, at, channels.first, accum_shape, accums, UINT32_MAX);
    write_results(kernels, accums, accum_shape, &to);
  }
}
