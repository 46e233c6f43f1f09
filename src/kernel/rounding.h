#pragma once

#include "kernel/kernel.h"

/* Turns into ROUNDED_MUL each product whose fusion into a sum would keep equal values from cancelling. */
void round_cancelling_products(Kernel *k);
