// A stand-in for LiteRT, for where it has no build, and for sanitizers: each tensor is an
// allocation of its own, of the exact size. It reads graphs from stdin, as test_hosted.py writes
// them, and answers each with a status, and then its outputs. Arguments are the delegate's options.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "delegate/tflite.h"
#include "include/lce_delegate.h"

#define MOST 256
#define LARGEST_TENSOR (1 << 24)

static tflite_tensor tensors[MOST];
static tflite_node nodes[MOST];
static tflite_registration registrations[MOST], kernel;
static tflite_ints *plan, *outputs;
static tflite_node replacement;

static void *read_bytes(size_t size) {
  void *bytes = malloc(size);
  if (size && fread(bytes, size, 1, stdin) != 1) exit(2);
  return bytes;
}

static int read_int(void) {
  int *number = read_bytes(sizeof(int)), value = *number;
  free(number);
  return value;
}

static tflite_ints *read_ints(void) {
  const int size = read_int();
  tflite_ints *ints = malloc((1 + (size_t)size) * sizeof(int));
  for (ints->size = 0; ints->size < size;) ints->data[ints->size++] = read_int();
  return ints;
}

static void write_int(int number) { fwrite(&number, sizeof number, 1, stdout); }

static tflite_status get_plan(tflite_context *context, tflite_ints **result) {
  *result = plan;
  return TFLITE_OK;
}

static tflite_status get_node(tflite_context *context, int index, tflite_node **node,
                              tflite_registration **registration) {
  *node = &nodes[index];
  *registration = &registrations[index];
  return TFLITE_OK;
}

static tflite_status resize(tflite_context *context, tflite_tensor *tensor, tflite_ints *dims) {
  double bytes = tensor->type == TFLITE_INT8 || tensor->type == TFLITE_BOOL ? 1 : 4;
  for (int axis = 0; axis < dims->size; axis++) bytes *= dims->data[axis];
  free(tensor->dims);
  tensor->dims = dims;
  if (bytes < 0 || bytes > LARGEST_TENSOR) return TFLITE_ERROR;
  free(tensor->data);
  tensor->data = malloc(tensor->bytes = (size_t)bytes);
  return TFLITE_OK;
}

static void report(tflite_context *context, const char *format, ...) {}

// It has no kernels of its own, so it offers the delegate every node, as one partition.
static tflite_status replace(tflite_context *context, tflite_registration registration,
                             const tflite_ints *claimed, tflite_delegate *delegate) {
  for (int i = 0; i < plan->size; i++) {
    int is_claimed = 0;
    for (int j = 0; j < claimed->size; j++) is_claimed |= claimed->data[j] == i;
    if (!is_claimed && registrations[i].builtin_code != TFLITE_ADD) return TFLITE_ERROR;
  }
  const tflite_partition partition = {delegate, plan, NULL, outputs};
  kernel = registration;
  replacement.user_data = kernel.init(context, (const char *)&partition, 0);
  return TFLITE_OK;
}

static void read_graph(tflite_context *context) {
  for (tflite_tensor *tensor = tensors; tensor < tensors + context->tensor_count; tensor++) {
    tensor->type = read_int();
    tensor->allocation_type = read_int();
    const int scale = read_int();
    memcpy(&tensor->scale, &scale, sizeof scale);
    tensor->zero_point = read_int();
    tensor->dims = read_ints();
    tensor->data = read_bytes(tensor->bytes = (size_t)read_int());
  }
  plan = read_ints();
  for (int i = 0; i < plan->size; i++) {
    registrations[i].builtin_code = read_int();
    registrations[i].custom_name = read_bytes((size_t)read_int());
    nodes[i].inputs = read_ints();
    nodes[i].outputs = read_ints();
    nodes[i].custom_options_size = read_int();
    nodes[i].custom_options = nodes[i].builtin_data =
        read_bytes((size_t)nodes[i].custom_options_size);
  }
  outputs = read_ints();
}

static void free_graph(tflite_context *context) {
  if (replacement.user_data) kernel.free(context, replacement.user_data);
  replacement.user_data = NULL;
  for (size_t i = 0; i < context->tensor_count; i++) free(tensors[i].dims), free(tensors[i].data);
  for (int i = 0; i < plan->size; i++) {
    free((void *)registrations[i].custom_name), free(nodes[i].builtin_data);
    free(nodes[i].inputs), free(nodes[i].outputs);
  }
  free(plan), free(outputs);
}

int main(int argc, char **argv) {
  const size_t options = (size_t)argc / 2;
  const char *const *keys = (const char *const *)argv + 1;
  tflite_delegate *delegate = tflite_plugin_create_delegate(keys, keys + options, options, NULL);
  if (!delegate) return 3;
  tflite_context context = {.get_execution_plan = get_plan,
                            .tensors = tensors,
                            .resize_tensor = resize,
                            .report_error = report,
                            .get_node = get_node,
                            .replace_nodes = replace};
  while ((context.tensor_count = (size_t)read_int())) {
    read_graph(&context);
    int failed = delegate->prepare(&context, delegate) != TFLITE_OK;
    for (int round = 0; round < 2 && !failed; round++) {
      failed = kernel.prepare(&context, &replacement) || kernel.invoke(&context, &replacement);
    }
    write_int(failed);
    for (int i = 0; !failed && i < outputs->size; i++) {
      const tflite_tensor *tensor = &tensors[outputs->data[i]];
      write_int((int)tensor->bytes);
      fwrite(tensor->data, 1, tensor->bytes, stdout);
    }
    free_graph(&context);
  }
  tflite_plugin_destroy_delegate(delegate);
  return 0;
}
