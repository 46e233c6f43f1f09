"""Compiling on a machine that is not well: a full disk, a kill, a bad cache, a bad compiler, a crowd, a locale."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import BUILD, run_sprat
from onnx_cases import Builder, floats


class Workplace:
    """A model with 1 MB of weights, and folders of its own for the artifact, the cache and temporary files."""

    def __init__(self, folder):
        self.m = m = Builder(folder, "cpu")
        x, w = m.normal(2, 512) / 32, m.normal(512, 512)
        self.model, self.expected = m.save(m.model(m.Tanh(m.MatMul(m.input(x), w)))), np.tanh(x @ w)
        self.out, self.cache, self.temporary = (folder / name for name in ("out", "cache", "temporary"))
        for each in (self.out, self.cache, self.temporary):
            each.mkdir()
        self.artifact = self.out / "m.sprat"
        self.env = {"XDG_CACHE_HOME": str(self.cache), "TMPDIR": str(self.temporary)}

    def compile(self, status=0, env=None, **options):
        arguments = ["compile", self.model, "-o", self.artifact, "--device", "cpu"]
        return run_sprat(*arguments, status=status, env=self.env | (env or {}), **options)

    def assert_right(self):
        np.testing.assert_allclose(self.m.run_file(self.artifact)[0], self.expected, atol=1e-5)
        self.assert_tidy()

    def assert_tidy(self):
        assert os.listdir(self.out) == ["m.sprat"] and os.listdir(self.temporary) == []

    def refusal(self, **options):
        """The message of a compilation that must fail, and leave the artifact that was there."""
        self.artifact.write_text("old")
        message = self.compile(status=1, **options).stderr
        assert self.artifact.read_text() == "old"
        self.assert_tidy()
        return message

    def entries(self):
        return list(self.cache.glob("sprat/*.unit"))


@pytest.fixture
def place(tmp_path):
    return Workplace(tmp_path)


def files_end_at(size):
    """Writes past this size fail, as on a full disk, or kill a process that does not ignore SIGXFSZ."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return limit


def run_python(script, *arguments, env, **options):
    env = os.environ | env | {"PYTHONPATH": str(BUILD / "python")}
    command = [sys.executable, "-B", "-c", script, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, **options)


def test_a_full_disk(place):
    assert "kernels.c': File too large" in place.refusal(preexec_fn=files_end_at(100))
    assert "File too large" in place.refusal(preexec_fn=files_end_at(500_000))
    place.compile()
    place.assert_right()
    refusal = place.refusal(preexec_fn=files_end_at(place.artifact.stat().st_size - 1))
    assert f"{place.artifact.name}': File too large" in refusal


def test_a_kill_in_the_middle_of_a_write(place):
    place.compile()
    before = place.artifact.read_bytes()
    script = """if True:
        import signal, sprat, sys
        model = sprat.compile(sys.argv[1], "cpu")
        print("compiled", flush=True)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        model.save(sys.argv[2])"""
    result = run_python(script, place.model, place.artifact, env=place.env, preexec_fn=files_end_at(500_000))
    assert (result.stdout, result.returncode) == ("compiled\n", -signal.SIGXFSZ), result.stderr
    assert place.artifact.read_bytes() == before


def test_a_cache_that_cannot_be_written(place):
    place.compile(env={"XDG_CACHE_HOME": str(place.model)})
    place.assert_right()
    place.compile()
    for entry in place.entries():  # permissions would not stop root
        entry.unlink()
        entry.mkdir()
    (place.cache / "sprat").chmod(0o555)
    place.compile()
    (place.cache / "sprat").chmod(0o755)
    place.assert_right()
    assert place.entries() and set((place.cache / "sprat").iterdir()) == set(place.entries())


DAMAGE = {
    "empty": lambda _: b"",
    "cut": lambda entry: entry[: len(entry) // 2],
    "zeros": lambda entry: entry[:32] + bytes(len(entry) - 32),
    "sizes": lambda entry: entry[:8] + b"\xff" * 16 + entry[24:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_mended(place, damage):
    place.compile()
    sizes = {entry: entry.stat().st_size for entry in place.entries()}
    for entry in sizes:
        entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    damaged = [entry.read_bytes() for entry in sizes]
    place.compile()
    place.assert_right()
    assert sizes and all(entry.stat().st_size == sizes[entry] and entry.read_bytes() not in damaged for entry in sizes)


def test_a_missing_compiler(place):
    assert "gcc or clang on PATH" in place.refusal(env={"PATH": str(place.out), "SPRAT_CC": "", "SPRAT_ZIG": ""})
    assert "SPRAT_CC names 'no-such-cc'" in place.refusal(env={"SPRAT_CC": "no-such-cc"})
    assert "cannot run" in place.refusal(env={"SPRAT_CC": str(place.out)})


WRITE_OUTPUT = 'while [ "$1" != -o ]; do shift; done; echo junk > "$2"'
FAILING_COMPILERS = {
    "status 3: no licence": "echo no licence >&2; exit 3",
    "status 1": WRITE_OUTPUT + "; exit 1",
    "signal 9": "kill -9 $$",
    "wrote no library": "exit 0",
    "no library: done": WRITE_OUTPUT + "; echo done",
}


@pytest.mark.parametrize("cause", FAILING_COMPILERS)
def test_a_failing_compiler(place, tmp_path, cause):
    compiler = tmp_path / "cc"
    compiler.write_text(f"#!/bin/sh\n{FAILING_COMPILERS[cause]}\n")
    compiler.chmod(0o755)
    message = place.refusal(env={"SPRAT_CC": str(compiler)})
    assert str(compiler) in message and cause in message and not place.entries()


def test_eight_compilations_at_once_share_a_cache_and_an_output(place):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: place.compile(), range(8)))
    place.assert_right()
    assert set((place.cache / "sprat").iterdir()) == set(place.entries())


def test_a_host_with_a_decimal_comma(tmp_path, device):
    if not shutil.which("localedef"):
        pytest.skip("no localedef")
    characters = "".join(f"<U{code:04X}> /x{code:02x}\n" for code in range(128))
    (tmp_path / "ascii").write_text(f"<code_set_name> ASCII\n<escape_char> /\nCHARMAP\n{characters}END CHARMAP\n")
    (tmp_path / "rules").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3\nEND LC_NUMERIC\n')
    subprocess.run(["localedef", "--quiet", "-c", "-f", "./ascii", "-i", "./rules", "./comma"], cwd=tmp_path)
    m = Builder(tmp_path)
    x = m.input(floats(-2, 1), "x")
    y = m.Pad(m.Add(m.Mul(m.LeakyRelu(x, alpha=0.25), floats(1234.5)), floats(0.125)), [0, 1], np.float32(1.5e-9))
    script = """if True:
        import locale, numpy, sprat, sys
        locale.setlocale(locale.LC_NUMERIC, "comma")
        assert locale.localeconv()["decimal_point"] == ","
        model = sprat.compile(sys.argv[1], sys.argv[2], cache="")
        print(*model(x=numpy.float32([-2, 1])).popitem()[1])"""
    result = run_python(script, m.save(m.model(y)), device, env={"LOCPATH": str(tmp_path)})
    assert result.stdout == "-617.125 1234.625 1.5e-09\n", result.stderr


def test_python_reports_each_fault_and_goes_on(place):
    place.artifact.write_text("old")
    script = """if True:
        import os, resource, sprat, sys
        def attempt(action):
            try:
                action()
            except sprat.Error as error:
                print(type(error).__name__)
        for os.environ["SPRAT_CC"] in ("no-such-cc", "false", ""):
            attempt(lambda: sprat.compile(sys.argv[1], "cpu"))
        model = sprat.compile(sys.argv[1], "cpu")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        attempt(lambda: model.save(sys.argv[2]))
        attempt(lambda: sprat.compile(sys.argv[1], "cpu", cache=""))"""
    result = run_python(script, place.model, place.artifact, env=place.env)
    assert result.stdout.split() == ["UnavailableError", "DeviceError", "FileError", "FileError"], result.stderr
    assert place.artifact.read_text() == "old"
    place.assert_tidy()


def test_eight_threads_compile_and_save_at_once(place):
    script = """if True:
        import concurrent.futures, sprat, sys
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: sprat.compile(sys.argv[1], "cpu").save(sys.argv[2]), range(8)))"""
    run_python(script, place.model, place.artifact, env=place.env, check=True)
    place.assert_right()


def test_a_host_that_ignores_its_children(place):
    """Daemons do, and then no exit status can be waited for."""
    place.compile(preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    place.assert_right()
