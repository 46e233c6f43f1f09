/* Compiling a model again as its sessions meet inputs that no plan takes, or outgrow a plan's room. */
#pragma once

#include "compile/source.h"

/* For a size that data decides and nothing bounds, unless the options say otherwise. */
enum { DEFAULT_ROOM = 1024 };

/* The source must last as long as the model. One that has plans already keeps their shapes, and gains only room. */
void model_keep_source(sprat_model *model, const Source *source);
