// The node that replaces a run of claimed nodes. It owns their steps and their private tensors.
#ifndef LCE_PARTITION_H
#define LCE_PARTITION_H

#include "tflite.h"

extern const tflite_registration lce_partition_kernel;

#endif
