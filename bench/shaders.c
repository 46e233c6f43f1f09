/* Loads an artifact on Vulkan, and prints what the driver says of each kernel. shaders.py builds it for each driver's
 * processor. */
#include <sprat/runtime.h>
#include <stdio.h>

static void print(void *context, const char *line) { fprintf(context, "%s\n", line); }

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    sprat_options *options = sprat_options_create();
    sprat_model *model = NULL;
    sprat_error err;
    sprat_options_set_log(options, print, stdout);
    int failed = sprat_options_set(options, "device", "vulkan", &err) ||
                 sprat_options_set(options, "cache", "", &err) || sprat_options_set(options, "statistics", "1", &err) ||
                 sprat_model_load(argv[1], options, &model, &err);
    if (failed) fprintf(stderr, "%s\n", err.message);
    sprat_model_free(model);
    sprat_options_free(options);
    return failed;
}
