#!/usr/bin/env python3
"""Compile openpilot's frame path for the Adreno 630 and 740 and for RDNA3, give it to Mesa's drivers for them, and
print each kernel's registers, waves and spills. Fails if a kernel is refused or spills. No GPU is needed.

It runs on Debian 12 for x86-64, with gcc-aarch64-linux-gnu and qemu-user. The drivers come from Debian's backports,
and are unpacked in the build folder. Nothing is installed.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("SPRAT_BUILD", ROOT / "build")).resolve()
WORK = BUILD / "shaders"


class Driver(NamedTuple):
    architecture: str
    name: str
    shim: str  # stands in for the kernel's driver
    chip_variable: str
    registers: str
    waves: str
    spills: tuple[str, ...]


TURNIP = Driver("arm64", "freedreno", "freedreno", "FD_GPU_ID", "Registers used", "Max Waves Per Core", ("STP Count",))
RADV = Driver(
    "amd64", "radeon", "amdgpu", "AMDGPU_GPU_ID", "VGPRs", "Subgroups per SIMD",
    ("Spilled VGPRs", "Spilled SGPRs", "Scratch size"),
)  # fmt: skip
TARGETS = {"adreno630": (TURNIP, "630"), "adreno740": (TURNIP, "740"), "rdna3": (RADV, "navi31")}


def call(*command: object, **environment: str) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, check=False, env=os.environ | environment)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)}\n{done.stderr}")
    return done.stdout


def unpack_mesa(architecture: str) -> Path:
    """With apt's own state kept apart, so that it fetches every library that the drivers need."""
    root, apt = WORK / architecture, WORK / f"apt-{architecture}"
    if root.exists():
        return root
    for folder in ("lists/partial", "cache/archives/partial", "parts"):
        (apt / folder).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    mirror = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Codename: bookworm").split()[0]
    source = f"deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror}"
    (apt / "sources.list").write_text(f"{source} bookworm main\n{source} bookworm-backports main\n")
    places = {"State::Lists": "lists", "State::status": "status", "Cache": "cache"}
    places |= {"Etc::SourceList": "sources.list", "Etc::SourceParts": "parts"}
    get = ["apt-get", f"-oAPT::Architecture={architecture}", f"-oAPT::Architectures={architecture}"]
    get += [f"-oDir::{key}={apt / name}" for key, name in places.items()]
    call(*get, "update")
    packages = ["mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan1"]
    call(*get, "install", "-y", "--download-only", "--no-install-recommends", "-t", "bookworm-backports", *packages)
    for package in apt.glob("cache/archives/*.deb"):
        call("dpkg", "-x", package, apt / "unpacked")
    return (apt / "unpacked").rename(root)


def build_loader(architecture: str) -> Path:
    compiler, libraries, program = "cc", BUILD, WORK / f"shaders-{architecture}"
    if architecture == "arm64":
        compiler, libraries = "aarch64-linux-gnu-gcc", WORK / "build-arm64"
        cross = [f"-DCMAKE_C_COMPILER={compiler}", "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
        call("cmake", "-S", ROOT, "-B", libraries, *cross)
        call("cmake", "--build", libraries, "--target", "sprat-rt")
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lsprat-rt"]
    call(compiler, f"-I{ROOT}/include", ROOT / "bench/shaders.c", "-o", program, *linking)
    return program


def statistics(artifact: Path, driver: Driver, chip: str) -> str:
    root, program = unpack_mesa(driver.architecture), build_loader(driver.architecture)
    settings = {
        driver.chip_variable: chip,
        "LD_PRELOAD": f"lib{driver.shim}_noop_drm_shim.so",
        "VK_DRIVER_FILES": str(next(root.glob(f"usr/share/vulkan/icd.d/{driver.name}_icd*.json"))),
        "VK_LOADER_LAYERS_DISABLE": "*",
    }
    if driver.architecture == "amd64":
        return call(program, artifact, LD_LIBRARY_PATH=f"{root}/usr/lib/x86_64-linux-gnu", **settings)
    inside = [word for key, value in settings.items() for word in ("-E", f"{key}={value}")]
    return call("qemu-aarch64", "-L", root, *inside, program, artifact)


def report(target: str, artifact: Path) -> bool:
    """Print a table, and return whether any kernel spills."""
    driver, chip = TARGETS[target]
    print(f"\n{target}\n\n| Kernel | Registers | Waves | Spills |\n|---|---|---|---|")
    rows = []
    for line in statistics(artifact, driver, chip).splitlines():
        kernel, _, rest = line.rpartition("): ")
        said = {key: float(value) for key, value in (pair.split(" = ") for pair in rest.split("; "))}
        rows.append((int(said[driver.registers]), int(said[driver.waves]), int(sum(said[k] for k in driver.spills))))
        print(f"| {kernel.replace('|', '+')[:70]}) | {' | '.join(map(str, rows[-1]))} |")
    registers, waves, spills = zip(*rows)
    print(f"\n{len(rows)} kernels: at most {max(registers)} registers, at least {min(waves)} waves,", end=" ")
    print(f"and {sum(map(bool, spills))} that spill")
    return any(spills)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vision", help="vision-f16/model.onnx from make.py, or openpilot's own")
    parser.add_argument("policy")
    parser.add_argument("--target", choices=TARGETS, action="append")
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    spills = False
    for target in options.target or TARGETS:
        artifact = WORK / f"{target}.sprat"
        call(BUILD / "example-modeld", options.vision, options.policy, artifact, SPRAT_DEVICE=f"vulkan:{target}")
        spills |= report(target, artifact)
    sys.exit(spills)


if __name__ == "__main__":
    main()
