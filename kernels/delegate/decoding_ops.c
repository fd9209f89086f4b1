#include "decoding_ops.h"

#include <string.h>

#define MOST_AXES 8

// Reads the ops in order. After the first one that is not as expected, it takes no more.
typedef struct {
  tflite_context *context;
  const tflite_ints *plan;
  const lce_palette *palette;
  int next;    // in the plan
  int tensor;  // what the ops so far have computed
  int rank, shape[MOST_AXES];
  bool fits;
} cursor;

static void require(cursor *at, bool condition) { at->fits = at->fits && condition; }

static const tflite_node *node_at(tflite_context *context, const tflite_ints *plan, int place,
                                  int code) {
  tflite_node *node;
  tflite_registration *registration;
  if (place >= plan->size) return NULL;
  context->get_node(context, plan->data[place], &node, &registration);
  return registration->builtin_code == code ? node : NULL;
}

static bool comes_next(const cursor *at, int code, int ahead) {
  return at->fits && node_at(at->context, at->plan, at->next + ahead, code);
}

// The next op, which must have so many inputs, and at `position` what has been computed so far.
static const tflite_node *take(cursor *at, int code, int inputs, int position) {
  const tflite_node *node = at->fits ? node_at(at->context, at->plan, at->next++, code) : NULL;
  require(at, node && node->inputs->size == inputs && node->inputs->data[position] == at->tensor &&
                  node->outputs->size == (code != TFLITE_ASSIGN_VARIABLE));
  for (int i = 0; at->fits && i < inputs; i++) require(at, node->inputs->data[i] >= 0);
  if (at->fits && node->outputs->size) require(at, (at->tensor = node->outputs->data[0]) >= 0);
  return at->fits ? node : NULL;
}

static const tflite_tensor *operand(const cursor *at, const tflite_node *node, int position) {
  return &at->context->tensors[node->inputs->data[position]];
}

static bool is_constant(const tflite_tensor *tensor, int type) {
  return tensor->allocation_type == TFLITE_READ_ONLY && tensor->type == type && tensor->data &&
         !tensor->sparsity && tensor->dims->size <= MOST_AXES;
}

static void require_numbers(cursor *at, const tflite_node *node, int position, int type,
                            const void *numbers, size_t count) {
  const tflite_tensor *tensor = node ? operand(at, node, position) : NULL;
  require(at, tensor && is_constant(tensor, type) && tensor->dims->size <= 1 &&
                  tensor->bytes == 4 * count && !memcmp(tensor->data, numbers, tensor->bytes));
}

static void start_from(cursor *at, int tensor, int type) {
  require(at, tensor >= 0 && is_constant(&at->context->tensors[tensor], type));
  if (!at->fits) return;
  const tflite_ints *dims = at->context->tensors[tensor].dims;
  at->tensor = tensor;
  at->rank = dims->size;
  memcpy(at->shape, dims->data, (size_t)dims->size * sizeof(int));
}

static bool has_shape(const cursor *at, const int *shape, int rank) {
  return at->rank == rank && !memcmp(at->shape, shape, (size_t)rank * sizeof(int));
}

static void take_cast(cursor *at, int type) {
  require(at, take(at, TFLITE_CAST, 1, 0) && at->context->tensors[at->tensor].type == type);
}

static void take_reshape(cursor *at) {
  const tflite_node *node = take(at, TFLITE_RESHAPE, 2, 0);
  const tflite_tensor *sizes = node ? operand(at, node, 1) : NULL;
  require(at, sizes && is_constant(sizes, TFLITE_INT32) && sizes->dims->size == 1 &&
                  sizes->bytes <= sizeof at->shape);
  if (!at->fits) return;
  at->rank = (int)(sizes->bytes / sizeof(int));
  memcpy(at->shape, sizes->data, sizes->bytes);
}

static const tflite_node *take_arithmetic(cursor *at, int code) {
  const tflite_node *node = take(at, code, 2, 0);
  const tflite_add_options *options = node ? node->builtin_data : NULL;
  require(at, options && options->activation == TFLITE_NO_ACTIVATION);
  return at->fits ? node : NULL;
}

// An ADD, a SUB or a MUL with a constant that has a number for each channel. Returns those.
static const void *take_by_channel(cursor *at, int code, int type) {
  const tflite_node *node = take_arithmetic(at, code);
  const tflite_tensor *numbers = node ? operand(at, node, 1) : NULL;
  require(at, numbers && is_constant(numbers, type) && numbers->dims->size <= at->rank &&
                  numbers->bytes == 4 * at->palette->channels);
  size_t inner = 1;
  for (int back = 1; at->fits && back <= numbers->dims->size; back++) {
    const size_t own = (size_t)numbers->dims->data[numbers->dims->size - back];
    require(at, own == 1 || (own == at->palette->channels && inner == at->palette->inner &&
                             own == (size_t)at->shape[at->rank - back]));
    inner *= (size_t)at->shape[at->rank - back];
  }
  return at->fits ? numbers->data : NULL;
}

static void take_strips(cursor *at) {
  const lce_palette *p = at->palette;
  const int height = (int)p->strip_height, bytes = (int)lce_row_bytes(p);
  const int strips = (int)(lce_round_up(p->channels, p->strip_height) / p->strip_height);
  require(at, has_shape(at, (int[]){strips, bytes, height, 1}, 4));
  require_numbers(at, take(at, TFLITE_TRANSPOSE, 2, 0), 1, TFLITE_INT32, (int[]){0, 2, 1, 3}, 4);
  at->shape[1] = height, at->shape[2] = bytes;
}

// What only pads the codes to whole bytes or strips is cut off.
static void take_trimming(cursor *at) {
  const lce_palette *p = at->palette;
  const int rank = p->strip_height ? 2 : 1;
  const int sizes[] = {(int)(p->strip_height ? p->channels : p->entries), (int)p->inner};
  take_reshape(at);
  require(at, at->rank == rank &&
                  (rank == 1 || (size_t)at->shape[1] == lce_row_bytes(p) * 8 / p->bits));
  const tflite_node *node = take(at, TFLITE_SLICE, 3, 0);
  require_numbers(at, node, 1, TFLITE_INT32, (int[]){0, 0}, (size_t)rank);
  require_numbers(at, node, 2, TFLITE_INT32, sizes, (size_t)rank);
  memcpy(at->shape, sizes, sizeof sizes);
}

static void take_fields_of_bytes(cursor *at, int codes) {
  const size_t bits = at->palette->bits, fields = 8 / bits;
  start_from(at, codes, TFLITE_INT8);
  require(at, at->rank && at->shape[at->rank - 1] == 1);
  if (at->palette->strip_height) take_strips(at);
  take_cast(at, TFLITE_FLOAT32);
  if (at->fits && fields > 1) {
    float places[8];
    for (size_t i = 0; i < fields; i++) places[i] = 1 / (float)(1u << i * bits);
    require_numbers(at, take_arithmetic(at, TFLITE_MUL), 1, TFLITE_FLOAT32, places, fields);
    at->shape[at->rank - 1] = (int)fields;
  }
}

// A GATHER of these columns of a matrix. Returns its result.
static int take_columns(cursor *at, int matrix, const int *columns, size_t count) {
  at->tensor = matrix;
  const tflite_node *node = take(at, TFLITE_GATHER, 2, 0);
  const tflite_gather_options *options = node ? node->builtin_data : NULL;
  require(at, options && options->axis == 1 && !options->batch_dims);
  require_numbers(at, node, 1, TFLITE_INT32, columns, count);
  return at->tensor;
}

static void take_spanning_fields(cursor *at, int codes) {
  const int bits = (int)at->palette->bits, fields = (int)lce_codes_in_group(at->palette->bits);
  const int bytes = fields * bits / 8;
  int first[8], second[8], places[8];
  for (int i = 0; i < fields; i++) {
    first[i] = i * bits / 8;
    second[i] = first[i] + (first[i] + 1 < bytes);
    places[i] = 1 << i * bits % 8;
  }
  start_from(at, codes, TFLITE_UINT8);
  require(at, at->rank == 2 && at->shape[1] == bytes);
  take_cast(at, TFLITE_INT32);
  const int stored = at->tensor, low = take_columns(at, stored, first, (size_t)fields);
  take_columns(at, stored, second, (size_t)fields);
  require_numbers(at, take_arithmetic(at, TFLITE_MUL), 1, TFLITE_INT32, (int[]){256}, 1);
  const tflite_node *sum = take_arithmetic(at, TFLITE_ADD);
  require(at, sum && sum->inputs->data[1] == low);
  require_numbers(at, take(at, TFLITE_FLOOR_DIV, 2, 0), 1, TFLITE_INT32, places, (size_t)fields);
  at->shape[1] = fields;
}

// From the packed bytes to an index for each weight.
static void take_unpacking(cursor *at, int codes) {
  const bool spans_bytes = 8 % at->palette->bits;
  const int32_t modulus = 1 << at->palette->bits;
  (spans_bytes ? take_spanning_fields : take_fields_of_bytes)(at, codes);
  if (comes_next(at, TFLITE_SLICE, 1)) take_trimming(at);
  if (comes_next(at, TFLITE_RESHAPE, 0)) take_reshape(at);
  const tflite_node *lowest = take(at, TFLITE_FLOOR_MOD, 2, 0);
  if (spans_bytes) {
    require_numbers(at, lowest, 1, TFLITE_INT32, &modulus, 1);
  } else {
    require_numbers(at, lowest, 1, TFLITE_FLOAT32, &(float){(float)modulus}, 1);
    take_cast(at, TFLITE_INT32);
  }
}

static void take_lookup(cursor *at, int values) {
  const lce_palette *p = at->palette;
  const char *starts = p->palettes > 1 ? take_by_channel(at, TFLITE_ADD, TFLITE_INT32) : NULL;
  for (size_t i = 0; starts && i < p->palettes; i++) {
    const int32_t start = (int32_t)(i * p->colors);
    require(at, !memcmp(starts + i * sizeof start, &start, sizeof start));
  }
  const tflite_node *node = take(at, TFLITE_GATHER, 2, 1);
  const tflite_gather_options *options = node ? node->builtin_data : NULL;
  require(at, options && !options->axis && !options->batch_dims &&
                  node->inputs->data[0] == values && operand(at, node, 0)->dims->size == 1 &&
                  operand(at, node, 0)->type == (p->are_floats ? TFLITE_FLOAT32 : TFLITE_INT8));
}

// Puts the weights that were kept between the zeros that were left out.
static void take_scattering(cursor *at, int gaps) {
  const lce_palette *p = at->palette;
  const int entries = at->tensor, size = (int)(p->outer * p->channels * p->inner);
  start_from(at, gaps, TFLITE_UINT8);
  require(at, has_shape(at, (int[]){(int)p->entries, 1}, 2));
  take_cast(at, TFLITE_INT32);
  const tflite_node *sum = take(at, TFLITE_CUMSUM, 2, 0);
  const tflite_cumsum_options *options = sum ? sum->builtin_data : NULL;
  require(at, options && !options->exclusive && !options->reverse);
  require_numbers(at, sum, 1, TFLITE_INT32, (int[]){0}, 1);
  const tflite_node *scatter = take(at, TFLITE_SCATTER_ND, 3, 0);
  require(at, scatter && scatter->inputs->data[1] == entries);
  require_numbers(at, scatter, 2, TFLITE_INT32, &size, 1);
  take_reshape(at);
}

// A CAST of the blocks' zero points, and their SUB.
static void take_block_zero(cursor *at, int zero) {
  const int blocks = (int)at->palette->channels;
  cursor cast = *at;
  start_from(&cast, zero, TFLITE_INT8);
  require(&cast, has_shape(&cast, (int[]){blocks, 1}, 2));
  take_cast(&cast, TFLITE_FLOAT32);
  at->next = cast.next;
  require(at, cast.fits && has_shape(at, (int[]){blocks, (int)at->palette->inner}, 2));
  const tflite_node *difference = take_arithmetic(at, TFLITE_SUB);
  require(at, difference && difference->inputs->data[1] == cast.tensor);
}

int lce_find_handle(tflite_context *context, const tflite_ints *plan, const lce_hint *hint,
                    int start) {
  for (int place = start; place < plan->size; place++) {
    const tflite_node *node = node_at(context, plan, place, TFLITE_VAR_HANDLE);
    const tflite_handle_options *options = node ? node->builtin_data : NULL;
    if (options && node->outputs->size == 1 && lce_is_about(hint, options->shared_name)) {
      return place;
    }
  }
  return -1;
}

int lce_count_decoding_ops(tflite_context *holder, const tflite_ints *plan, int handle,
                           const lce_hint *hint, const lce_palette *palette,
                           const tflite_ints *dims) {
  cursor at = {holder, plan, palette, .next = handle + 1, .fits = true};
  if (palette->values) {
    take_unpacking(&at, hint->parts[LCE_CODES]);
    take_lookup(&at, hint->parts[LCE_VALUES]);
  } else {
    start_from(&at, hint->parts[LCE_CODES], TFLITE_FLOAT32);
  }
  if (palette->gaps) take_scattering(&at, hint->parts[LCE_GAPS]);
  if (palette->zero)
    require(&at, take_by_channel(&at, TFLITE_SUB, TFLITE_FLOAT32) == palette->zero);
  if (palette->block_zero) take_block_zero(&at, hint->parts[LCE_ZERO]);
  if (palette->scale) {
    require(&at, take_by_channel(&at, TFLITE_MUL, TFLITE_FLOAT32) == palette->scale);
  }
  if (comes_next(&at, TFLITE_RESHAPE, 0)) take_reshape(&at);
  require(&at, has_shape(&at, dims->data, dims->size));
  const tflite_node *assign = take(&at, TFLITE_ASSIGN_VARIABLE, 2, 1);
  const int variable = node_at(holder, plan, handle, TFLITE_VAR_HANDLE)->outputs->data[0];
  return assign && assign->inputs->data[0] == variable ? at.next - handle : 0;
}
