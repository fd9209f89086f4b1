// A LiteRT delegate for low-bit layers: the ops of Larq Compute Engine, layers on integers, and
// weights that are stored as palettes.
#ifndef LCE_DELEGATE_H
#define LCE_DELEGATE_H

#include <stddef.h>

#if defined(_WIN32) && defined(lce_delegate_EXPORTS)
#define LCE_EXPORT __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define LCE_EXPORT __attribute__((visibility("default")))
#else
#define LCE_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

struct TfLiteDelegate;

// LiteRT's interface for external delegates. These are the options:
//
//   threads  From 1, the default, to 1024.
//   isa      One of the names from lce_delegate_isa. The default is the first.
//   in_place 1 reads every Dense layer's palette in place that can be, for the least memory.
//            With 0, the default, that is done only where it is also faster.
//   profile  A file that gets a line for each op that runs. It holds the start and the end in
//            nanoseconds, the op, and the name of its filter or output, separated by tabs.
//
// If an option is wrong, this passes a message to `report_error` and returns NULL. Several
// interpreters may share a delegate, which must outlive them.
LCE_EXPORT struct TfLiteDelegate *tflite_plugin_create_delegate(const char *const *keys,
                                                                const char *const *values,
                                                                size_t count,
                                                                void (*report_error)(const char *));
LCE_EXPORT void tflite_plugin_destroy_delegate(struct TfLiteDelegate *delegate);

// For LiteRT's CompiledModel. Give it to LiteRtCreateEnvironment, as the pointer of the option
// kLiteRtEnvOptionTagSystemGpuAcceleratorHandle. That is the one place ahead of XNNPACK.
// Each model that is compiled from now on gets that many threads.
LCE_EXPORT const struct lce_accelerator *lce_accelerator(int threads);

// The clock of the option profile.
LCE_EXPORT long long lce_nanoseconds(void);

// The instruction sets that this processor has, with the fastest at index 0, and then NULL.
LCE_EXPORT const char *lce_delegate_isa(size_t index);

#ifdef __cplusplus
}
#endif

#endif
