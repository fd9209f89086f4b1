// Gathers patches, in the vectors of the file that includes this and defines TARGET and INLINED.
#include <string.h>

#define BLOCK LCE_PATCH_ZEROS

#ifdef __GNUC__  // whose memcpy keeps to 16 bytes at a time
typedef uint32_t block __attribute__((vector_size(4 * BLOCK), aligned(4), may_alias));
#else
typedef struct {
  uint32_t words[BLOCK];
} block;
#endif

// Runs are short, and a call of memcpy would cost more than the product. So these write whole
// blocks, and the next run overwrites the excess.
INLINED void copy_blocks(uint32_t *to, const uint32_t *from, size_t words) {
  for (size_t done = 0; done < words; done += BLOCK)
    *(block *)(to + done) = *(const block *)(from + done);
}

INLINED void clear_blocks(uint32_t *to, size_t words) {
  for (size_t done = 0; done < words; done += BLOCK)
    *(volatile block *)(to + done) = (block){0};  // or it becomes a call
}

// Taps of the window that are adjacent in the input.
typedef struct {
  const uint32_t *input;
  size_t input_words, words, apart;  // of a group, and from one pixel to the next
  int32_t taps, width, stride;
} runs;

INLINED bool is_whole(const runs *of, size_t row, int32_t column, size_t length) {
  return column >= 0 && column + of->taps <= of->width &&
         row + (size_t)column * of->apart + lce_round_up(length, BLOCK) <= of->input_words;
}

// At an edge of the image, or at the end of the input.
INLINED void copy_part(const runs *of, size_t row, int32_t column, size_t length, uint32_t *to) {
  const int32_t first = column < 0 ? 0 : column;
  const int32_t end = column + of->taps < of->width ? column + of->taps : of->width;
  clear_blocks(to, length);
  if (first >= end) return;
  const size_t from = row + (size_t)first * of->apart, count = (size_t)(end - first) * of->words;
  to += (size_t)(first - column) * of->words;
  if (from + lce_round_up(count, BLOCK) <= of->input_words) {
    copy_blocks(to, of->input + from, count);
    clear_blocks(to + count, BLOCK);
  } else {
    memcpy(to, of->input + from, count * sizeof *to);
  }
}

// A run for each of some pixels of a row. `length` is its words, or a constant of as many blocks.
INLINED void copy_runs(const size_t length, const runs *of, size_t row, int32_t column,
                       lce_matrix shape, uint32_t *to) {
  for (; shape.rows && !is_whole(of, row, column, length);
       shape.rows--, column += of->stride, to += shape.stride) {
    copy_part(of, row, column, length, to);
  }
  for (; shape.rows; shape.rows--) {
    const int32_t last = column + (int32_t)(shape.rows - 1) * of->stride;
    if (is_whole(of, row, last, length)) break;
    copy_part(of, row, last, length, to + (shape.rows - 1) * shape.stride);
  }
  const size_t step = (size_t)of->stride * of->apart;
  for (size_t from = row + (size_t)column * of->apart; shape.rows--;
       from += step, to += shape.stride) {
    copy_blocks(to, of->input + from, length);
  }
}

TARGET static void gather(const lce_conv *conv, const lce_conv_data *data, size_t group,
                          lce_position at, lce_matrix shape, uint32_t *patches) {
  const lce_axis rows = conv->rows, columns = conv->columns;
  const int32_t taps = conv->groups == 1 && columns.dilation == 1 ? columns.window : 1;
  const size_t words = lce_words(conv->group_channels), length = words * (size_t)taps;
  const size_t row_words = (size_t)columns.input * words * conv->groups;
  const runs of = {data->input, data->input_words, words,         words * conv->groups,
                   taps,        columns.input,     columns.stride};
  for (size_t left = shape.rows; left; left -= shape.rows, patches += shape.rows * shape.stride) {
    shape.rows = lce_rest_of_row(&columns, at, left);
    uint32_t *to = patches;
    for (int32_t row_tap = 0; row_tap < rows.window; row_tap++) {
      const int32_t y = lce_source_of(&rows, at.row, row_tap);
      const size_t start = (at.image * (size_t)rows.input + (size_t)y) * row_words + group * words;
      for (int32_t tap = 0; tap < columns.window; tap += taps, to += length) {
        const int32_t x = lce_source_of(&columns, at.column, tap);
        if (!lce_is_inside(&rows, y)) {
          for (size_t p = 0; p < shape.rows; p++) clear_blocks(to + p * shape.stride, length);
        } else if (length <= BLOCK) {
          copy_runs(BLOCK, &of, start, x, shape, to);
        } else {
          copy_runs(length, &of, start, x, shape, to);
        }
      }
    }
    for (size_t p = 0; p < shape.rows; p++) clear_blocks(to + p * shape.stride, LCE_PATCH_ZEROS);
    lce_move_on(&rows, &columns, &at, shape.rows);
  }
}
