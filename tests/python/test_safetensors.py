"""The safetensors reader, against the format's rules. With the package safetensors, its verdicts are compared too."""

import gc
import json

import numpy as np
import pytest
from safetensors_files import with_header, write_safetensors

import sprat
from sprat import Tensor, nn


def entry(first=0, end=4, shape=None, dtype="U8"):
    return json.dumps({"dtype": dtype, "shape": shape or [end - first], "data_offsets": [first, end]}).encode()


def file(header, size=4):
    return with_header(header.replace(b"ENTRY", entry()).replace(b"FIELDS", entry()[1:-1]), bytes(range(size)))


def load(tmp_path, contents):
    (tmp_path / "w.safetensors").write_bytes(contents)
    return nn.load_safetensors(tmp_path / "w.safetensors")


A = {"a": [0, 1, 2, 3]}
VALID = {
    "no tensors": (file(b"{}", 0), {}),
    "spaces": (file(b' \n{ "a"\t: ENTRY\r\n}     '), A),
    "no metadata": (file(b'{"__metadata__": null, "a": ENTRY}'), A),
    "a NUL in metadata": (file(rb'{"a": ENTRY, "__metadata__": {"key": "x\u0000y"}}'), A),
    "other fields": (file(b'{"a": {"x": [-0.5e+3, 10, {"}": null}, true, false, []], FIELDS}}'), A),
    "escapes": (file(rb'{"\"\\\/\b\f\n\r\t\u00E9\ud83d\ude00": ENTRY}'), {'"\\/\b\f\n\r\té😀': A["a"]}),
    "UTF-8": (file('{"é€😀\U0010ffff": ENTRY}'.encode()), {"é€😀\U0010ffff": A["a"]}),
    "an empty name": (file(b'{"": ENTRY}'), {"": A["a"]}),
    "any order": (
        file(b'{"z": %s, "b": %s, "y": %s, "a": ENTRY}' % (entry(4, 4), entry(4, 6), entry(0, 0)), 6),
        A | {"b": [4, 5], "y": [], "z": []},
    ),
    "unaligned": (file(b'{"a": %s, "b": %s}' % (entry(0, 1), entry(1, 3, [1], "U16")), 3), {"a": [0], "b": [513]}),
    "bools above 1": (file(b'{"a": %s}' % entry(dtype="BOOL")), {"a": [False, True, True, True]}),
}

DAMAGED = [
    (file(b'{"a": ENTRY}', 5), "ends with 1 bytes that belong to no tensor"),
    (file(b'{"a": %s}' % entry(2, 4)), "'a' .* follows 2 bytes that belong to no tensor"),
    (file(b'{"a": ENTRY, "b": %s}' % entry(2, 4)), "'b' .* overlaps tensor 'a'"),
    (file(b'{"a": ENTRY, "b": %s}' % entry(2, 2)), "overlaps"),
    (file(b'{"a": {"dtype": "I8", FIELDS}}'), "duplicate object key .*dtype"),
    (file(b'{"__metadata__": {}, "__metadata__": {}}', 0), "duplicate object key"),
    (file(b'{"__metadata__": {"a": 1}}', 0), "metadata 'a' that is no string"),
    (file(b'{"__metadata__": []}', 0), "metadata that is no object"),
    (file(b'{"a": %s}' % entry(shape=[4.5])), "'a' .* no whole number"),
    (file(b'{"a": 4}'), "'a' .* lacks a dtype"),
    (file(b"[]", 0), "not a safetensors file"),
    *[
        (file(header), "damaged header: .*, at byte")
        for header in (
            b'{"a": ENTRY} x',
            b'{"a": ENTRY}\0x',
            b'{"a": ENTRY,}',
            b'{"a": {"x": ' + b"[" * 100_000,
            *(b'{"%s": ENTRY}' % name for name in (rb"\ud800", b"a\n", b"a\0", b"\xc0\x80")),
        )
    ],
]


@pytest.mark.parametrize("case", VALID)
def test_valid_files(tmp_path, case):
    contents, want = VALID[case]
    assert {name: array.tolist() for name, array in load(tmp_path, contents).items()} == want


@pytest.mark.parametrize(("contents", "cause"), DAMAGED, ids=range(len(DAMAGED)))
def test_damaged_files(tmp_path, contents, cause):
    with pytest.raises(sprat.DamagedError, match=cause):
        load(tmp_path, contents)


def test_the_formats_own_reader_agrees():
    safetensors = pytest.importorskip("safetensors")
    for contents, want in VALID.values():
        assert dict(safetensors.deserialize(contents)).keys() == want.keys()
    for contents, _ in DAMAGED:
        with pytest.raises(safetensors.SafetensorError):
            safetensors.deserialize(contents)


@pytest.mark.parametrize("header", [rb'{"a": ENTRY, "\u0061": ENTRY}', b'{"__metadata__": {"a": "1", "a": "2"}}'])
def test_a_repeated_name_is_refused(tmp_path, header):
    """The format forbids it, though its own reader takes the last."""
    with pytest.raises(sprat.DamagedError, match="duplicate object key"):
        load(tmp_path, file(header))


def test_a_file_cut_anywhere_says_so(tmp_path):
    whole = file(b'{"a": ENTRY}')
    for size in range(1, len(whole)):
        with pytest.raises(sprat.DamagedError, match="cut off"):
            load(tmp_path, whole[:size])


def test_limits_are_not_called_damage(tmp_path):
    with pytest.warns(UserWarning, match=r"'a' .* more than 12 axes"):
        load(tmp_path, file(b'{"a": %s}' % entry(shape=[1] * 12 + [4])))
    with (tmp_path / "large").open("wb") as sparse:
        sparse.write((10**8 + 1).to_bytes(8, "little") + b"{}")
        sparse.truncate(10**8 + 9)
    with pytest.raises(sprat.LimitError, match="100000000 bytes"):
        nn.load_safetensors(tmp_path / "large")


def test_every_type_as_pytorch_saves_it(tmp_path):
    torch, writer = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    names = ["bool", "bfloat16", *(f"float{n}" for n in (16, 32, 64))]
    names += [f"{kind}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)]
    tensors = {name: torch.tensor([[0, 1, 100]]).to(getattr(torch, name)) for name in names}
    loaded = load(tmp_path, writer.save(tensors, {"format": "pt"}))
    for name, tensor in tensors.items():
        assert (loaded[name].dtype, loaded[name].tolist()) == (name.replace("bfloat16", "float32"), tensor.tolist())


def test_arrays_are_read_only_and_outlive_their_dict(tmp_path):
    values = np.random.default_rng(0).standard_normal((300, 7), np.float32)
    arrays = {"odd": np.arange(3, dtype=np.uint8), "large": values, "half": values[0].astype(np.float16)}
    arrays |= {"empty": values[:0], "flags": np.array([True, False]), "scalar": np.array(-3)}
    loaded = list(nn.load_safetensors(write_safetensors(tmp_path / "w.safetensors", arrays)).items())
    gc.collect()
    assert [name for name, _ in loaded] == list(arrays)
    for name, array in loaded:
        assert array.dtype == arrays[name].dtype and np.array_equal(array, arrays[name]) and not array.flags.writeable
    assert np.array_equal(Tensor(loaded[1][1]) + 1, values + 1)
