/* Finding each kernel's text in the source that the compiler dumped. */
#pragma once

#include "profile/report.h"

/* Fills in report->sources. */
void find_sources(Job *job, const char *dump_folder, Report *report);
