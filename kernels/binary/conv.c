// A binary convolution, a few pixels at a time: gather their patches, multiply, write the outputs.
#include <string.h>

#include "kernels.h"

#define COPY_WORDS 8

static size_t patch_stride(const lce_conv *conv) {
  return lce_round_up(lce_conv_depth(conv), LCE_PATCH_ALIGNMENT);
}

// A group's last strip may reach past its channels.
static size_t accum_stride(const lce_conv *conv, size_t channels) {
  return lce_round_up(channels + (conv->groups > 1 ? conv->kernels->lanes : 0),
                      conv->kernels->lanes);
}

static size_t filter_words(const lce_conv *conv) {
  return conv->kernels->arrange ? conv->kernels->filter_words(lce_conv_depth(conv))
                                : lce_conv_depth(conv);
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
  const size_t patches = conv->pixels_at_once * patch_stride(conv) + LCE_PATCH_ALIGNMENT;
  return patches + conv->pixels_at_once * accum_stride(conv, conv->channels_out);
}

static void advance(const lce_conv *conv, lce_position *at) {
  if (++at->column < conv->columns.output) return;
  at->column = 0;
  if (++at->row < conv->rows.output) return;
  at->row = 0;
  at->image++;
}

static bool is_clear_of_padding(const lce_axis *axis, int32_t output) {
  return lce_source_of(axis, output, 0) >= 0 &&
         lce_source_of(axis, output, axis->window - 1) < axis->input;
}

// Runs are short, and a call of memcpy would cost more than the product. So these write whole
// blocks, and the next run overwrites the excess.
static inline void copy_blocks(uint32_t *to, const uint32_t *from, size_t words) {
  for (size_t done = 0; done < words; done += COPY_WORDS) {
    memcpy(to + done, from + done, COPY_WORDS * sizeof *to);
  }
}

static inline void clear_blocks(uint32_t *to, size_t words) {
  for (size_t done = 0; done < words; done += COPY_WORDS) {
    memcpy(to + done, (const uint32_t[COPY_WORDS]){0}, COPY_WORDS * sizeof *to);
  }
}

static size_t word_at(const lce_conv *conv, size_t image, int32_t y, int32_t x) {
  const size_t row = image * (size_t)conv->rows.input + (size_t)y;
  return (row * (size_t)conv->columns.input + (size_t)x) * conv->groups *
         lce_words(conv->group_channels);
}

static void gather_by_taps(const lce_conv *conv, const lce_conv_data *data, size_t group,
                           lce_position at, uint32_t *restrict patch) {
  const size_t words = lce_words(conv->group_channels);
  for (int32_t row_tap = 0; row_tap < conv->rows.window; row_tap++) {
    const int32_t y = lce_source_of(&conv->rows, at.row, row_tap);
    for (int32_t tap = 0; tap < conv->columns.window; tap++, patch += words) {
      const int32_t x = lce_source_of(&conv->columns, at.column, tap);
      const size_t from = word_at(conv, at.image, y, x) + group * words;
      if (!lce_is_inside(&conv->rows, y) || !lce_is_inside(&conv->columns, x)) {
        clear_blocks(patch, words);
      } else if (from + words + COPY_WORDS <= data->input_words) {
        copy_blocks(patch, data->input + from, words);
      } else {
        memcpy(patch, data->input + from, words * sizeof *patch);
      }
    }
  }
}

// For how many of the pixels from here on each row of the window is one run of the input.
static size_t plain_pixels(const lce_conv *conv, const lce_conv_data *data, lce_position at) {
  const lce_axis *rows = &conv->rows, *columns = &conv->columns;
  if (conv->groups > 1 || columns->dilation > 1 || !is_clear_of_padding(rows, at.row) ||
      !is_clear_of_padding(columns, at.column)) {
    return 0;
  }
  const int32_t x = lce_source_of(columns, at.column, columns->window);
  const size_t end = word_at(conv, at.image, lce_source_of(rows, at.row, rows->window - 1), x);
  if (end + COPY_WORDS > data->input_words) return 0;
  const size_t spare = (data->input_words - end - COPY_WORDS) / lce_words(conv->group_channels);
  return 1 + lce_min((size_t)(columns->input - x), spare) / (size_t)columns->stride;
}

static void gather_by_rows(const lce_conv *conv, const lce_conv_data *data, lce_position at,
                           lce_matrix shape, uint32_t *restrict patches) {
  const size_t run = shape.columns / (size_t)conv->rows.window;
  const size_t down = word_at(conv, 0, conv->rows.dilation, 0);
  const size_t across = word_at(conv, 0, 0, conv->columns.stride);
  const size_t corner = word_at(conv, at.image, lce_source_of(&conv->rows, at.row, 0),
                                lce_source_of(&conv->columns, at.column, 0));
  for (size_t pixel = 0; pixel < shape.rows; pixel++, patches += shape.stride) {
    size_t from = corner + pixel * across;
    for (size_t to = 0; to < shape.columns; to += run, from += down) {
      copy_blocks(patches + to, data->input + from, run);
    }
    clear_blocks(patches + shape.columns, shape.stride - shape.columns);
  }
}

static void gather(const lce_conv *conv, const lce_conv_data *data, size_t group, lce_position at,
                   lce_matrix shape, uint32_t *patches) {
  for (size_t left = shape.rows; left; left -= shape.rows, patches += shape.rows * shape.stride) {
    if ((shape.rows = lce_min(left, plain_pixels(conv, data, at)))) {
      gather_by_rows(conv, data, at, shape, patches);
      at.column += (int32_t)shape.rows - 1;
    } else {
      gather_by_taps(conv, data, group, at, patches);
      clear_blocks(patches + shape.columns, shape.stride - shape.columns);
      shape.rows = 1;
    }
    advance(conv, &at);
  }
}

// Padding was counted as +1, so each tap that lies on it has added its weights to the dot product.
static void discount_padding(const lce_conv *conv, lce_position at, size_t first_channel,
                             lce_matrix shape, int32_t *restrict accums) {
  const lce_axis *rows = &conv->rows, *columns = &conv->columns;
  for (size_t pixel = 0; pixel < shape.rows; pixel++, advance(conv, &at)) {
    if (is_clear_of_padding(rows, at.row) && is_clear_of_padding(columns, at.column)) continue;
    size_t sums = first_channel;
    for (int32_t y = 0; y < rows->window; y++) {
      for (int32_t x = 0; x < columns->window; x++, sums += conv->channels_out) {
        if (lce_is_inside(rows, lce_source_of(rows, at.row, y)) &&
            lce_is_inside(columns, lce_source_of(columns, at.column, x))) {
          continue;
        }
        for (size_t c = 0; c < shape.columns; c++) {
          accums[pixel * shape.stride + c] += conv->tap_sums[sums + c];
        }
      }
    }
  }
}

static void write_outputs(const lce_conv *conv, const lce_conv_data *data, size_t pixel,
                          size_t channel, lce_matrix shape, const int32_t *accums) {
  const lce_binary_kernels *kernels = conv->kernels;
  const size_t channels = conv->channels_out, words = lce_words(channels);
  const size_t element = pixel * channels + channel, word = pixel * words + channel / LCE_WORD;
  if (conv->output_type == LCE_BITS) {
    kernels->pack_accums(accums, shape, conv->thresholds + channel, (uint32_t *)data->output + word,
                         words);
    return;
  }
  lce_scaling scaling = conv->scaling;
  scaling.multiplier += channel;
  scaling.bias += channel;
  if (conv->output_type == LCE_INT8) {
    kernels->scale_to_int8(accums, shape, scaling, (int8_t *)data->output + element, channels);
    return;
  }
  float *out = (float *)data->output + element;
  lce_residual residual = data->residual;
  if (residual.values) residual.values += element;
  kernels->scale_to_floats(accums, shape, scaling, residual, out, channels);
  if (data->signs) {
    const float *shift = data->sign_shift ? data->sign_shift + channel : NULL;
    shape.stride = channels;
    kernels->pack_floats(out, shape, shift, data->signs + word, words);
  }
}

void lce_convolve(const lce_conv *conv, const lce_conv_data *data, lce_range pixels,
                  lce_range channels, uint32_t *scratch) {
  const size_t per_group = channels.count / conv->groups;
  const uint32_t *filters = conv->filters + channels.first * filter_words(conv);
  const size_t filters_apart = group_words(conv);
  lce_matrix patch_shape = {0, lce_conv_depth(conv), patch_stride(conv)};
  lce_matrix accum_shape = {0, channels.count, accum_stride(conv, channels.count)};
  int32_t *accums =
      (int32_t *)scratch + conv->pixels_at_once * patch_shape.stride + LCE_PATCH_ALIGNMENT;
  for (size_t done = 0; done < pixels.count; done += conv->pixels_at_once) {
    const lce_position at = lce_position_of(&conv->rows, &conv->columns, pixels.first + done);
    patch_shape.rows = accum_shape.rows = lce_min(conv->pixels_at_once, pixels.count - done);
    for (size_t group = 0; group < conv->groups; group++) {
      gather(conv, data, group, at, patch_shape, scratch);
      conv->kernels->bgemm(scratch, patch_shape, filters + group * filters_apart, per_group,
                           accums + group * per_group, accum_shape.stride);
    }
    if (conv->tap_sums) discount_padding(conv, at, channels.first, accum_shape, accums);
    write_outputs(conv, data, pixels.first + done, channels.first, accum_shape, accums);
  }
}
