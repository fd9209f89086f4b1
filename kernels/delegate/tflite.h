// The part of LiteRT's C interface that the delegate touches. No wheel ships its headers.
//
// The layouts are fixed by LiteRT's promise to external delegates. A struct that is only ever
// pointed at is declared up to the last field that we use.
#ifndef LCE_TFLITE_H
#define LCE_TFLITE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { TFLITE_OK, TFLITE_ERROR } tflite_status;

enum { TFLITE_FLOAT32 = 1, TFLITE_INT32 = 2, TFLITE_UINT8 = 3, TFLITE_BOOL = 6, TFLITE_INT8 = 9 };
enum {
  TFLITE_ADD = 0,
  TFLITE_CONCATENATION = 2,
  TFLITE_CONV_2D,
  TFLITE_DEPTHWISE_CONV_2D,
  TFLITE_FULLY_CONNECTED = 9,
  TFLITE_MAX_POOL_2D = 17,
  TFLITE_MUL,
  TFLITE_RESHAPE = 22,
  TFLITE_CUSTOM = 32,
  TFLITE_GATHER = 36,
  TFLITE_TRANSPOSE = 39,
  TFLITE_SUB = 41,
  TFLITE_CAST = 53,
  TFLITE_PRELU,
  TFLITE_SLICE = 65,
  TFLITE_FLOOR_DIV = 90,
  TFLITE_FLOOR_MOD = 95,
  TFLITE_SCATTER_ND = 122,
  TFLITE_CUMSUM = 128,
  TFLITE_CALL_ONCE,
  TFLITE_VAR_HANDLE = 142,
  TFLITE_READ_VARIABLE,
  TFLITE_ASSIGN_VARIABLE
};
enum { TFLITE_NO_ACTIVATION, TFLITE_RELU, TFLITE_RELU_N1_TO_1, TFLITE_RELU6 };
enum { TFLITE_SAME = 1 };                        // a padding
enum { TFLITE_AFFINE = 1 };                      // a kind of quantization
enum { TFLITE_ABSENT = -1 };                     // a tensor index
enum { TFLITE_READ_ONLY = 1, TFLITE_IN_ARENA };  // allocation types
enum { TFLITE_ALLOW_DYNAMIC_TENSORS = 1 };       // a delegate's flag

typedef struct TfLiteDelegate tflite_delegate;
typedef struct tflite_context tflite_context;

typedef struct {
  int size;
  int data[];
} tflite_ints;

typedef struct {
  int size;
  float data[];
} tflite_floats;

typedef struct {
  tflite_floats *scales;
  tflite_ints *zero_points;
  int32_t axis;
} tflite_affine;

typedef struct {
  int type;
  void *data;
  tflite_ints *dims;
  float scale;
  int32_t zero_point;
  int allocation_type;
  size_t bytes;
  const void *allocation;
  const char *name;
  tflite_delegate *delegate;
  int buffer_handle;
  bool data_is_stale, is_variable;
  struct {
    int type;
    void *parameters;
  } quantization;
  void *sparsity;
  const tflite_ints *dims_signature;
} tflite_tensor;

typedef struct {
  tflite_ints *inputs, *outputs, *intermediates, *temporaries;
  void *user_data, *builtin_data;
  const void *custom_options;
  int custom_options_size;
} tflite_node;

typedef struct {
  int activation;
} tflite_add_options;  // and those of MUL and SUB

typedef struct {
  int axis, batch_dims;
} tflite_gather_options;

typedef struct {
  bool exclusive, reverse;
} tflite_cumsum_options;

typedef struct {
  int padding, stride_width, stride_height, window_width, window_height, activation;
} tflite_pool_options;

typedef struct {
  int axis, activation;
} tflite_concat_options;

typedef struct {
  int padding, stride_width, stride_height, activation, dilation_width, dilation_height;
} tflite_conv_options;

typedef struct {
  int padding, stride_width, stride_height, multiplier, activation, dilation_width, dilation_height;
} tflite_depthwise_options;

typedef struct {
  int activation, weights_format;
  bool keep_num_dims;
} tflite_dense_options;

typedef struct {
  const char *container, *shared_name;
} tflite_handle_options;

typedef struct {
  int subgraph;
} tflite_call_options;

typedef struct {
  void *(*init)(tflite_context *context, const char *buffer, size_t length);
  void (*free)(tflite_context *context, void *user_data);
  tflite_status (*prepare)(tflite_context *context, tflite_node *node);
  tflite_status (*invoke)(tflite_context *context, tflite_node *node);
  const char *(*profiling_string)(const tflite_context *context, const tflite_node *node);
  int32_t builtin_code;
  const char *custom_name;
  int version;
  void *registration_external;
  void (*async_kernel)(void);
  uint64_t inplace_operator;
} tflite_registration;

struct tflite_context {
  size_t tensor_count;
  tflite_status (*get_execution_plan)(tflite_context *context, tflite_ints **plan);
  tflite_tensor *tensors;
  void *implementation;
  tflite_status (*resize_tensor)(tflite_context *context, tflite_tensor *tensor, tflite_ints *dims);
  void (*report_error)(tflite_context *context, const char *format, ...);
  void (*add_tensors)(void);
  tflite_status (*get_node)(tflite_context *context, int index, tflite_node **node,
                            tflite_registration **registration);
  tflite_status (*replace_nodes)(tflite_context *context, tflite_registration registration,
                                 const tflite_ints *nodes, tflite_delegate *delegate);
  int threads;
  void (*external_contexts[2])(void);
  bool allows_float16;
  void *profiler;
  void (*buffers_and_tensors[8])(void);
  tflite_status (*get_metadata)(const tflite_context *context, const char *name, const char **data,
                                size_t *bytes);
  tflite_status (*acquire_subgraph)(tflite_context *context, int index, tflite_context **acquired);
  tflite_status (*release_subgraph)(tflite_context *context, int index);
#ifdef _WIN32
  tflite_ints *(*new_ints)(int size);
#endif
};

struct TfLiteDelegate {
  void *data;
  tflite_status (*prepare)(tflite_context *context, tflite_delegate *delegate);
  void (*copy_from_buffer_handle)(void);
  void (*copy_to_buffer_handle)(void);
  void (*free_buffer_handle)(void);
  int64_t flags;
  void *opaque_delegate_builder;
};

// What `init` gets for a buffer: a run of nodes that one node of ours replaces.
typedef struct {
  tflite_delegate *delegate;
  tflite_ints *nodes, *inputs, *outputs;
} tflite_partition;

#endif
