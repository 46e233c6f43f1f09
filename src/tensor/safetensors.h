/* Reading safetensors files. */
#pragma once

#include "tensor/dict.h"

/* Adds the file's tensors and metadata. The bytes must outlive the graph. */
void safetensors_read(sprat_dict *dict, const void *bytes, size_t size);
