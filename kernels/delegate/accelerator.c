// The delegate as an accelerator of LiteRT's CompiledModel. The layouts are those of version 1 of
// its interface for accelerators, whose headers no package ships.
#include <stdint.h>
#include <stdio.h>

#include "../include/lce_delegate.h"
#include "tflite.h"
#include "threadpool.h"

enum { OK, FAILURE = 3, WRONG_VERSION = 8 };
enum { ON_CPU = 1 };

typedef struct {
  uint16_t size, major, minor, reserved;
} abi_header;

typedef struct {
  abi_header header;
  void (*for_buffers_and_options[17])(void);
  int (*wrap_delegate)(tflite_delegate *delegate, void (*destroy)(tflite_delegate *),
                       void **wrapper);
} litert_functions;

struct lce_accelerator {
  abi_header header;
  int (*name)(const void *self, const char **name);
  int (*version)(const void *self, int version[3]);
  int (*hardware)(const void *self, int *kinds);
  int (*waits_to_be_asked)(const void *self, bool *answer);
  int (*create)(const litert_functions *litert, void *environment, const void *self, void *options,
                void **wrapper);
  void *for_metrics_and_buffers[19];
};

static int wanted_threads = 1;

static int name(const void *self, const char **out) {
  (void)self;
  *out = "lce_kernels";
  return OK;
}

static int version(const void *self, int out[3]) {
  (void)self;
  out[0] = 1, out[1] = out[2] = 0;
  return OK;
}

static int hardware(const void *self, int *kinds) {
  (void)self;
  *kinds = ON_CPU;
  return OK;
}

// Nothing else can run our ops, whichever hardware the caller asks for.
static int waits_to_be_asked(const void *self, bool *answer) {
  (void)self;
  *answer = false;
  return OK;
}

static int create(const litert_functions *litert, void *environment, const void *self,
                  void *options, void **wrapper) {
  (void)environment, (void)self, (void)options;
  if (litert->header.major != 1) return WRONG_VERSION;
  char threads[16];
  lce_lock();
  snprintf(threads, sizeof threads, "%d", wanted_threads);
  lce_unlock();
  tflite_delegate *delegate = tflite_plugin_create_delegate((const char *[]){"threads"},
                                                            (const char *[]){threads}, 1, NULL);
  if (!delegate) return FAILURE;
  const int status = litert->wrap_delegate(delegate, tflite_plugin_destroy_delegate, wrapper);
  if (status != OK) tflite_plugin_destroy_delegate(delegate);
  return status;
}

// LiteRT looks for this name in a library that it loads itself.
LCE_EXPORT const struct lce_accelerator LiteRtAcceleratorImpl = {
    {sizeof(struct lce_accelerator), 1, 0, 0},
    name,
    version,
    hardware,
    waits_to_be_asked,
    create,
    {NULL}};

const struct lce_accelerator *lce_accelerator(int threads) {
  lce_lock();
  wanted_threads = threads;
  lce_unlock();
  return &LiteRtAcceleratorImpl;
}
