// The start of any firmware on QEMU's Cortex-M boards. The C library then reaches the host's files.
#include <stdint.h>

#define FLOAT_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define STACK_TOP 0x20080000

void _start(void);

static void reset(void) {
  FLOAT_ACCESS |= 0xFu << 20;
  _start();
}

__attribute__((section(".vectors"))) void (*const vectors[])(void) = {(void (*)(void))STACK_TOP,
                                                                      reset};
