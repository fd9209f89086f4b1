// A CONV_2D of int8. If two pixels fit into a vector, they are one with a wider window.
#include <string.h>

#include "stem.h"

#ifdef LCE_X86
static size_t pixels_in_one(const lce_stem *stem) {
  return 2 * stem->units <= LCE_STEM_LANES && stem->columns.output % 2 == 0 ? 2 : 1;
}

static lce_int8_line line_of(const lce_stem *stem) {
  const size_t joined = pixels_in_one(stem), step = (size_t)stem->columns.stride * stem->channels;
  const size_t columns = (size_t)stem->columns.window * stem->channels + (joined - 1) * step;
  return (lce_int8_line){
      .window = {(size_t)stem->rows.window, lce_round_up(columns, 4), stem->row_length},
      .units = joined * stem->units,
      .pixels = (size_t)stem->columns.output / joined,
      .step = joined * step};
}

static size_t scratch_words(const lce_stem *stem) {
  return (size_t)stem->rows.window * stem->row_length / 4 + 1;
}

static void *make_plan(const lce_step *step) {
  const lce_stem *stem = step->state;
  const lce_value *input = step->inputs[INPUT], *filter = step->inputs[FILTER];
  const lce_int8_line line = line_of(stem);
  const size_t bytes = lce_int8_strip_bytes(line.window),
               count = (line.units - 1) / LCE_STEM_LANES + 1;
  const size_t columns = (size_t)stem->columns.window * stem->channels;
  char *strips = lce_allocate(count, bytes);
  if (!strips) return NULL;
  memset(strips, 0, count * bytes);
  for (size_t place = 0; place < line.units; place++) {
    lce_int8_strip *strip = (void *)(strips + place / LCE_STEM_LANES * bytes);
    const size_t unit = place % stem->units, lane = place % LCE_STEM_LANES;
    const size_t later = place / stem->units * (size_t)stem->columns.stride * stem->channels;
    const int8_t *w = (const int8_t *)filter->data + unit * line.window.rows * columns;
    uint32_t start =
        (uint32_t)((const int32_t *)step->inputs[BIAS]->data)[unit];  // which may wrap around
    for (size_t i = 0; i < line.window.rows * columns; i++) {
      const size_t byte = i / columns * line.window.columns + later + i % columns;
      strip->words[byte / 4][lane][byte % 4] = w[i];
      start -= (uint32_t)((input->zero_point - INT8_MIN) * w[i]);
    }
    strip->starts[lane] = (int32_t)start;
    strip->scales[lane] = input->scale * filter->scales->data[filter->scales->size > 1 ? unit : 0] /
                          step->outputs[LCE_RESULT]->scale;
  }
  return strips;
}

static void run(const lce_step *step, size_t task, void *scratch) {
  const lce_stem *stem = step->state;
  const lce_value *input = step->inputs[INPUT], *result = step->outputs[LCE_RESULT];
  const lce_residual range = lce_activation_range(step->activation);
  const size_t height = (size_t)stem->rows.output,
               length = (size_t)stem->columns.input * stem->channels;
  const lce_range own = lce_part(stem->images * height, 1, task, step->tasks);
  const int padding = input->zero_point - INT8_MIN;
  lce_int8_line line = line_of(stem);
  line.strips = stem->plan, line.zero = result->zero_point;
  line.low = lce_code_of(range.low, result), line.high = lce_code_of(range.high, result);
  line.input = memset(scratch, padding, line.window.rows * stem->row_length);
  for (size_t row = own.first; row < own.first + own.count; row++) {
    uint8_t *padded = (uint8_t *)scratch + (size_t)stem->columns.before * stem->channels;
    for (int32_t tap = 0; tap < stem->rows.window; tap++, padded += stem->row_length) {
      const int32_t y = lce_source_of(&stem->rows, (int32_t)(row % height), tap);
      if (lce_is_inside(&stem->rows, y)) {
        lce_flip_bytes((const int8_t *)input->data +
                           (row / height * (size_t)stem->rows.input + (size_t)y) * length,
                       length, padded);
      } else {
        memset(padded, padding, length);
      }
    }
    lce_convolve_int8_line(&line, (int8_t *)result->data + row * line.pixels * line.units);
  }
}

const lce_stem_form lce_int8_stem = {scratch_words, make_plan, run};
#endif
