/* Prints the five likeliest ImageNet classes of an image, by a ResNet-18 that is written with the layers.
 *
 *     curl -LO https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
 *     example-resnet model.safetensors cat.jpg [-l LABELS.txt] [-o resnet18.sprat]
 *
 * LABELS.txt has a line for each class. The artifact takes `x`, and gives `logits`. */
#include "resnet.h"

#include <math.h>
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SIZE = 224, SHOWN = 5 };

/* As the weights were evaluated: the middle 95% of the largest square, resized by a cubic filter, and standardised. */
static bool read_image(const char *path, float x[3][SIZE][SIZE], sprat_error *err) {
    static const float mean[] = {0.485F, 0.456F, 0.406F}, deviation[] = {0.229F, 0.224F, 0.225F};
    static unsigned char small[SIZE][SIZE][3];
    int width, height;
    unsigned char *pixels = stbi_load(path, &width, &height, NULL, 3);
    if (!pixels) {
        snprintf(err->message, sizeof err->message, "cannot read '%s': %s", path, stbi_failure_reason());
        return false;
    }
    int side = (int)ceil(0.95 * fmin(width, height));
    const unsigned char *corner = pixels + 3 * ((size_t)(height - side) / 2 * width + (width - side) / 2);
    bool resized = stbir_resize_uint8_generic(corner, side, side, 3 * width, small[0][0], SIZE, SIZE, 0, 3,
                                              STBIR_ALPHA_CHANNEL_NONE, 0, STBIR_EDGE_CLAMP, STBIR_FILTER_CATMULLROM,
                                              STBIR_COLORSPACE_LINEAR, NULL);
    stbi_image_free(pixels);
    for (int c = 0; c < 3; c++)
        for (int row = 0; row < SIZE; row++)
            for (int column = 0; column < SIZE; column++)
                x[c][row][column] = ((float)small[row][column][c] / 255 - mean[c]) / deviation[c];
    if (!resized) snprintf(err->message, sizeof err->message, "cannot resize '%s'", path);
    return resized;
}

static void print_class(int index, double probability, FILE *labels) {
    char line[256] = "";
    if (labels && fseek(labels, 0, SEEK_SET) == 0)
        for (int i = 0; i <= index; i++)
            if (!fgets(line, sizeof line, labels)) line[0] = 0;
    printf("%5.1f%%  class %3d  %.*s\n", 100 * probability, index, (int)strcspn(line, "\r\n"), line);
}

static void print_best(const float *logits, FILE *labels) {
    bool shown[CLASSES] = {0};
    double total = 0;
    for (int i = 0; i < CLASSES; i++) total += exp((double)logits[i]);
    for (int rank = 0; rank < SHOWN; rank++) {
        int best = -1;
        for (int i = 0; i < CLASSES; i++)
            if (!shown[i] && (best < 0 || logits[i] > logits[best])) best = i;
        shown[best] = true;
        print_class(best, exp((double)logits[best]) / total, labels);
    }
}

static sprat_status compile(const char *weights_path, sprat_model **model, sprat_error *err) {
    sprat_graph *g = sprat_graph_create();
    sprat_value *x = sprat_input(g, "x", SPRAT_FLOAT32, SPRAT_INTS(1, 3, SIZE, SIZE));
    sprat_output(g, "logits", resnet18(sprat_load_safetensors(g, weights_path), x));
    sprat_status status = sprat_graph_compile(g, NULL, model, err);
    sprat_graph_free(g);
    return status;
}

int main(int argc, char **argv) {
    const char *labels_path = NULL, *artifact_path = NULL;
    int flag;
    while ((flag = getopt(argc, argv, "l:o:")) == 'l' || flag == 'o')
        *(flag == 'l' ? &labels_path : &artifact_path) = optarg;
    if (flag != -1 || argc - optind != 2) {
        fprintf(stderr, "usage: %s WEIGHTS.safetensors IMAGE [-l LABELS.txt] [-o OUT.sprat]\n", argv[0]);
        return 2;
    }
    FILE *labels = labels_path ? fopen(labels_path, "r") : NULL;
    if (labels_path && !labels) {
        perror(labels_path);
        return 1;
    }

    static float x[3][SIZE][SIZE];
    sprat_tensor image = {SPRAT_FLOAT32, 4, {1, 3, SIZE, SIZE}, x, SPRAT_HOST}, logits;
    sprat_model *model = NULL;
    sprat_session *session = NULL;
    sprat_error err;
    bool failed = !read_image(argv[optind + 1], x, &err) || compile(argv[optind], &model, &err) ||
                  (artifact_path && sprat_model_save(model, artifact_path, &err)) ||
                  sprat_session_create(model, NULL, &session, &err) ||
                  sprat_session_bind_input(session, 0, &image, &err) || sprat_session_run(session, &err) ||
                  sprat_session_output(session, 0, &logits, &err);
    if (failed)
        fprintf(stderr, "%s\n", err.message);
    else
        print_best(logits.data, labels);
    sprat_session_free(session);
    sprat_model_free(model);
    if (labels) fclose(labels);
    return failed;
}
