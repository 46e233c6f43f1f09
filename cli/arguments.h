/* The commands and their flags. Parsing and --help both follow these tables. */
#pragma once

#include "support/files.h"
#include <stdio.h>

/* clang-format off */
/* id, name, the most operands, usage, what it does */
#define COMMANDS(X) \
    X(COMPILE, compile, 1,       "MODEL.onnx -o MODEL.sprat", "Compile a model to an artifact, and verify it") \
    X(EXPORT,  export,  1,       "MODEL.onnx -o DIR", "Write C source that runs a model without sprat") \
    X(RUN,     run,     1,       "MODEL",       "Run a model on tensors from files") \
    X(BENCH,   bench,   1,       "MODEL",       "Time whole steps, from host memory to host memory") \
    X(PROFILE, profile, 1,       "MODEL",       "Time each kernel") \
    X(CHECK,   check,   INT_MAX, "CASE_DIR...", "Run cases in ONNX's test layout, and compare their outputs") \
    X(INFO,    info,    1,       "MODEL",       "Show a model's inputs, outputs, metadata and targets") \
    X(FETCH,   fetch,   1,       "URL",         "Download a file into the cache, and print its path") \
    X(DEVICES, devices, 0,       "",            "List the devices here")

#define TAKES_INPUTS (COMPILE | RUN | BENCH | PROFILE)
#define RUNS (RUN | BENCH | PROFILE | CHECK)
#define COMPILES (COMPILE | EXPORT | RUNS)

/* id, spelling, its value's name, the library's key that it sets, the commands that take it, help */
#define FLAGS(X) \
    X(ARTIFACT,   "-o",           "FILE",      NULL,      COMPILE,        "the artifact to write") \
    X(FOLDER,     "-o",           "DIR",       NULL,      EXPORT,         "the folder to write to") \
    X(NAME,       "--name",       "NAME",      NULL,      EXPORT,         "what files and identifiers start with (default model)") \
    X(DEVICE,     "--device",     "D",         "device",  COMPILES | INFO | DEVICES, \
      "auto (the default), cpu, cuda, hip, metal, vulkan, opencl, ref, cuda:1, a target such as cuda:sm_90, or stages: cuda+cpu; may be repeated") \
    X(THREADS,    "--threads",    "N",         "threads", COMPILES | DEVICES, "CPU threads (default: the usable cores)") \
    X(INPUT,      "--input",      "NAME=FILE", NULL,      TAKES_INPUTS, \
      "an input from a .npy, .npz, .safetensors or .pb file; NAME= may be left out if the file tells it; may be repeated") \
    X(INPUT_DIR,  "--input-dir",  "DIR",       NULL,      TAKES_INPUTS,   "inputs from DIR/NAME.npy, or DIR/input_N.pb or .npy") \
    X(OUTPUT_DIR, "--output-dir", "DIR",       NULL,      RUN,            "write DIR/output_N.npy, and print no summary") \
    X(FORMAT,     "--format",     "npy|pb",    NULL,      RUN,            "the kind of file to write (default npy)") \
    X(STEPS,      "--steps",      "N",         NULL,      TAKES_INPUTS,   "how many steps to run") \
    X(SECONDS,    "--seconds",    "S",         NULL,      BENCH,          "how long to time for (default 1; 3 if paced)") \
    X(RATE,       "--rate",       "HZ",        NULL,      BENCH,          "start steps at this rate, sleeping between") \
    X(ARMED,      "--armed",      NULL,        NULL,      BENCH,          "on CUDA, launch each step ahead of its time") \
    X(JSON,       "--json",       NULL,        NULL,      BENCH | PROFILE | CHECK | INFO | FETCH | DEVICES, "print JSON") \
    X(FORGET,     "--forget",     NULL,        NULL,      FETCH,          "remove the download from the cache instead") \
    X(TRACE_FILE, "--trace",      "FILE",      NULL,      PROFILE,        "write a Perfetto trace") \
    X(HTML,       "--html",       "FILE",      NULL,      PROFILE,        "write a self-contained page") \
    X(MODEL,      "--model",      "FILE",      NULL,      CHECK,          "run this model or artifact, not the case's") \
    X(TRACE,      "--trace",      NULL,        NULL,      CHECK, \
      "name the first node at which the device departs from the evaluator, or gives NaN") \
    X(COMPARE,    "--compare",    "norm|element", NULL,   CHECK, \
      "judge floats by their 2-norm or one by one (default: by element if the model has few weights)") \
    X(TOLERANCE,  "--tolerance",  "X",         NULL,      COMPILE | CHECK, "the relative error allowed (default: by type)") \
    X(NO_VERIFY,  "--no-verify",  NULL,        NULL,      COMPILE,        "do not check the artifact against the evaluator") \
    X(MEASURE,    "--bench",      NULL,        NULL,      DEVICES, \
      "measure launch latency, copy rates and peak FLOP/s, and keep them for profiles") \
    X(SHAPE,      "--shape",      "NAME=1x3x8x8", "shape", COMPILES,      "pin an input's shape, in which a size may be a range: 1x3x32..960x32..960; may be repeated") \
    X(DIM,        "--dim",        "NAME=N",    "dim",     COMPILES,       "pin every size of this name, or give it a range: sequence=1..512; may be repeated") \
    X(ROOM,       "--room",       "N",         "room",    COMPILES,       "the most that a size can be if data decides it and nothing bounds it") \
    X(CONST,      "--const",      "NAME=FILE", NULL,      COMPILES,       "replace an input or a weight with a constant; may be repeated") \
    X(VARIANT,    "--variant",    NULL,        NULL,      COMPILE, \
      "start another set of --shape, --dim and --const; those before the first belong to every set") \
    X(STATE,      "--state",      "OUTPUT=INPUT", "state", COMPILES,      "feed an output to the next step, or all whose names begin so: present=past; may be repeated") \
    X(OUTPUT,     "--output",     "NAME",      "output",  COMPILES,       "add an inner tensor to the outputs; may be repeated") \
    X(CUT,        "--cut",        "NAME",      "cut",     COMPILES & ~EXPORT, "with --device A+B: the last tensor that A makes; give one for each +") \
    X(MEMORY,     "--memory",     "6G",        "memory",  COMPILES & ~EXPORT, "or fill A with this much of the weights, and so on; may be repeated") \
    X(FP16,       "--fp16",       NULL,        "fp16",    COMPILES,       "run float32 convolutions and matmuls in float16") \
    X(WEIGHTS,    "--weights",    "int8|int4", "weights", COMPILES,       "quantise the large float matrices") \
    X(TF32,       "--tf32",       NULL,        "tf32",    COMPILES,       "let float32 contractions round to TF32") \
    X(BF16,       "--bf16",       NULL,        "bf16",    COMPILES,       "let them round to bfloat16, on a CPU with AMX") \
    X(NO_WINOGRAD, "--no-winograd", NULL,      "winograd", COMPILES,      "convolve directly on the CPU: slower, and a smaller artifact") \
    X(IMAGES,     "--images",     NULL,        "images",  COMPILES,       "keep tensors in images, on Vulkan or OpenCL") \
    X(TUNE,       "--tune",       "SECONDS",   "tune",    COMPILES,       "time candidate kernels for this long") \
    X(DUMP,       "--dump",       "DIR",       "dump",    COMPILES,       "write the IR and the generated source") \
    X(SET,        "--set",        "KEY=VALUE", NULL,      COMPILES | INFO, \
      "set any option of the library, such as spin_us=0 or max_nodes=2000000; may be repeated")
/* clang-format on */

#define COMMAND_INDEX(id, ...) COMMAND_##id,
#define COMMAND_BIT(id, ...) id = 1 << COMMAND_##id,
#define FLAG_INDEX(id, ...) FLAG_##id,
typedef enum { COMMANDS(COMMAND_INDEX) COMMAND_COUNT } Command;
enum { COMMANDS(COMMAND_BIT) };
typedef enum { FLAGS(FLAG_INDEX) FLAG_COUNT } Flag;

typedef struct {
    Flag flag;
    const char *value; /* "1" for a flag that takes none */
} Setting;

typedef struct {
    char **argv;
    Command command; /* COMMAND_COUNT if none was given */
    bool is_misused; /* the failure is in the command line itself */
    LIST(Setting) settings;
    LIST(const char *) operands;
} Arguments;

/* False if they asked only for help or the version, which it has printed. */
bool arguments_parse(Job *job, Arguments *arguments);
void arguments_print_help(FILE *stream, Command command);

const char *command_name(Command command);
const char *flag_spelling(Flag flag);
const char *flag_library_key(Flag flag);

/* The last value given, or NULL. */
const char *flag_value(const Arguments *arguments, Flag flag);
double flag_number(const Arguments *arguments, Flag flag, double otherwise);
int flag_count(const Arguments *arguments, Flag flag);

#define MISUSE(job, arguments, ...) ((arguments)->is_misused = true, job_fail(job, SPRAT_INVALID, __VA_ARGS__))
