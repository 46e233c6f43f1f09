/* Fuzzes the safetensors reader, and reads both ends of each tensor that it accepts. */
#include "tensor/safetensors.h"

static sprat_dict *read_bytes(sprat_graph *graph, const uint8_t *data, size_t size) {
    ENTER_AS("read", graph_in(graph));
    sprat_dict *dict = dict_create(g, "input");
    safetensors_read(dict, data, size);
    return dict;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sprat_graph *graph = sprat_graph_create();
    sprat_dict *dict = read_bytes(graph, data, size);
    UNUSED volatile int total = 0;
    for (int i = 0; sprat_dict_name(dict, i); i++) {
        sprat_value *x = sprat_get(dict, sprat_dict_name(dict, i));
        const uint8_t *elements = sprat_elements_of(x);
        if (elements && x->node->count) total = elements[0] + elements[x->node->count * dtype_size(x->node->dtype) - 1];
    }
    sprat_graph_free(graph);
    return 0;
}
