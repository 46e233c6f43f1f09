/* Copying work from one graph into another. */
#pragma once

#include "graph/function.h"

/* Points the outputs at copies of their nodes in `g`, in which inputs[i] stands for input i. The copies share the
 * constants' data and the origins. With `narrows`, float32 contractions become float16. */
void transplant(Graph *g, FunctionPort *outputs, int count, const Node *const *inputs, bool narrows);
