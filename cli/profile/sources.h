/* Finding each kernel's text in the source that the compiler dumped. */
#pragma once

#include "profile/report.h"

/* A new folder, which the pool removes with its contents, or NULL. */
const char *make_temporary_folder(Pool *pool);

/* Fills in report->sources. */
void find_sources(Pool *pool, const char *dump_folder, Report *report);
