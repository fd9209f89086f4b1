// example MODEL INPUT OUTPUT: one call of LiteRT's CompiledModel with our kernels.
// The model has one input and one output, and the two files hold their raw bytes.
#include <stdio.h>
#include <stdlib.h>

#include "lce_delegate.h"
#include "litert.h"

#define MUST(call)                                                                        \
  if ((call) != kLiteRtStatusOk) {                                                        \
    fprintf(stderr, "This failed: %s\nThis program needs LiteRT 2.3 or later.\n", #call); \
    exit(1);                                                                              \
  }

static LiteRtTensorBuffer buffer_for(LiteRtEnvironment environment, LiteRtTensor tensor,
                                     LiteRtTensorBufferRequirements needs) {
  LiteRtRankedTensorType type;
  LiteRtTensorBuffer buffer;
  MUST(LiteRtGetRankedTensorType(tensor, &type));
  MUST(LiteRtCreateManagedTensorBufferFromRequirements(environment, &type, needs, &buffer));
  return buffer;
}

static void transfer(LiteRtTensorBuffer buffer, const char *path, const char *mode) {
  void *data;
  size_t bytes;
  MUST(LiteRtGetTensorBufferPackedSize(buffer, &bytes));
  MUST(LiteRtLockTensorBuffer(buffer, &data, kLiteRtTensorBufferLockModeReadWrite));
  FILE *file = fopen(path, mode);
  if (!file || !(*mode == 'r' ? fread(data, bytes, 1, file) : fwrite(data, bytes, 1, file))) {
    fprintf(stderr, "Cannot transfer %zu bytes with %s.\n", bytes, path);
    exit(1);
  }
  fclose(file);
  MUST(LiteRtUnlockTensorBuffer(buffer));
}

int main(int argc, char **argv) {
  if (argc != 4) return fputs("usage: example MODEL INPUT OUTPUT\n", stderr), 2;
  const LiteRtEnvOption kernels = {kLiteRtEnvOptionTagSystemGpuAcceleratorHandle,
                                   {kLiteRtAnyTypeVoidPtr, .ptr_value = lce_accelerator(2)}};
  LiteRtEnvironment environment;
  MUST(LiteRtCreateEnvironment(1, &kernels, &environment));

  LiteRtModel model;
  LiteRtOptions options;
  LiteRtCompiledModel compiled;
  MUST(LiteRtCreateModelFromFile(environment, argv[1], &model));
  MUST(LiteRtCreateOptions(&options));
  MUST(LiteRtSetOptionsHardwareAccelerators(options, kLiteRtHwAcceleratorCpu));
  MUST(LiteRtCreateCompiledModel(environment, model, options, &compiled));

  LiteRtSignature signature;
  LiteRtTensor tensor;
  LiteRtTensorBufferRequirements needs;
  MUST(LiteRtGetModelSignature(model, 0, &signature));
  MUST(LiteRtGetSignatureInputTensorByIndex(signature, 0, &tensor));
  MUST(LiteRtGetCompiledModelInputBufferRequirements(compiled, 0, 0, &needs));
  LiteRtTensorBuffer input = buffer_for(environment, tensor, needs);
  MUST(LiteRtGetSignatureOutputTensorByIndex(signature, 0, &tensor));
  MUST(LiteRtGetCompiledModelOutputBufferRequirements(compiled, 0, 0, &needs));
  LiteRtTensorBuffer output = buffer_for(environment, tensor, needs);

  transfer(input, argv[2], "rb");
  MUST(LiteRtRunCompiledModel(compiled, 0, 1, &input, 1, &output));
  transfer(output, argv[3], "wb");

  LiteRtDestroyTensorBuffer(output);
  LiteRtDestroyTensorBuffer(input);
  LiteRtDestroyCompiledModel(compiled);
  LiteRtDestroyOptions(options);
  LiteRtDestroyModel(model);
  LiteRtDestroyEnvironment(environment);
  return 0;
}
