// A binary convolution, a few pixels at a time: gather their patches, multiply, write the outputs.
#include <string.h>

#include "kernels.h"

#define COPY_WORDS 8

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

// For pixels of one row, where each row of the window is one run of the input. `blocks` of a run
// is a constant in the usual calls.
static inline void gather_by_runs(const size_t blocks, const lce_conv *conv,
                                  const lce_conv_data *data, lce_position at, lce_matrix shape,
                                  uint32_t *restrict patches) {
  const lce_axis rows = conv->rows, columns = conv->columns;
  const size_t words = lce_words(conv->group_channels), run = words * (size_t)columns.window;
  for (int32_t tap = 0; tap < rows.window; tap++) {
    const int32_t y = lce_source_of(&rows, at.row, tap);
    const size_t start = word_at(conv, at.image, y, 0);
    uint32_t *to = patches + (size_t)tap * run;
    int32_t x = lce_source_of(&columns, at.column, 0);
    // From so many columns, a run is whole and its blocks stay within the input.
    int32_t whole = 0;
    if (lce_is_inside(&rows, y) && start + blocks * COPY_WORDS <= data->input_words) {
      const size_t safe = (data->input_words - start - blocks * COPY_WORDS) / words + 1;
      whole = columns.input < columns.window
                  ? 0
                  : (int32_t)lce_min(safe, (size_t)(columns.input - columns.window + 1));
    }
    for (size_t left = shape.rows; left--; to += shape.stride, x += columns.stride) {
      if ((uint32_t)x < (uint32_t)whole) {
        copy_blocks(to, data->input + start + (size_t)x * words, blocks * COPY_WORDS);
        continue;
      }
      clear_blocks(to, blocks * COPY_WORDS);
      if (!lce_is_inside(&rows, y)) continue;
      const int32_t first = x < 0 ? 0 : x,
                    end = x + columns.window < columns.input ? x + columns.window : columns.input;
      memcpy(to + (size_t)(first - x) * words, data->input + start + (size_t)first * words,
             (size_t)(end - first) * words * sizeof *to);
    }
  }
}

static void gather(const lce_conv *conv, const lce_conv_data *data, size_t group, lce_position at,
                   lce_matrix shape, uint32_t *patches) {
  const size_t blocks = (shape.columns / (size_t)conv->rows.window + COPY_WORDS - 1) / COPY_WORDS;
  const bool has_runs = conv->groups == 1 && conv->columns.dilation == 1;
  for (size_t left = shape.rows; left; left -= shape.rows, advance(conv, &at)) {
    shape.rows = has_runs ? lce_min(left, (size_t)(conv->columns.output - at.column)) : 1;
    if (!has_runs) {
      gather_by_taps(conv, data, group, at, patches);
    } else if (blocks == 1) {
      gather_by_runs(1, conv, data, at, shape, patches);
    } else {
      gather_by_runs(blocks, conv, data, at, shape, patches);
    }
    for (size_t pixel = 0; pixel < shape.rows; pixel++, patches += shape.stride) {
      clear_blocks(patches + shape.columns,
                   lce_round_up(shape.columns, LCE_PATCH_ALIGNMENT) - shape.columns);
    }
    at.column += (int32_t)shape.rows - 1;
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
  lce_results to = data->results;
  const size_t word = pixel * to.sign_stride + channel / LCE_WORD;
  if (conv->output_type == LCE_BITS) {
    conv->kernels->pack_accums(accums, shape, conv->thresholds + channel,
                               (uint32_t *)to.values + word, to.sign_stride);
    return;
  }
  const size_t bytes = conv->output_type == LCE_INT8 ? 1 : sizeof(float);
  to.scaling.multiplier += channel;
  to.scaling.bias += channel;
  if (to.values) to.values = (char *)to.values + (pixel * to.stride + channel) * bytes;
  if (to.residual)
    to.residual = (const char *)to.residual + (pixel * to.residual_stride + channel) * bytes;
  if (to.signs) to.signs += word;
  if (to.sign_shift) to.sign_shift += channel;
  (bytes == 1 ? conv->kernels->scale_to_int8 : conv->kernels->scale_to_floats)(accums, shape, &to);
}

void lce_convolve(const lce_conv *conv, const lce_conv_data *data, lce_range pixels,
                  lce_range channels, uint32_t *scratch) {
  const size_t per_group = channels.count / conv->groups;
  const uint32_t *filters = conv->filters + channels.first * filter_words(conv);
  const size_t filters_apart = group_words(conv);
  lce_matrix patch_shape = {0, lce_conv_depth(conv), patch_stride(conv)};
  lce_matrix accum_shape = {0, channels.count, accum_stride(conv, channels.count)};
  int32_t *accums = (int32_t *)scratch + conv->pixels_at_once * patch_shape.stride;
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
