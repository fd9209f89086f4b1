// Firmware for QEMU's Cortex-M4 board. It runs the network on each sample in inputs.bin, which it
// reads from the host through semihosting, and writes the scores to outputs.bin.
#include <stdio.h>

#include "network.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define FLOAT_ACCESS REGISTER(0xE000ED88)
#define TIMER_CONTROL REGISTER(0xE000E010)
#define TIMER_START REGISTER(0xE000E014)
#define TIMER REGISTER(0xE000E018)
#define TIMER_MASK 0xFFFFFFu
#define INSTRUCTIONS_A_TICK 40  // with -icount shift=0, on this board's 25 MHz clock
#define STACK_TOP 0x20400000

void _start(void);

static void reset(void) {
  FLOAT_ACCESS |= 0xFu << 20;
  _start();
}

__attribute__((section(".vectors"))) void (*const vectors[])(void) = {(void (*)(void))STACK_TOP,
                                                                      reset};

int main(void) {
  static float image[NETWORK_INPUT_0_SIZE], scores[NETWORK_OUTPUT_0_SIZE];
  FILE *inputs = fopen("inputs.bin", "rb"), *outputs = fopen("outputs.bin", "wb");
  if (!inputs || !outputs) return 1;
  TIMER_START = TIMER_MASK;
  TIMER_CONTROL = 5;  // on, at the processor's clock
  unsigned long ticks = 0;
  while (fread(image, sizeof image, 1, inputs)) {
    const uint32_t before = TIMER;
    network_run(image, scores);
    ticks = (before - TIMER) & TIMER_MASK;
    fwrite(scores, sizeof scores, 1, outputs);
  }
  printf("One call took %lu instructions.\n", ticks * INSTRUCTIONS_A_TICK);
  return fclose(outputs);
}
