// Runs a network of one input and one output on each sample in the host's inputs.bin, and writes
// the results to outputs.bin. The build defines the types INPUT and OUTPUT, and may define BY_ROWS.
#include <stdio.h>
#include <string.h>

#include "network.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CONTROL REGISTER(0xE000E010)
#define TIMER_START REGISTER(0xE000E014)
#define TIMER REGISTER(0xE000E018)
#define TIMER_MASK 0xFFFFFFu
#define PAINT 0x5A17C0DEu
#define PAINTED 1024  // words of stack

#if defined(NETWORK_ROWS) && defined(BY_ROWS)
// Stands for a camera. The network asks for each row when it needs it.
static void copy_row(void *image, int y, INPUT *to) {
  memcpy(to, (const INPUT *)image + y * NETWORK_ROW_SIZE, NETWORK_ROW_SIZE * sizeof *to);
}
#endif

int main(void) {
  static INPUT sample[NETWORK_INPUT_0_SIZE];
  static OUTPUT scores[NETWORK_OUTPUT_0_SIZE];
  FILE *inputs = fopen("inputs.bin", "rb"), *outputs = fopen("outputs.bin", "wb");
  if (!inputs || !outputs || network_self_test()) return 1;
  TIMER_START = TIMER_MASK;
  TIMER_CONTROL = 5;  // on, at the processor's clock
  unsigned long ticks = 0, words = 0;
  volatile uint32_t *stack;
  __asm__("mov %0, sp" : "=r"(stack));
  while (fread(sample, sizeof sample, 1, inputs)) {
    for (words = 1; words <= PAINTED; words++) *(stack - words) = PAINT;
    const uint32_t before = TIMER;
#if defined(NETWORK_ROWS) && defined(BY_ROWS)
    network_run_rows(copy_row, sample, scores);
#else
    network_run(sample, scores);
#endif
    ticks = (before - TIMER) & TIMER_MASK;
    for (words = PAINTED; *(stack - words) == PAINT;) words--;
    fwrite(scores, sizeof scores, 1, outputs);
  }
  printf("One call took %lu ticks and %lu bytes of stack.\n", ticks, 4 * words);
  return fclose(outputs);
}
