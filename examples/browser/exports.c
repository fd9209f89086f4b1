// What network.js calls, for a network with one float input and one float output.
#include "network.h"

#define EXPORTED(name) __attribute__((export_name(name)))

static float given[NETWORK_INPUT_0_SIZE], made[NETWORK_OUTPUT_0_SIZE];

EXPORTED("input") float *input(void) { return given; }
EXPORTED("inputSize") int input_size(void) { return NETWORK_INPUT_0_SIZE; }
EXPORTED("output") float *output(void) { return made; }
EXPORTED("outputSize") int output_size(void) { return NETWORK_OUTPUT_0_SIZE; }
EXPORTED("run") void run(void) { network_run(given, made); }
