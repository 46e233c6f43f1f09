#!/usr/bin/env python3
"""Count the instructions of one step on each Arm target, under qemu-user, and check its answers.

With --core, llvm-mca also estimates the step's cycles: each block of code that ran, as if it were a loop of its own and
every load hit the first-level cache. Neither figure is a measurement of speed. Needs qemu-aarch64,
aarch64-linux-gnu-gcc and CMake.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from compare import BENCH, BUILD
from worker import error_of, read_arrays

COMPILER = "aarch64-linux-gnu-gcc"
TARGETS = ("cpu:aarch64", "cpu:aarch64+dotprod", "cpu:aarch64+i8mm")
Block = tuple[str, ...]  # instructions, in hexadecimal


def build_runner() -> Path:
    folder = BUILD / "arm"
    cross = [f"-DCMAKE_C_COMPILER={COMPILER}", "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    linking = [f"-I{BENCH.parent}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lsprat-rt"]
    subprocess.check_call(["cmake", "-S", BENCH.parent, "-B", folder, *cross], stdout=subprocess.DEVNULL)
    subprocess.check_call(["cmake", "--build", folder], stdout=subprocess.DEVNULL)
    subprocess.check_call([COMPILER, BENCH.parent / "tests/cross/pipe.c", "-o", folder / "pipe", *linking])
    return folder / "pipe"


def trace(runner: Path, artifact: Path, given: bytes) -> tuple[Counter[Block], bytes]:
    """How often each block ran, and the outputs. On one core, no thread spins."""
    log, blocks, runs = artifact.with_suffix(".log"), dict[str, Block](), Counter[str]()
    qemu = ["qemu-aarch64", "-cpu", "max,sve=off", "-L", "/usr/aarch64-linux-gnu", "-d", "in_asm,exec,nochain", "-D"]
    outputs = subprocess.run(
        ["taskset", "-c", "0", *qemu, log, runner, artifact], input=given, capture_output=True
    ).stdout
    words = list[str]()
    with log.open() as lines:
        for line in lines:
            if line.startswith("0x"):
                words.append(line.split()[1])
            elif line.startswith("Trace"):
                address = line.split("/", 2)[1]
                runs[address] += 1
                if words:
                    blocks[address], words = tuple(words), []
    counts = Counter[Block]()
    for address, count in runs.items():
        counts[blocks[address]] += count
    return counts, outputs


def estimate_cycles(counts: Counter[Block], core: str, suffix: str) -> float:
    def llvm(tool: str, text: str, *flags: str) -> str:
        command = [tool + suffix, f"-mcpu={core}", "-mattr=+dotprod,+fullfp16,+i8mm,+lse,+mte", *flags]
        return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout

    blocks, rounds = [block for block, count in counts.items() if count > 1 and len(block) * count > 1000], 10
    code = " ".join(f"0x{byte:x}" for block in blocks for word in block for byte in bytes.fromhex(word)[::-1])
    listing = llvm("llvm-mc", code, "-triple=aarch64", "--disassemble").replace("\t.text\n", "")
    lines = iter(re.sub(r"\tbl(r?)\t", r"\tb\1\t", listing).splitlines())  # llvm-mca takes a call for 100 cycles
    regions = ["\n".join(["# LLVM-MCA-BEGIN", *(next(lines) for _ in block), "# LLVM-MCA-END\n"]) for block in blocks]
    views = ["-all-views=0", "-summary-view", f"-iterations={rounds}", "-skip-unsupported-instructions=any"]
    cycles = re.findall(r"Total Cycles: +(\d+)", llvm("llvm-mca", "".join(regions), "-mtriple=aarch64", *views))
    return sum(counts[block] * int(each) / rounds for block, each in zip(blocks, cycles, strict=True))


def measure(runner: Path, case: Path, target: str, args: argparse.Namespace) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder) / "model.sprat"
        options = ["-o", str(artifact), "--device", target, "--no-verify", *["--fp16"] * args.fp16]
        subprocess.run([BUILD / "sprat", "compile", case / "model.onnx", *options], capture_output=True, check=True)
        counts, outputs = trace(runner, artifact, b"".join(x.tobytes() for x in read_arrays(case, "input")))
        counts -= trace(runner, artifact, b"")[0]  # with no input, it only loads
    want = read_arrays(case, "output")[0]
    error = error_of(np.frombuffer(outputs, want.dtype, want.size).reshape(want.shape), want)
    totals = [sum(len(block) * count for block, count in counts.items())]
    cycles = [estimate_cycles(counts, core, args.llvm) for core in args.core]
    return [f"{error:.1e}", *(f"{total / 1e6:.1f}" for total in (*totals, *cycles))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path, help="folders, such as those of quantise.py")
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--core", action="append", default=[], help="such as cortex-a55; may be repeated")
    parser.add_argument("--llvm", default="-19", metavar="SUFFIX", help="of llvm-mc and llvm-mca (default -19)")
    args = parser.parse_args()
    runner = build_runner()
    titles = ["Model", "Target", "Error", "Instructions, millions", *(f"Cycles on {core}" for core in args.core)]
    print("|", " | ".join(titles), "|\n|---|---|" + "---:|" * (len(titles) - 2))
    for case in args.cases:
        for target in args.targets:
            print("|", " | ".join([case.name, target, *measure(runner, case, target, args)]), "|")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
