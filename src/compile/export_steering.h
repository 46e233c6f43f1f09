/* A plan's formulas, checks and blocks as C statements. They use the arrays context->formulas and context->report. */
#pragma once

#include "artifact/artifact.h"
#include "base/text.h"

typedef void LaunchPrinter(const void *context, Text *text, const Launch *launch, int depth);

/* The body of a step. If the plan has checks, it returns a message when one fails. */
void print_steered_step(Text *text, const Executable *executable, LaunchPrinter *print_launch, const void *context);
