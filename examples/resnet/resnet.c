#include "resnet.h"

static sprat_value *conv_norm(sprat_dict *weights, const char *conv, const char *norm, sprat_value *x, int channels,
                              int size, int stride) {
    x = sprat_nn_conv2d(weights, conv, x, channels, sprat_square(size, stride, size / 2), 1, false);
    return sprat_nn_batch_norm(weights, norm, x, 1e-5);
}

static sprat_value *block(sprat_dict *weights, sprat_value *x, int channels, int stride) {
    sprat_value *y = sprat_relu(conv_norm(weights, "conv1", "bn1", x, channels, 3, stride));
    y = conv_norm(weights, "conv2", "bn2", y, channels, 3, 1);
    if (stride > 1) x = conv_norm(weights, "downsample.0", "downsample.1", x, channels, 1, stride);
    return sprat_relu(sprat_add(y, x));
}

sprat_value *resnet18(sprat_dict *weights, sprat_value *x) {
    x = sprat_relu(conv_norm(weights, "conv1", "bn1", x, 64, 7, 2));
    x = sprat_max_pool(x, sprat_square(3, 2, 1));
    for (int layer = 1; layer <= 4; layer++)
        for (int i = 0; i < 2; i++)
            x = block(sprat_scope(weights, "layer%d.%d", layer, i), x, 32 << layer, layer > 1 && i == 0 ? 2 : 1);
    return sprat_nn_linear(weights, "fc", sprat_mean(x, SPRAT_INTS(2, 3), false), CLASSES, true);
}
