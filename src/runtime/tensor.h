/* Checking and converting the tensors that callers hand in. */
#pragma once

#include "base/error.h"
#include "base/shape.h"
#include "sprat/runtime.h"

/* That the type and shape are possible, and that there is data if there are elements. */
sprat_status tensor_check(const sprat_tensor *tensor, bool must_be_on_host, sprat_error *err);

Shape tensor_shape(const sprat_tensor *tensor);
sprat_tensor tensor_of(sprat_dtype type, Shape shape, const void *data);

/* Whether a checked host tensor converts to a type, by the rules at sprat_session_set_input. */
sprat_status tensor_check_conversion(const sprat_tensor *tensor, sprat_dtype type, sprat_error *err);
void tensor_convert(const sprat_tensor *tensor, sprat_dtype type, void *result);
