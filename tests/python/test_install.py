"""What is installed, used as its users would use it, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import BUILD, ROOT

# Both C and C++. It runs a step of the model that it is given, and prints the first output's bytes.
PROGRAM = """
#include <sprat/compiler.h>
#include <stdio.h>
#include <string.h>
int main(int argc, char **argv) {
    sprat_model *model;
    sprat_session *session;
    sprat_tensor tensor;
    sprat_error err;
    int failed = OPEN(argv[argc - 1], NULL, &model, &err) || sprat_session_create(model, NULL, &session, &err);
    for (int i = 0; !failed && i < sprat_model_input_count(model); i++)
        if (!(failed = sprat_session_input(session, i, SPRAT_HOST, &tensor, &err)))
            memset(tensor.data, 0x3c, sprat_tensor_bytes(&tensor));
    if (failed || sprat_session_run(session, &err) || sprat_session_output(session, 0, &tensor, &err))
        return fprintf(stderr, "%s\\n", err.message), 1;
    for (size_t i = 0; i < sprat_tensor_bytes(&tensor); i++) printf("%02x", ((unsigned char *)tensor.data)[i]);
}
"""

PYTHON_PROGRAM = """
import sys, numpy as np, sprat
model = sprat.compile(sys.argv[1], "cpu")
inputs = {name: np.empty(port.shape, port.dtype) for name, port in model.inputs.items()}
for array in inputs.values():
    array.view(np.uint8)[...] = 0x3C
print(next(iter(model(inputs).values())).tobytes().hex(), end="")
"""

PROJECT = """
cmake_minimum_required(VERSION 3.18)
project(user C CXX)
find_package(sprat 0.1 REQUIRED)
add_executable(runs main.c)
target_compile_definitions(runs PRIVATE OPEN=sprat_model_load)
target_link_libraries(runs sprat::sprat-rt)
add_executable(compiles main.cpp)
target_compile_definitions(compiles PRIVATE OPEN=sprat_model_open)
target_compile_options(compiles PRIVATE -Wall -Wextra -pedantic -Werror)
target_link_libraries(compiles sprat::sprat)
"""


def call(*command, env=None, **options):
    clean = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {"SPRAT_DEVICE": "cpu"}
    return subprocess.check_output(list(map(str, command)), text=True, env=clean | (env or {}), **options)


@pytest.fixture
def case(affine):
    return Path(os.environ.get("SPRAT_TEST_CASE", affine.folder)).resolve()


@pytest.fixture
def answer(case):
    """What the programs should print."""
    return call(sys.executable, "-c", PYTHON_PROGRAM, case / "model.onnx", env={"PYTHONPATH": str(BUILD / "python")})


def use_prefix(prefix, folder, case, answer):
    artifact = folder / "model.sprat"
    call(prefix / "bin/sprat", "compile", case / "model.onnx", "-o", artifact)
    call(prefix / "bin/sprat", "check", case, "--model", artifact)
    assert (prefix / "share/man/man1/sprat.1").exists() and (
        prefix / "share/bash-completion/completions/sprat"
    ).exists()

    (folder / "main.c").write_text(PROGRAM)
    every_header = "".join(f"#include <sprat/{header.name}>\n" for header in (ROOT / "include/sprat").iterdir())
    (folder / "main.cpp").write_text(every_header + PROGRAM)
    libraries = next(prefix.rglob("libsprat.so")).parent
    env = {"PKG_CONFIG_PATH": str(libraries / "pkgconfig"), "LD_LIBRARY_PATH": str(libraries)}
    flags = call("pkg-config", "--cflags", "--libs", "sprat", env=env).split()
    call("cc", "main.c", "-DOPEN=sprat_model_open", *flags, "-o", "plain", cwd=folder)
    assert call(folder / "plain", case / "model.onnx", env=env) == answer

    (folder / "CMakeLists.txt").write_text(PROJECT)
    call("cmake", "-S", folder, "-B", folder / "b", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", folder / "b")
    assert (
        call(folder / "b/runs", artifact, env={"PATH": ""})
        == call(folder / "b/compiles", case / "model.onnx")
        == answer
    )


def test_cmake_install(tmp_path, case, answer):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    use_prefix(tmp_path / "prefix", tmp_path, case, answer)


@pytest.mark.parametrize("library", ["libsprat.so", "libsprat-rt.so"])
def test_libraries_are_versioned_and_export_only_their_own_names(library):
    names = call("nm", "--dynamic", "--defined-only", "--just-symbols", BUILD / library).split()
    assert "sprat_session_run" in names and [name for name in names if not name.startswith("sprat_")] == []
    assert f"soname: [{library}.0]" in call("readelf", "--dynamic", BUILD / library)


@pytest.mark.parametrize(("binary", "others"), [("libsprat-rt.so", set()), ("libsprat.so", {"libjansson"})])
def test_what_the_libraries_need(binary, others):
    needed = re.findall(r"Shared library: \[(lib\w+)", call("readelf", "--dynamic", BUILD / binary))
    assert set(needed) - {"libc", "libm", "libdl", "libpthread"} == others


def test_the_runtime_is_small_and_has_no_network_code(tmp_path):
    call("strip", BUILD / "libsprat-rt.so", "-o", tmp_path / "stripped")
    contents = (tmp_path / "stripped").read_bytes()
    assert len(contents) < 300_000 and not re.search(rb"curl|\0socket\0|getaddrinfo", contents)


@pytest.mark.packaging
def test_deb(tmp_path, case, answer):
    call("cpack", "-G", "DEB", "-B", tmp_path / "out", cwd=BUILD)
    (package,) = (tmp_path / "out").glob("sprat_*.deb")
    assert "libc6" in call("dpkg-deb", "--field", package, "Depends")
    call("dpkg-deb", "--extract", package, tmp_path / "root")
    use_prefix(tmp_path / "root/usr", tmp_path, case, answer)


@pytest.fixture(scope="module")
def builder():
    """The environment of a build, which need not optimise. With ccache, the three builds compile each file once."""
    shared = {"CCACHE_BASEDIR": tempfile.gettempdir(), "CCACHE_NOHASHDIR": "1", "CMAKE_C_COMPILER_LAUNCHER": "ccache"}
    shared["SKBUILD_BUILD_DIR"] = "build-wheel"
    return {"SKBUILD_CMAKE_BUILD_TYPE": "None"} | (shared if shutil.which("ccache") else {})


@pytest.fixture(scope="module")
def dist(tmp_path_factory, builder):
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder, ROOT, env=builder)
    return folder


@pytest.mark.packaging
@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_pip_install(tmp_path, case, answer, dist, builder, source):
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", venv)
    call(venv / "bin/pip", "install", f"git+file://{ROOT}" if source == "git" else next(dist.glob(source)), env=builder)
    call(venv / "bin/sprat", "check", case, cwd=tmp_path)
    assert call(venv / "bin/python", "-c", PYTHON_PROGRAM, case / "model.onnx", cwd=tmp_path) == answer
    assert next(venv.rglob("sprat/py.typed")) and not list(venv.rglob("libsprat.so*"))
    outside = re.findall(r"(lib\w+)\.so\S* => (?!\S*/sprat/bin/)", call("ldd", next(venv.rglob("sprat/bin/sprat"))))
    assert set(outside) <= {"libc", "libm", "libdl", "libpthread", "librt", "libresolv", "libgcc_s", "libz"}


@pytest.mark.packaging
def test_the_extra_brings_a_compiler(tmp_path, case, answer, dist):
    venv, bare = tmp_path / "venv", {"PATH": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    call(sys.executable, "-m", "venv", venv)
    call(venv / "bin/pip", "install", "--no-compile", f"{next(dist.glob('*.whl'))}[compiler]")
    call(venv / "bin/sprat", "check", case, "--set", "cache=", cwd=tmp_path, env=bare)
    assert call(venv / "bin/python", "-c", PYTHON_PROGRAM, case / "model.onnx", cwd=tmp_path, env=bare) == answer
