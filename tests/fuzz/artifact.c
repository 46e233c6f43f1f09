/* Fuzzes the artifact reader. No device is opened, so no code in the file runs. */
#include "artifact/format.h"
#include "sprat/compiler.h"
#include <stdlib.h>
#include <string.h>

/* The directory is one record, then a count of blobs, then the size and the checksum of each. */
static void reseal_blobs(char *file, size_t size, size_t directory_end) {
    uint32_t record_size;
    uint64_t entry[2];
    if (directory_end < sizeof(Header) + sizeof record_size) return;
    memcpy(&record_size, file + sizeof(Header), sizeof record_size);
    size_t blob = padded(directory_end);
    for (size_t at = sizeof(Header) + 2 * sizeof(uint32_t) + record_size; at + sizeof entry <= directory_end;
         at += sizeof entry) {
        memcpy(entry, file + at, sizeof entry);
        if (entry[0] > size || padded(entry[0]) > size - blob) return;
        entry[1] = XXH3_128bits(file + blob, padded(entry[0])).low64;
        memcpy(file + at, entry, sizeof entry);
        blob += padded(entry[0]);
    }
}

/* Mends the checksums, or hardly any input would get past them. */
static void reseal(char *file, size_t size) {
    Header header;
    if (size < sizeof header) return;
    memcpy(&header, file, sizeof header);
    if (header.directory_size > size || padded(sizeof header + header.directory_size) > size) return;
    reseal_blobs(file, size, sizeof header + header.directory_size);
    header.file_size = size;
    memcpy(file, &header, sizeof header);
    header.checksum = directory_checksum(file, &header);
    memcpy(file, &header, sizeof header);
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

/* Most of a file is code and weights, which the reader does not look into. So most changes go to the directory. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    Header header;
    if (size < sizeof header || seed % 8 == 0) return LLVMFuzzerMutate(data, size, room);
    memcpy(&header, data, sizeof header);
    if (!header.directory_size || header.directory_size > size - sizeof header)
        return LLVMFuzzerMutate(data, size, room);
    LLVMFuzzerMutate(data + sizeof header, header.directory_size, header.directory_size);
    return size;
}

static size_t measure_port(const sprat_port *port, const sprat_tensor *tensor) {
    size_t bytes = sprat_tensor_bytes(tensor), names = strlen(port->name);
    for (int axis = 0; axis < port->rank; axis++) names += port->dim_names[axis] ? strlen(port->dim_names[axis]) : 0;
    return names + (tensor->data && bytes ? ((const unsigned char *)tensor->data)[bytes - 1] : 0);
}

/* Reads what a caller would, for the sanitizers to check. */
static size_t measure(const sprat_model *model) {
    size_t total = 0;
    const char *key;
    for (int i = 0; (key = sprat_model_metadata_key(model, i)); i++) total += strlen(sprat_model_metadata(model, key));
    const sprat_plan *plan;
    for (int p = 0; (plan = sprat_model_plan(model, p)); p++) {
        total += strlen(plan->target);
        for (int i = 0; i < sprat_model_input_count(model); i++)
            total += measure_port(sprat_model_input(model, i), &plan->inputs[i]) +
                     measure_port(sprat_model_input(model, i), &plan->least_inputs[i]);
        for (int i = 0; i < sprat_model_output_count(model); i++)
            total += measure_port(sprat_model_output(model, i), &plan->outputs[i]);
    }
    return total;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *file = malloc(size ? size : 1);
    sprat_options *options = sprat_options_create();
    sprat_model *model = NULL;
    if (file && sprat_options_set(options, "device", "none", NULL) == SPRAT_OK) {
        reseal(memcpy(file, data, size), size);
        sprat_model_load_memory(file, size, options, &model, NULL);
    }
    UNUSED volatile size_t total = measure(model);
    sprat_model_free(model);
    sprat_options_free(options);
    free(file);
    return 0;
}
