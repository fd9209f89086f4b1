// A step is one op of the file. Preparing it checks everything, so that running it cannot fail.
#ifndef LCE_STEP_H
#define LCE_STEP_H

#include <stdio.h>

#include "../common/axis.h"
#include "../common/int8_sum.h"
#include "../common/ranges.h"
#include "../lookup/palette.h"
#include "options.h"
#include "tflite.h"
#include "threadpool.h"

#define LCE_OUT_OF_MEMORY "there is not enough memory"
#define LCE_TASKS_PER_THREAD 16
#define LCE_MOST_AXES 8

typedef struct {
  tflite_delegate base;
  size_t isa;  // its place in LCE_ISAS
  size_t threads;
  bool prefers_in_place;
  lce_threadpool *pool;         // NULL with one thread
  struct lce_filters *filters;  // the arranged ones, as a list
  FILE *profile;                // or NULL
} lce_delegate;

// The runtime calls it with each subgraph.
tflite_status lce_claim(tflite_context *context, tflite_delegate *delegate);

// A tensor, as it was when its steps were prepared.
typedef struct lce_value {
  int index;
  int type;
  const tflite_ints *dims;  // valid while preparing
  size_t elements, bytes, channels;
  float scale;
  int32_t zero_point;
  const tflite_floats *scales;  // of a constant, or NULL
  bool is_constant, is_zero;
  const lce_palette *palette;  // of a weight that is read in place
  bool is_private;             // to one partition, which allocates it
  size_t readers;
  struct lce_value *host;  // or NULL; this lies in its memory, from its float channel `offset` on
  size_t offset;
  void *data;
} lce_value;

// The file gives the first five inputs and the first output. Fusion adds the rest.
enum {
  LCE_FILE_INPUTS = 5,
  LCE_RESIDUAL = LCE_FILE_INPUTS,
  LCE_SIGN_SHIFT,
  LCE_ROUNDING,
  LCE_INPUTS
};
enum { LCE_RESULT, LCE_SIGNS, LCE_OUTPUTS };

typedef struct lce_operator lce_operator;

typedef struct lce_step {
  const lce_operator *kind;
  lce_delegate *delegate;
  lce_value *inputs[LCE_INPUTS], *outputs[LCE_OUTPUTS];  // NULL where absent
  lce_options options;
  int activation;         // of a builtin op, fused or not
  lce_int8_sum sum;       // of an int8 ADD, likewise
  bool wants_only_signs;  // so that the result need not be written
  // Of an LceQuantize whose channels lead those of a later one: this one packs them for both.
  const struct lce_step *later;
  size_t packed_channels;  // that earlier ones have packed for this one
  void *state;

  // Set by `prepare`.
  size_t tasks, scratch_words;
  uint32_t *scratch;  // that many words for each thread
} lce_step;

// Of a tensor, while nodes are claimed. NULL stands for an op that is not ours, or for a writer
// that has been left to the runtime.
typedef struct {
  const lce_operator *writer, *last_reader;
  size_t readers;
} lce_usage;

// Those that return a string return NULL, or why the op is refused.
struct lce_operator {
  const char *name;
  int code;  // the builtin op's, or TFLITE_CUSTOM for one that is known by its name
  int inputs, required_inputs;
  int named_by;  // the input whose name a profile gives, or 0 for the output
  size_t state_size;
  // Optional. Whether to take a node that the runtime could run itself.
  bool (*claims)(const lce_delegate *delegate, const tflite_context *context,
                 const tflite_node *node, const lce_usage *uses);
  void (*read_options)(lce_step *step, const tflite_node *node);  // optional, for a builtin op
  // Optional. Merges the prepared step with others from `first` up to `end`.
  void (*fuse)(lce_step *first, lce_step *step, lce_step *end);
  // Optional. After all fusion, lets values lie in each other's memory.
  void (*share_memory)(lce_step *first, lce_step *step, lce_step *end);
  // Optional. The step is to write only the first so many rows and columns, with no gaps. False if
  // it cannot.
  bool (*crop)(lce_step *first, lce_step *step, int32_t rows, int32_t columns);
  bool packs_signs;   // of its result, if fusion asks for them
  bool reads_apart;   // whether the rows of its first input may have a stride
  bool writes_apart;  // and those of its result
  // Fills in `shape`, which has as many axes as the input that has most, unless it is changed to
  // at most LCE_MOST_AXES.
  const char *(*prepare)(lce_step *step, tflite_ints *shape);
  const char *(*before_run)(lce_step *step);  // optional
  lce_task *run;
  void (*release)(lce_step *step);  // optional
};

extern const lce_operator lce_quantize_op, lce_dequantize_op, lce_conv_op, lce_pool_op, lce_add_op,
    lce_mul_op, lce_prelu_op, lce_max_pool_op, lce_depthwise_op, lce_reshape_op, lce_product_op,
    lce_concat_op, lce_stem_op, lce_dense_op, lce_encode_op, lce_integer_conv_op;

static inline void *lce_data_of(const lce_value *value) { return value ? value->data : NULL; }

static inline bool lce_is_vector(const lce_value *value, int type, size_t length) {
  return value && value->type == type && value->dims->size == 1 && value->elements == length;
}

static inline const lce_value *lce_root_of(const lce_value *value) {
  while (value && value->host) value = value->host;
  return value;
}

// The elements from one row to the next.
static inline size_t lce_stride_of(const lce_value *value) { return lce_root_of(value)->channels; }

// Whether only the next step needs it.
static inline bool lce_is_passing(const lce_value *value) {
  return value->is_private && value->readers == 1;
}

static inline bool lce_is_plain_constant(const tflite_tensor *tensor) {
  return tensor->allocation_type == TFLITE_READ_ONLY && !tensor->sparsity;
}

static inline bool lce_is_plain_bias(const tflite_tensor *tensor) {
  return lce_is_plain_constant(tensor) && tensor->dims->size == 1;
}

static inline int lce_last_size(const tflite_ints *dims) {
  return dims->size ? dims->data[dims->size - 1] : 0;
}

// Into how many tasks work of this many vector instructions is worth cutting.
static inline size_t lce_tasks_for(const lce_step *step, double instructions) {
  const double affordable = instructions / 16384;
  const size_t most = LCE_TASKS_PER_THREAD * step->delegate->threads;
  if (step->delegate->threads == 1 || affordable < 4) return 1;
  return affordable < (double)most ? (size_t)affordable : most;
}

// One of `parts` ranges that cover `count` items, and start at multiples of `unit`.
static inline lce_range lce_part(size_t count, size_t unit, size_t part, size_t parts) {
  const uint64_t units = (count + unit - 1) / unit;
  const size_t first = (size_t)(units * part / parts) * unit;
  return (lce_range){first, lce_min((size_t)(units * (part + 1) / parts) * unit, count) - first};
}

// Works out the output and the padding. Returns false if the sizes are too large.
bool lce_slide_axis(lce_axis *axis, bool is_same);
// Reads the padding and the strides, and completes two axes that have their
// window and dilation.
const char *lce_slide(const lce_step *step, lce_axis *rows, lce_axis *columns, tflite_ints *shape);
const char *lce_check_int8(const lce_value *value);
// The nearest int8, with ties to even as in XNNPACK, which runs the ops that we do not claim.
int32_t lce_code_of(float x, const lce_value *tensor);
// One for all, or one for each place on the first axis. NULL unless all zero points are 0.
const tflite_floats *lce_symmetric_scales(const tflite_tensor *tensor);
lce_residual lce_activation_range(int activation);

// Whether the node has so many inputs and one output, all of this type.
bool lce_has_ends(const tflite_context *context, const tflite_node *node, int inputs, int type);

// Whether it is the constant +0.0. Files add that for LCE, which takes -0.0 for negative on ARM.
bool lce_is_zero(const tflite_tensor *tensor);

// If the windows leave out the last rows or columns of the step's bits, nothing need compute those.
void lce_crop_input(lce_step *first, lce_step *step, lce_axis *rows, lce_axis *columns);

// So that a chain of residual layers stays in the cache.
void lce_overwrite_residual(lce_step *first, lce_step *step, lce_step *end);

// The step before `reader` that writes the value, or NULL.
lce_step *lce_writer_of(const lce_value *value, lce_step *first, lce_step *reader);

#endif
