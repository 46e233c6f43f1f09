#pragma once

#include <sprat/tensor.h>

enum { CLASSES = 1000 };

/* From normalised images [batch, 3, height, width] to logits [batch, CLASSES]. The weights have the names that timm
 * and torchvision give them. */
sprat_value *resnet18(sprat_dict *weights, sprat_value *x);
