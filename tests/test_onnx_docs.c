/* docs/operators.md is made from the operator tables. `test_onnx_docs --write` makes it again. */
#include "base/file.h"
#include "base/text.h"
#include "onnx/call.h"
#include "support/harness.h"

static const char *const page_path = SOURCE_FOLDER "/docs/operators.md";
static const char *const list_path = SOURCE_FOLDER "/tests/python/fixed_operands.txt";

static const char *read_list(Job *job) {
    MappedFile file;
    sprat_error err;
    if (file_map(list_path, &file, &err)) job_raise(job, &err);
    const char *list = job_format(job, "%.*s", (int)file.size, (const char *)file.data);
    file_unmap(&file);
    return list;
}

static void write_row(Text *page, const Operator *op, const char *list) {
    const char *line = strstr(list, job_format(page->job, "\n%s ", op->name));
    const char *fixed = line ? strchr(line, ' ') : "";
    text_printf(page, "| %s |%.*s |", op->name, (int)strcspn(fixed, "\n"), fixed);
    if (op->oldest_opset) text_printf(page, " From opset %d.", op->oldest_opset);
    text_printf(page, op->note ? " %s |\n" : " |\n", op->note);
}

static Text make_page(Job *job) {
    Text page = {.job = job};
    const char *list = read_list(job);
    text_printf(
        &page,
        "# Operators\n\n"
        "<!-- Generated from the tables in src/onnx/operators by `build/tests/test_onnx_docs --write`. -->\n\n"
        "Each operator has its own opset's meaning, up to opset %d. A model that needs any other operator is\n"
        "refused, in one message that lists them all. Sizes that vary pass through every operator, except as\n"
        "\"Must be fixed\" says; see [ONNX models](onnx.md). The length of a list of sizes or axes is always fixed.\n",
        NEWEST_OPSET);
    for (const OperatorFamily *family = onnx_families; family->title; family++) {
        text_printf(&page, "\n## %s\n\n| Operator | Must be fixed | Notes |\n|---|---|---|\n", family->title);
        for (const Operator *op = family->operators; op->name; op++) write_row(&page, op, list);
    }
    return page;
}

GRAPH_TEST(the_page_is_current) {
    Text page = make_page(g->job);
    MappedFile file;
    assert_int_equal(file_map(page_path, &file, NULL), SPRAT_OK);
    bool current = file.size == page.size && memcmp(file.data, page.data, page.size) == 0;
    file_unmap(&file);
    if (!current) fail_msg("%s is out of date: run this test with --write", page_path);
}

GRAPH_TEST(no_operator_is_listed_twice) {
    Table seen = {0};
    for (const OperatorFamily *family = onnx_families; family->title; family++)
        for (const Operator *op = family->operators; op->name; op++) {
            assert_null(name_get(&seen, op->name));
            *name_slot(g->job, &seen, op->name) = op;
        }
}

static void write_page(Graph *g) {
    Text page = make_page(g->job);
    sprat_error err;
    if (file_write(page_path, page.data, page.size, &err)) job_raise(g->job, &err);
}

int main(int argc, char **argv) {
    if (argc == 2 && same_name(argv[1], "--write")) return with_graph(write_page, NULL) != SPRAT_OK;
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_is_current),
                                       cmocka_unit_test(no_operator_is_listed_twice)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
