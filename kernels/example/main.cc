#include <cstdio>
#include <memory>

#include "lce_delegate.h"

int main(int argc, char **argv) {
  const char *keys[] = {"threads"};
  const char *values[] = {argc > 1 ? argv[1] : "1"};
  auto complain = [](const char *message) { std::fprintf(stderr, "%s\n", message); };
  std::unique_ptr<TfLiteDelegate, void (*)(TfLiteDelegate *)> delegate(
      tflite_plugin_create_delegate(keys, values, 1, complain), tflite_plugin_destroy_delegate);
  if (!delegate) return 1;
  std::printf("Binary layers will run on %s.\n", lce_delegate_isa(0));
  // Build your interpreter here, and pass it delegate.get() before it allocates its tensors.
  return 0;
}
