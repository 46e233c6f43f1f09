/* Runs one step for each set of inputs in the files, until the first of those ends. Each file holds raw elements. */
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *name;
    size_t size;
    int is_output;
    void *data;
} Tensor;

static Tensor tensors[] = {TENSORS{0, 0, 0, 0}};
enum { COUNT = sizeof tensors / sizeof *tensors - 1 };

static int fail(const char *path, const char *fault) {
    fprintf(stderr, "%s: %s\n", path, fault);
    return 1;
}

int main(int argc, char **argv) {
    if (argc != COUNT + 1) {
        fprintf(stderr, "usage: %s", argv[0]);
        for (int i = 0; i < COUNT; i++) fprintf(stderr, " %s.bin", tensors[i].name);
        fprintf(stderr, "\n");
        return 2;
    }
    static FILE *files[COUNT + 1];
    for (int i = 0; i < COUNT; i++) {
        if (!(tensors[i].data = malloc(tensors[i].size + 1))) return fail(argv[i + 1], "out of memory");
        if (!(files[i] = fopen(argv[i + 1], tensors[i].is_output ? "wb" : "rb")))
            return fail(argv[i + 1], "cannot be opened");
    }
    static CONTEXT context;
    RESET(&context);
    for (long step = 0;; step++) {
        size_t total = 0;
        for (int i = 0; i < COUNT && !tensors[i].is_output; i++) {
            size_t size = fread(tensors[i].data, 1, tensors[i].size, files[i]);
            if (size < tensors[i].size) return size || !step ? fail(argv[i + 1], "ends inside a tensor") : 0;
            total += size;
        }
        const char *failure = RUN(&context, tensors);
        if (failure) return fail(argv[0], failure);
        for (int i = 0; i < COUNT; i++)
            if (tensors[i].is_output &&
                (fwrite(tensors[i].data, 1, tensors[i].size, files[i]) < tensors[i].size || fflush(files[i])))
                return fail(argv[i + 1], "cannot be written");
        if (!total) return 0;
    }
}
