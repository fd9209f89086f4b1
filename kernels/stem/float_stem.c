// A CONV_2D of floats, in groups of lines and pairs of pixels that share their products.
#include <string.h>

#include "../binary/kernels.h"
#include "stem.h"

#ifdef LCE_X86
#define MOST_SUMS (LCE_MOST_SHARERS * (LCE_MOST_SHARERS + 1) / 2)
#define CACHED_FLOATS (1 << 15)  // of a pointwise layer's input and output together
#define FEWEST_PIXELS 48         // at a time, which is whole tiles of every width
#define LEAST_SAVING 16          // vector instructions, for which it pays to share

typedef struct {
  int32_t i, j;
  lce_terms rows;
  const float *weights;
} shared_sum;

typedef struct {
  int32_t lines;  // in a group
  size_t sum_count, side_count;
  shared_sum sums[MOST_SUMS];  // each after those that it adds
  lce_terms sides[LCE_SIDES];
  const uint32_t *offsets[LCE_SIDES];  // row by row
  _Alignas(LCE_ALIGNMENT) float storage[];
} plan;

// Each row is followed by its differences from one stride to the next.
static size_t padded_floats(const lce_stem *stem) {
  return (size_t)stem->rows.window * 2 * stem->row_length;
}

static size_t scratch_words(const lce_stem *stem) {
  const size_t parts = (MOST_SUMS - LCE_MOST_SHARERS) * (size_t)stem->columns.output * stem->units;
  return stem->is_one_line ? 0 : lce_round_up(padded_floats(stem), LCE_STEM_LANES) + parts;
}

// Where a weight is zero, its input must not even change the rounding.
static void choose_sums(const lce_stem *stem, const lce_value *filter, plan *chosen) {
  const lce_axis *rows = &stem->rows, *columns = &stem->columns;
  const size_t lines = lce_min((size_t)((rows->window - 1) / rows->stride + 1), LCE_MOST_SHARERS);
  bool may_share = true;
  for (size_t i = 0; may_share && i < filter->elements; i++)
    may_share = ((const float *)filter->data)[i] != 0;
  const size_t for_a_vector =
      lce_saved_terms(rows, (int32_t)lines) * (size_t)columns->window * stem->channels / lines;
  const size_t for_a_pixel = lce_saved_terms(columns, 2) * (size_t)rows->window * stem->channels *
                             (stem->units / LCE_STEM_LANES) / 2;
  chosen->lines = may_share && for_a_vector >= LEAST_SAVING ? (int32_t)lines : 1;
  chosen->sum_count = 0;
  for (int32_t i = 0; i < chosen->lines; i++) {
    for (int32_t j = chosen->lines - 1; j >= i; j--) {
      chosen->sums[chosen->sum_count++] =
          (shared_sum){i, j, lce_shared_terms(rows, chosen->lines, i, j), NULL};
    }
  }
  const bool in_pairs = may_share && for_a_pixel >= LEAST_SAVING;
  chosen->side_count = in_pairs ? LCE_SIDES : 1;
  chosen->sides[LCE_BOTH] = lce_shared_terms(columns, 1 + in_pairs, 0, in_pairs);
  for (int32_t i = 0; in_pairs && i < 2; i++)
    chosen->sides[LCE_LEFT + i] = lce_shared_terms(columns, 2, i, i);
}

// A row has only the differences from each place to a later one.
static bool is_reversed(const lce_term *column) {
  return column->input_count == 2 && column->inputs[0] > column->inputs[1];
}

static uint32_t *list_offsets(const lce_stem *stem, const lce_terms *side, uint32_t *offsets) {
  for (size_t row = 0; row < (size_t)stem->rows.window; row++) {
    for (const lce_term *column = side->terms; column < side->terms + side->count; column++) {
      const size_t start = (2 * row + column->input_count - 1) * stem->row_length +
                           (size_t)column->inputs[is_reversed(column)] * stem->channels;
      for (size_t c = 0; c < stem->channels; c++) *offsets++ = (uint32_t)(start + c);
    }
  }
  return offsets;
}

static float weight_of(const lce_stem *stem, const float *filter, const lce_term *row,
                       const lce_term *column) {
  double sum = 0;
  for (size_t y = 0; y < row->tap_count; y++) {
    for (size_t x = 0; x < column->tap_count; x++) {
      sum +=
          filter[(size_t)(row->taps[y] * stem->columns.window + column->taps[x]) * stem->channels];
    }
  }
  return (float)(is_reversed(column) ? -sum : sum);
}

// A unit's column of its block.
static void arrange_unit(const lce_stem *stem, const plan *made, const shared_sum *sum,
                         const float *filter, float *to) {
  for (const lce_terms *side = made->sides; side < made->sides + made->side_count; side++) {
    for (size_t y = 0; y < sum->rows.count; y++) {
      for (size_t x = 0; x < side->count; x++) {
        for (size_t c = 0; c < stem->channels; c++)
          *(to += stem->kernels->block) =
              weight_of(stem, filter + c, &sum->rows.terms[y], &side->terms[x]);
      }
    }
  }
}

static void *make_plan(const lce_step *step) {
  const lce_stem *stem = step->state;
  const float *filter = step->inputs[FILTER]->data, *bias = step->inputs[BIAS]->data;
  const size_t depth = step->inputs[FILTER]->elements / stem->units, block = stem->kernels->block,
               units = lce_round_up(stem->units, block);
  plan chosen;
  choose_sums(stem, step->inputs[FILTER], &chosen);
  size_t columns = 0, floats = 0;
  for (size_t i = 0; i < chosen.side_count; i++) columns += chosen.sides[i].count * stem->channels;
  for (size_t i = 0; i < chosen.sum_count; i++)
    floats += (1 + chosen.sums[i].rows.count * columns) * units;
  plan *made = lce_allocate(
      sizeof(plan) / sizeof(float) + floats + (size_t)stem->rows.window * columns, sizeof(float));
  if (!made) return NULL;
  *made = chosen;
  float *weights = memset(made->storage, 0, floats * sizeof(float));
  for (shared_sum *sum = made->sums; sum < made->sums + made->sum_count; sum++) {
    const size_t rows = 1 + sum->rows.count * columns;
    for (size_t unit = 0; unit < stem->units; unit++) {
      float *column = weights + (unit - unit % block) * rows + unit % block;
      if (sum->i == sum->j) *column = bias[unit];
      arrange_unit(stem, made, sum, filter + unit * depth, column);
    }
    sum->weights = weights;
    weights += rows * units;
  }
  uint32_t *offsets = (void *)weights;
  for (size_t i = 0; i < made->side_count; i++) {
    made->offsets[i] = offsets;
    offsets = list_offsets(stem, &made->sides[i], offsets);
  }
  return made;
}

// The zeros on either side are there already.
static void pad_row(const lce_stem *stem, const float *image, int32_t line, const lce_term *term,
                    float *padded) {
  const size_t length = (size_t)stem->columns.input * stem->channels;
  padded += (size_t)stem->columns.before * stem->channels;
  for (size_t i = 0; i < term->input_count; i++) {
    const int32_t y = lce_source_of(&stem->rows, line, term->inputs[i]);
    if (!lce_is_inside(&stem->rows, y)) {
      if (!i) memset(padded, 0, length * sizeof(float));
    } else if (i) {
      stem->kernels->subtract(padded, image + (size_t)y * length, length, padded);
    } else {
      memcpy(padded, image + (size_t)y * length, length * sizeof(float));
    }
  }
}

static void set_products(const lce_stem *stem, const shared_sum *sum, lce_float_line *line) {
  const plan *made = stem->plan;
  line->weights = sum->weights;
  for (size_t i = 0; i < made->side_count; i++) {
    line->products[i] =
        (lce_places){sum->rows.count * made->sides[i].count * stem->channels, made->offsets[i]};
  }
}

static void set_results(const lce_step *step, size_t pixel, lce_float_line *line) {
  const lce_value *result = step->outputs[LCE_RESULT], *signs = step->outputs[LCE_SIGNS];
  line->clamps = step->activation;
  line->stride = lce_stride_of(result);
  line->values = step->wants_only_signs ? NULL : (float *)result->data + pixel * line->stride;
  line->signs = signs ? (uint32_t *)signs->data + pixel * lce_words(line->units) : NULL;
  if (signs && line->units % LCE_WORD)
    memset(line->signs, 0, line->pixels * lce_words(line->units) * sizeof *line->signs);
}

static void run_group(const lce_step *step, size_t image, int32_t first, lce_float_line *line,
                      float *padded) {
  const lce_stem *stem = step->state;
  const plan *made = stem->plan;
  const size_t length = stem->row_length,
               image_floats = step->inputs[INPUT]->elements / stem->images;
  float *parts[LCE_MOST_SHARERS][LCE_MOST_SHARERS],
      *vacant = padded + lce_round_up(padded_floats(stem), LCE_STEM_LANES);
  for (const shared_sum *sum = made->sums;
       sum < made->sums + made->sum_count && first + sum->i < stem->rows.output; sum++) {
    set_products(stem, sum, line);
    line->part_count = 0;
    if (sum->i < sum->j) {
      line->values = parts[sum->i][sum->j] = parts[sum->j][sum->i] = vacant;
      line->stride = stem->units, line->clamps = false, line->signs = NULL;
      vacant += line->pixels * stem->units;
    } else {
      set_results(step,
                  (image * (size_t)stem->rows.output + (size_t)(first + sum->i)) * line->pixels,
                  line);
      for (int32_t j = 0; j < made->lines; j++) {
        if (j != sum->i) line->parts[line->part_count++] = parts[sum->i][j];
      }
    }
    for (size_t i = 0; i < sum->rows.count; i++) {
      float *row = padded + 2 * i * length;
      pad_row(stem, (const float *)step->inputs[INPUT]->data + image * image_floats, first,
              &sum->rows.terms[i], row);
      if (line->in_pairs)
        stem->kernels->subtract(row, row + line->step, length - line->step, row + length);
    }
    stem->kernels->convolve(line);
  }
}

// It needs no padding. Each block of units reads the same pixels, so they come a few at a time.
static void run_pointwise(const lce_step *step, size_t task, lce_float_line *line) {
  const lce_stem *stem = step->state;
  const lce_value *x = step->inputs[INPUT];
  const lce_range own = lce_part(x->elements / stem->channels, LCE_STEM_PIXELS, task, step->tasks);
  const size_t most =
      lce_round_up(CACHED_FLOATS / (stem->channels + stem->units) + 1, FEWEST_PIXELS);
  set_products(stem, ((const plan *)stem->plan)->sums, line);
  for (size_t done = 0; done < own.count; done += most) {
    line->input = (const float *)x->data + (own.first + done) * stem->channels;
    line->pixels = lce_min(own.count - done, most);
    set_results(step, own.first + done, line);
    stem->kernels->convolve(line);
  }
}

static void run(const lce_step *step, size_t task, void *scratch) {
  const lce_stem *stem = step->state;
  const plan *made = stem->plan;
  const lce_residual range = lce_activation_range(step->activation);
  const size_t lines = (size_t)made->lines,
               groups = ((size_t)stem->rows.output + lines - 1) / lines;
  lce_float_line line = {.input = scratch,
                         .in_pairs = made->side_count > 1,
                         .units = stem->units,
                         .pixels = (size_t)stem->columns.output,
                         .step = (size_t)stem->columns.stride * stem->channels,
                         .low = range.low,
                         .high = range.high,
                         .sign_shift = lce_data_of(step->inputs[LCE_SIGN_SHIFT])};
  if (stem->is_one_line) {
    run_pointwise(step, task, &line);
    return;
  }
  const lce_range own = lce_part(stem->images * groups, 1, task, step->tasks);
  memset(scratch, 0, padded_floats(stem) * sizeof(float));
  for (size_t group = own.first; group < own.first + own.count; group++) {
    run_group(step, group / groups, (int32_t)(group % groups * lines), &line, scratch);
  }
}

const lce_stem_form lce_float_stem = {scratch_words, make_plan, run};
#endif
