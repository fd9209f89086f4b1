// What the example calls of libLiteRt, since LiteRT's wheel has that library but no headers.
// With LiteRT's SDK, include those of its folder litert/c instead.
#ifndef LCE_EXAMPLE_LITERT_H
#define LCE_EXAMPLE_LITERT_H

#include <stddef.h>
#include <stdint.h>

typedef struct opaque *LiteRtEnvironment, *LiteRtModel, *LiteRtOptions, *LiteRtCompiledModel,
    *LiteRtSignature, *LiteRtTensor, *LiteRtTensorBuffer, *LiteRtTensorBufferRequirements;

enum {
  kLiteRtStatusOk = 0,
  kLiteRtHwAcceleratorCpu = 1,
  kLiteRtTensorBufferLockModeReadWrite = 2,
  kLiteRtAnyTypeVoidPtr = 9,
  kLiteRtEnvOptionTagSystemGpuAcceleratorHandle = 30
};

typedef struct {
  int tag;
  struct {
    int type;
    union {
      int64_t int_value;
      const void *ptr_value;
    };
  } value;
} LiteRtEnvOption;

typedef struct {
  int element_type, layout[17];
} LiteRtRankedTensorType;

int LiteRtCreateEnvironment(int count, const LiteRtEnvOption *, LiteRtEnvironment *);
int LiteRtCreateModelFromFile(LiteRtEnvironment, const char *path, LiteRtModel *);
int LiteRtCreateOptions(LiteRtOptions *);
int LiteRtSetOptionsHardwareAccelerators(LiteRtOptions, int kinds);
int LiteRtCreateCompiledModel(LiteRtEnvironment, LiteRtModel, LiteRtOptions, LiteRtCompiledModel *);
int LiteRtGetModelSignature(LiteRtModel, size_t index, LiteRtSignature *);
int LiteRtGetSignatureInputTensorByIndex(LiteRtSignature, size_t index, LiteRtTensor *);
int LiteRtGetSignatureOutputTensorByIndex(LiteRtSignature, size_t index, LiteRtTensor *);
int LiteRtGetRankedTensorType(LiteRtTensor, LiteRtRankedTensorType *);
int LiteRtGetCompiledModelInputBufferRequirements(LiteRtCompiledModel, size_t signature,
                                                  size_t index, LiteRtTensorBufferRequirements *);
int LiteRtGetCompiledModelOutputBufferRequirements(LiteRtCompiledModel, size_t signature,
                                                   size_t index, LiteRtTensorBufferRequirements *);
int LiteRtCreateManagedTensorBufferFromRequirements(LiteRtEnvironment,
                                                    const LiteRtRankedTensorType *,
                                                    LiteRtTensorBufferRequirements,
                                                    LiteRtTensorBuffer *);
int LiteRtGetTensorBufferPackedSize(LiteRtTensorBuffer, size_t *bytes);
int LiteRtLockTensorBuffer(LiteRtTensorBuffer, void **data, int mode);
int LiteRtUnlockTensorBuffer(LiteRtTensorBuffer);
int LiteRtRunCompiledModel(LiteRtCompiledModel, size_t signature, size_t inputs,
                           LiteRtTensorBuffer *, size_t outputs, LiteRtTensorBuffer *);
void LiteRtDestroyTensorBuffer(LiteRtTensorBuffer);
void LiteRtDestroyCompiledModel(LiteRtCompiledModel);
void LiteRtDestroyOptions(LiteRtOptions);
void LiteRtDestroyModel(LiteRtModel);
void LiteRtDestroyEnvironment(LiteRtEnvironment);

#endif
