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

// The second is the subgraph that decodes palettes.
static struct graph {
  tflite_context context;
  tflite_tensor tensors[MOST];
  tflite_node nodes[MOST];
  tflite_registration registrations[MOST];
  tflite_handle_options handles[MOST];
  tflite_ints *plan, *outputs;
} graphs[2];

// The one for palettes, and then the one that computes.
static struct {
  tflite_registration registration;
  tflite_node node;
} kernels[2];

static char *hint;
static size_t hint_bytes;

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
  *result = ((struct graph *)context)->plan;
  return TFLITE_OK;
}

static tflite_status get_node(tflite_context *context, int index, tflite_node **node,
                              tflite_registration **registration) {
  *node = &((struct graph *)context)->nodes[index];
  *registration = &((struct graph *)context)->registrations[index];
  return TFLITE_OK;
}

static tflite_status get_metadata(const tflite_context *context, const char *name,
                                  const char **data, size_t *bytes) {
  *data = hint, *bytes = hint_bytes;
  return TFLITE_OK;
}

static tflite_status acquire(tflite_context *context, int index, tflite_context **acquired) {
  *acquired = &graphs[index == 1].context;
  return index == 0 || index == 1 ? TFLITE_OK : TFLITE_ERROR;
}

static tflite_status release(tflite_context *context, int index) { return TFLITE_OK; }

static tflite_status resize(tflite_context *context, tflite_tensor *tensor, tflite_ints *dims) {
  double bytes =
      tensor->type == TFLITE_INT8 || tensor->type == TFLITE_UINT8 || tensor->type == TFLITE_BOOL
          ? 1
          : 4;
  if (tensor->allocation_type == TFLITE_READ_ONLY) abort();
  for (int axis = 0; axis < dims->size; axis++) bytes *= dims->data[axis];
  free(tensor->dims);
  tensor->dims = dims;
  if (bytes < 0 || bytes > LARGEST_TENSOR) return TFLITE_ERROR;
  free(tensor->data);
  tensor->data = malloc(tensor->bytes = (size_t)bytes);
  return TFLITE_OK;
}

static void report(tflite_context *context, const char *format, ...) {}

// It has no kernels of its own, so it offers the delegate every node that is left, as one
// partition.
static tflite_status replace(tflite_context *context, tflite_registration registration,
                             const tflite_ints *claimed, tflite_delegate *delegate) {
  struct graph *graph = graphs;
  const int computes = !strcmp(registration.custom_name, "lce_kernels");
  int left = 0;
  for (int i = 0; i < graph->plan->size; i++) {
    const int node = graph->plan->data[i];
    int is_claimed = 0;
    for (int j = 0; j < claimed->size; j++) is_claimed |= claimed->data[j] == node;
    const int code = graph->registrations[node].builtin_code;
    const int is_optional = code == TFLITE_ADD || code == TFLITE_MUL || code == TFLITE_PRELU ||
                            code == TFLITE_MAX_POOL_2D || code == TFLITE_DEPTHWISE_CONV_2D;
    if (computes && !is_claimed && !is_optional) return TFLITE_ERROR;
    if (computes || !is_claimed) graph->plan->data[left++] = node;
    for (int j = 0; !computes && is_claimed && j < graph->nodes[node].outputs->size; j++)
      graph->tensors[graph->nodes[node].outputs->data[j]].delegate = delegate;
  }
  graph->plan->size = left;
  if (computes && !left) return TFLITE_OK;
  const tflite_partition partition = {delegate, computes ? graph->plan : (tflite_ints *)claimed,
                                      NULL, graph->outputs};
  kernels[computes].registration = registration;
  kernels[computes].node.user_data = registration.init(context, (const char *)&partition, 0);
  return TFLITE_OK;
}

// Returns the number of its nodes.
static int read_graph(struct graph *graph, size_t count) {
  graph->context = (tflite_context){.tensor_count = count,
                                    .get_execution_plan = get_plan,
                                    .tensors = graph->tensors,
                                    .resize_tensor = resize,
                                    .report_error = report,
                                    .get_node = get_node,
                                    .replace_nodes = replace,
                                    .get_metadata = get_metadata,
                                    .acquire_subgraph = acquire,
                                    .release_subgraph = release};
  for (tflite_tensor *tensor = graph->tensors; tensor < graph->tensors + count; tensor++) {
    *tensor = (tflite_tensor){.type = read_int()};
    tensor->allocation_type = read_int();
    tflite_affine *affine = tensor->quantization.parameters = calloc(1, sizeof *affine);
    tensor->quantization.type = TFLITE_AFFINE;
    tensor->scale = (affine->scales = (tflite_floats *)read_ints())->data[0];
    tensor->zero_point = (affine->zero_points = read_ints())->data[0];
    tensor->dims = read_ints();
    tensor->bytes = (size_t)read_int();
    tensor->data = tensor->bytes ? read_bytes(tensor->bytes) : NULL;
  }
  graph->plan = read_ints();
  for (int i = 0; i < graph->plan->size; i++) {
    tflite_node *node = &graph->nodes[i];
    graph->registrations[i].builtin_code = read_int();
    graph->registrations[i].custom_name = read_bytes((size_t)read_int());
    node->inputs = read_ints();
    node->outputs = read_ints();
    node->custom_options_size = read_int();
    node->custom_options = node->builtin_data = read_bytes((size_t)node->custom_options_size);
    graph->handles[i].shared_name = node->custom_options;
    if (graph->registrations[i].builtin_code == TFLITE_VAR_HANDLE)
      node->builtin_data = &graph->handles[i];
  }
  graph->outputs = read_ints();
  return graph->plan->size;
}

static void free_graph(struct graph *graph, int nodes) {
  for (tflite_tensor *tensor = graph->tensors;
       tensor < graph->tensors + graph->context.tensor_count; tensor++) {
    tflite_affine *affine = tensor->quantization.parameters;
    free(affine->scales), free(affine->zero_points), free(affine);
    free(tensor->dims), free(tensor->data);
  }
  for (int i = 0; i < nodes; i++) {
    free((void *)graph->registrations[i].custom_name), free((void *)graph->nodes[i].custom_options);
    free(graph->nodes[i].inputs), free(graph->nodes[i].outputs);
  }
  free(graph->plan), free(graph->outputs);
}

int main(int argc, char **argv) {
  const size_t options = (size_t)argc / 2;
  const char *const *keys = (const char *const *)argv + 1;
  tflite_delegate *delegate = tflite_plugin_create_delegate(keys, keys + options, options, NULL);
  if (!delegate) return 3;
  tflite_context *context = &graphs->context;
  for (size_t count; (count = (size_t)read_int());) {
    const int nodes = read_graph(graphs, count);
    const int decoders = read_graph(graphs + 1, (size_t)read_int());
    hint = read_bytes(hint_bytes = (size_t)read_int());
    int failed = delegate->prepare(context, delegate) != TFLITE_OK;
    for (int round = 0; round < 2 && !failed && graphs->plan->size; round++) {
      failed = kernels[1].registration.prepare(context, &kernels[1].node) ||
               kernels[1].registration.invoke(context, &kernels[1].node);
    }
    write_int(failed);
    for (int i = 0; !failed && i < graphs->outputs->size; i++) {
      const tflite_tensor *tensor = &graphs->tensors[graphs->outputs->data[i]];
      write_int((int)tensor->bytes);
      if (tensor->bytes) fwrite(tensor->data, 1, tensor->bytes, stdout);
    }
    for (int i = 2; i--; kernels[i].node.user_data = NULL) {
      if (kernels[i].node.user_data)
        kernels[i].registration.free(context, kernels[i].node.user_data);
    }
    free_graph(graphs, nodes), free_graph(graphs + 1, decoders), free(hint);
  }
  tflite_plugin_destroy_delegate(delegate);
  return 0;
}
