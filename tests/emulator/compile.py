"""Compiles a GPU's source into a shared object for the emulator. The fake compilers run it.

usage: compile.py ARCHITECTURE SOURCE OBJECT

$SPRAT_MUTATION is a regular expression, a newline and its replacement. Tests break the source with it, on purpose.
"""

import os
import re
import subprocess
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
COMPILER = ["g++", "-std=c++17", "-w", "-march=native", "-fsigned-char"]

# A GPU faults on a misaligned access, and an index past a thread's own array lands in other registers.
CHECKS = ["-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"]
FLAGS = ["-fPIC", "-shared", "-s", "-pipe", "-fwrapv", "-fno-strict-aliasing", "-fno-exceptions", "-fvisibility=hidden"]
LIBRARIES = ["-nodefaultlibs", f"-L{HERE}", "-lsprat-emulator", "-lm", "-lc", "-lgcc"]

STRING = r'"(?:[^"\\]|\\.)*"'
REGISTER_TYPES = {"h": "b16", "r": "b32", "l": "b64", "f": "f32", "d": "f64", "n": "b32"}
METAL_PLACES = {
    "threadgroup": "running.shared",
    "threadgroup_position_in_grid": "running.block.{}",
    "thread_position_in_threadgroup": "running.thread.{}",
    "thread_position_in_grid": "running.block.{0} * running.threads.{0} + running.thread.{0}",
}


def split_arguments(text, start):
    """The pieces between the outermost colons of the brackets that open before `start`, and where those close."""
    pieces, depth = [], 0
    for token in re.compile(rf"{STRING}|[():]").finditer(text, start):
        if not depth and token[0] in (":", ")"):
            pieces.append(text[start : token.start()])
            start = token.end()
        depth += (token[0] == "(") - (token[0] == ")")
        if depth < 0:
            break
    return pieces, start


def operands_of(text):
    """Each `"=r"(x)` as its constraint and its expression."""
    at = 0
    while found := re.compile(r'"([^"]*)"\s*\(').search(text, at):
        _, at = split_arguments(text, found.end())
        yield found[1], text[found.end() - 1 : at]


def function_for(instruction):
    return re.sub("[.:]+", "_", instruction)


def translate_instruction(text):
    name, _, operands = text.strip().partition(" ")
    if name == ".reg":
        return f"ptx::{operands.strip()[1:]};"
    return f"ptx::{function_for(name)}({re.sub(r'%([0-9]+)', lambda n: '_' + n[1], operands)});"


def translate_asm(source, template, outputs="", inputs="", _clobbers=""):
    operands = list(enumerate([*operands_of(outputs), *operands_of(inputs)]))
    before = [f"ptx::{REGISTER_TYPES[use[-1]]} _{i} = {'-1' if '=' in use else x};" for i, (use, x) in operands]
    after = [f"{x} = _{i};" for i, (use, x) in operands if use[0] in "=+"]
    code = "".join(piece[1:-1] for piece in re.findall(STRING, template))
    instructions = [line.lstrip("{} ") for line in re.sub(r"\\[nt]", " ", code).split(";")]
    for name in (line.split()[0] for line in instructions if line and not line.startswith(".reg")):
        if f"void {function_for(name)}(" not in source:
            return f'emulator_fault("the emulator lacks {name}")'
    return f"do {{ {' '.join([*before, *map(translate_instruction, filter(None, instructions)), *after])} }} while (0)"


def translate_all_asm(source):
    pieces, at = [], 0
    while found := re.compile(r"\b(?:asm|__asm__)\s*(?:volatile\s*)?\(").search(source, at):
        arguments, end = split_arguments(source, found.end())
        pieces += [source[at : found.start()], translate_asm(source, *arguments)]
        at = end
    return "".join([*pieces, source[at:]])


def with_entries(source):
    kernels = re.findall(r"\bEMULATED_KERNEL\s+void\s+(\w+)\s*\(", source)
    return source.replace("EMULATED_KERNEL", "") + "".join(
        f'\nextern "C" [[gnu::visibility("default")]] const EmulatedKernel emulated_{name} = '
        f"emulator::Entry<{name}>::described;"
        for name in kernels
    )


def with_shared_memory(source):
    """Where its size is given at the launch, it is an extern array."""
    dynamic = r"extern\s+static\s+(?:__attribute__\(\(aligned\(\d+\)\)\)\s+)?([\w ]+?)\s+(\w+)\[\];"
    return re.sub(dynamic, r"static \1 *const &\2 = (\1 *&)running.shared;", source)


def with_metal_places(source):
    """A kernel's parameters that are not buffers become its first variables."""

    def rewrite(kernel):
        buffers, variables = [], []
        for declaration, attribute, number in re.findall(r"([^,]+)\[\[(\w+)(?:\((\d+)\))?\]\]", kernel[2]):
            if attribute == "buffer":
                assert int(number) == len(buffers), "the emulator takes buffers in order"
                buffers.append(declaration)
                continue
            name, place = re.search(r"\w+(?=\s*$)", declaration)[0], METAL_PLACES[attribute]
            axes = "xyz" if "uint3" in declaration else "x"
            value = ", ".join(place.format(axis) for axis in axes) if "{" in place else f"(decltype({name})){place}"
            variables.append(f"{declaration} = {{{value}}};")
        return f"{kernel[1]}({', '.join(buffers)}) {{ {' '.join(variables)}"

    source = re.sub(r"\[\[\s*\((\d+)\)\]\]", r"[[threadgroup(\1)]]", source)  # metal.cuh defines that word away
    return re.sub(r"(EMULATED_KERNEL\s+void\s+\w+)\s*\(([^{]*\]\])\s*\)\s*\{", rewrite, source)


def dialect_of(architecture):
    if architecture.startswith("apple"):
        return ["-D__METAL_VERSION__=240", "-include", f"{HERE}/metal.cuh"]
    if family := re.fullmatch(r"gfx(\d+)\w\w", architecture):
        return ["-D__HIP__", f"-D__GFX{family[1]}__", "-include", f"{HERE}/hip.cuh"]
    number = re.fullmatch(r"sm_(\d+)a?", architecture)[1]
    return [f"-D__CUDA_ARCH__={number}0", "-include", f"{HERE}/cuda.cuh"]


def run(options, source):
    result = subprocess.run([*COMPILER, *options], input=source, text=True, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout


def main(architecture, source_path, object_path):
    with open(source_path) as file:
        source = file.read().replace("#include <metal_stdlib>", "")
    if mutation := os.environ.get("SPRAT_MUTATION"):
        source = re.sub(*mutation.split("\n"), source)
    source = run(["-E", "-P", *dialect_of(architecture), "-xc++", "-"], source)
    source = with_entries(with_shared_memory(with_metal_places(translate_all_asm(source))))
    run([*CHECKS, *FLAGS, "-xc++-cpp-output", "-", "-o", object_path, *LIBRARIES], source)


if __name__ == "__main__":
    main(*sys.argv[1:])
