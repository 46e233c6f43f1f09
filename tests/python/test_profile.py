"""`sprat profile`, its trace, and its page as a browser shows it."""

import html
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from helpers import make_model, run_sprat
from onnx import helper

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"><!--"

# Uses the page as a reader would, and leaves what it saw in the document.
VISITOR = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const order = () => all("tr.kernel").map(row => +row.cells[0].textContent);
const seen = {first: order(), marks: ["timeline", "roofline", "memory"].map(id => all(`#${id} .mark`).length)};
all("th").find(header => header.textContent == "Time").click();
seen.byTime = order();
all("#timeline .mark").forEach(mark => mark.dispatchEvent(new Event("click")));
seen.details = all("tr.detail").map(row => row.textContent);
all("tr.kernel").forEach(row => row.click());
Object.assign(seen, {stillOpen: all("tr.detail").length, images: all("img").length, title: document.title});
seen.kinds = ["map 158700 | conv7x7 12544x64x147 | reduce 200704x9", "patches for conv3x3 9x4x9", "map 8"].map(kindOf);
seen.modules = all(".module .words").map(name => name.textContent);
seen.hasNaN = all("svg").some(svg => svg.innerHTML.includes("NaN"));
document.body.appendChild(document.createElement("output")).textContent = JSON.stringify(seen);
</script>"""


def test_table_names_the_fused_nodes(affine, tmp_path, device):
    lines = run_sprat("profile", affine.model, "--device", device, "--dump", tmp_path / "dump").stdout.splitlines()
    assert "GFLOP/s" in lines[0] and "GB/s" in lines[0]
    assert any(all(node in line for node in ("multiply", "add", "clamp")) for line in lines)
    assert any(path.suffix == ".ir" for path in (tmp_path / "dump").iterdir())


def test_every_row_names_its_nodes_and_modules_add_up(tmp_path):
    x, w = np.ones((1, 64, 28, 28), np.float32), np.random.default_rng(0).random((64, 64, 3, 3), np.float32)
    names = ["/net/backbone/first/Conv", "/net/backbone/second/Conv", "/net/head/Conv"]
    nodes = [
        helper.make_node("Conv", [f"t{i}", "w"], [f"t{i + 1}"], name, pads=[1] * 4) for i, name in enumerate(names)
    ]
    onnx.save(make_model(nodes, {"t0": x}, {"t3": x}, {"w": w}), tmp_path / "m.onnx")
    command = ["profile", tmp_path / "m.onnx", "--device", "cpu", "--steps", 3]
    result = run_sprat(*command, "--json")
    profile = json.loads(result.stdout)
    assert all(0 < len(kernel["nodes"]) == len(set(kernel["nodes"])) for kernel in profile["kernels"])
    times = {(module["name"], module["depth"]): module["time_us"] for module in profile["modules"]}
    assert list(times) == [("backbone", 0), ("first", 1), ("second", 1), ("head", 0)]
    assert times["backbone", 0] + times["head", 0] == pytest.approx(profile["total_us"])
    assert times["first", 1] + times["second", 1] == pytest.approx(times["backbone", 0])
    assert re.search(r"%  backbone\n.*%    first\n", run_sprat(*command).stdout)

    least, most = sorted([profile["total_us"], profile["step_us"]])
    assert ("warning" in profile) == ("add up to" in result.stderr) == (most - least >= max(least / 4, 20))


def test_trace_has_a_slice_for_each_kernel(demo, tmp_path):
    profile = json.loads(run_sprat("profile", demo, "--steps", 3, "--json", "--trace", tmp_path / "t.json").stdout)
    slices = [event for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [event["name"] for event in slices] == [kernel["summary"] for kernel in profile["kernels"]]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    assert sum(event["dur"] for event in slices) == pytest.approx(profile["total_us"], rel=1e-2)


def test_measured_peaks_give_a_roofline(affine, tmp_path):
    flags, env = ["--device", "cpu", "--json"], {"XDG_CACHE_HOME": str(tmp_path)}
    assert "peaks" not in json.loads(run_sprat("profile", affine.model, *flags, env=env).stdout)
    peaks = json.loads(run_sprat("devices", "--bench", *flags, env=env).stdout)[0]["peaks"]
    assert min(peaks[key] for key in ("launch_us", "memory_gbs", "float32_gflops", "float16_gflops")) > 0
    profile = json.loads(run_sprat("profile", affine.model, *flags, env=env).stdout)
    kernel = profile["kernels"][0]
    share = max(kernel["gflops"] / peaks["float32_gflops"], kernel["gbs"] / peaks["memory_gbs"])
    assert kernel["roofline"] == pytest.approx(share, rel=1e-3)


def test_page_in_a_browser(demo, tmp_path):
    model = onnx.load(demo)
    model.graph.node[0].name, model.graph.node[-1].name = HOSTILE, "/head/last"
    onnx.save(model, tmp_path / "<b>.onnx")
    flags = ["--device", "cpu", "--steps", 3, "--json", "--html", tmp_path / "page.html"]
    kernels = json.loads(run_sprat("profile", tmp_path / "<b>.onnx", *flags).stdout)["kernels"]
    page = (tmp_path / "page.html").read_text()
    assert HOSTILE not in page and not re.search(r"https?://", page)
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")

    (tmp_path / "visit.html").write_text(page + VISITOR)
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/browser", *offline]
    document = subprocess.check_output([*browser, "--dump-dom", tmp_path / "visit.html"], text=True, timeout=120)
    seen = json.loads(html.unescape(re.search(r"<output>(.*)</output>", document)[1]))
    assert seen["first"] == list(range(len(kernels))) and seen["marks"][0] == len(kernels) and min(seen["marks"]) > 0
    assert [kernels[i]["time_us"] for i in seen["byTime"]] == sorted((k["time_us"] for k in kernels), reverse=True)
    assert all(f"{kernels[i]['name']}(" in detail for i, detail in zip(seen["byTime"], seen["details"], strict=True))
    assert seen["kinds"] == ["conv7x7", "conv3x3", "map"] and seen["modules"] == ["<", "head"]
    assert any(HOSTILE in detail for detail in seen["details"])
    assert (seen["stillOpen"], seen["images"], seen["hasNaN"]) == (0, 0, False) and "<b>.onnx" in seen["title"]
