/* Checks what every back end counts on in its kernels. */
#pragma once

#include "kernel/kernel.h"

/* `pass` names what made them. */
void kernel_verify(const Kernel *k, const char *pass);

/* Each of them, and that none reads working memory which no earlier one wrote. */
void kernels_verify(const Schedule *schedule, KernelList kernels, const char *pass);
