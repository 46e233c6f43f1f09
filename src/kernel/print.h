/* Kernels as text. */
#pragma once

#include "base/text.h"
#include "kernel/kernel.h"

void kernel_print(Text *text, const Kernel *k);
