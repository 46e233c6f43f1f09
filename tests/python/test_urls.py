"""Models from URLs, against servers that the tests start on the loopback interface."""

import http.server
import os
import pty
import ssl
import subprocess
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import PROGRAM, make_model, run_sprat


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        status, headers, body = self.server.pages.get(self.path, (404, {}, b"not here"))
        if self.server.refusals:
            self.server.refusals -= 1
            status, headers, body = 429, {"Retry-After": 1}, b"slow down"
        elif headers.get("ETag", "none") == self.headers["If-None-Match"]:
            status, body = 304, b""
        self.send_response(status)
        for key, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_HEAD(self):
        self.send_response(200 if self.path in self.server.tags else 501)
        self.send_header("ETag", self.server.tags.get(self.path))
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.requests, self.refusals, self.tags = {}, [], 0, {}
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, path, body=b"", status=200, **headers):
        self.pages[path] = (status, {key.replace("_", "-"): value for key, value in headers.items()}, body)
        return self.url + path

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The hub's endpoint."""
    with Server() as started:
        for key, value in {"HF_ENDPOINT": started.url, "no_proxy": "*", "XDG_CACHE_HOME": tmp_path / "cache"}.items():
            monkeypatch.setenv(key, str(value))
        for key in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HOME", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(key, raising=False)
        for key in ("CURL_CA_BUNDLE", "SSL_CERT_FILE"):
            monkeypatch.delenv(key, raising=False)
        yield started


def downloads(tmp_path):
    return [path for path in (tmp_path / "cache/sprat/downloads").rglob("*") if path.is_file()]


def fetched(url, **options):
    return Path(run_sprat("fetch", url, **options).stdout.strip()).read_bytes()


def test_a_download_is_kept(server, affine, tmp_path):
    url = server.add("/a/model.onnx?key=" + "x" * 600, affine.model.read_bytes())
    run_sprat("check", affine.folder, "--model", url)
    run_sprat("compile", url, "-o", tmp_path / "m.sprat")
    assert len(server.requests) == 1 and len(downloads(tmp_path)) == 1
    run_sprat("check", affine.folder, "--model", server.add("/b/model.onnx", (tmp_path / "m.sprat").read_bytes()))
    assert len(downloads(tmp_path)) == 2


def test_the_token_goes_only_to_the_endpoint(server, affine, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    with Server() as other:
        server.add("/me/net/resolve/main/onnx/my%20model.onnx", b"moved", 307, Location="/renamed")
        server.add("/renamed", b"moved", 302, Location=other.add("/blob", affine.model.read_bytes()))
        run_sprat("check", affine.folder, "--model", "hf://me/net/onnx/my model.onnx")
        run_sprat("info", other.url + "/blob")
        assert [token for _, token in server.requests] == ["Bearer secret"] * 2
        assert other.requests == [("/blob", None)] * 2

        # This endpoint is a prefix of the other's address, but not the same server.
        run_sprat("info", other.add("/again", affine.model.read_bytes()), env={"HF_ENDPOINT": other.url[:-1]})
        assert other.requests[-1] == ("/again", None)


def test_revision_and_external_data(server, affine, tmp_path):
    onnx.save(affine.proto, tmp_path / "m.onnx", save_as_external_data=True, location="m data.bin", size_threshold=0)
    server.add("/me/net/resolve/v2/m.onnx", (tmp_path / "m.onnx").read_bytes())
    assert "m data.bin" in run_sprat("info", "hf://me/net@v2/m.onnx", status=1).stderr
    server.add("/me/net/resolve/v2/m%20data.bin", (tmp_path / "m data.bin").read_bytes())
    run_sprat("check", affine.folder, "--model", "hf://me/net@v2/m.onnx")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("datasets/me/net/a/f", "/datasets/me/net/resolve/main/a/f"),
        ("spaces/me/net@v1/f", "/spaces/me/net/resolve/v1/f"),
        ("models/me/net/f@2", "/me/net/resolve/main/f%402"),
        ("me/net@refs/pr/3/a/f", "/me/net/resolve/refs%2Fpr%2F3/a/f"),
        ("datasets/me/net@refs/convert/parquet/f", "/datasets/me/net/resolve/refs%2Fconvert%2Fparquet/f"),
        ("me/net@work%2Fnew/f", "/me/net/resolve/work%2Fnew/f"),
    ],
)
def test_the_hubs_addresses(server, name, path):
    server.add(path, b"contents")
    assert fetched(f"hf://{name}") == b"contents"


def test_the_saved_token(server, tmp_path):
    server.add("/me/net/resolve/main/f", b"contents")
    for folder in tmp_path / "cache/huggingface", tmp_path / "home":
        folder.mkdir(parents=True)
        (folder / "token").write_text(f"in {folder.name}\n".replace(" ", "_"))
    for env in {}, {"HF_HOME": str(tmp_path / "home")}, {"HF_TOKEN": "given"}, {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}:
        fetched("hf://me/net/f", env=env)
    assert [token for _, token in server.requests] == ["Bearer in_huggingface", "Bearer in_home", "Bearer given", None]


def test_a_branch_is_checked_again_but_a_commit_is_not(server):
    commit = "0123456789" * 4
    for contents in b"old", b"new":
        for revision in "main", commit:
            server.add(f"/me/net/resolve/{revision}/f", contents, ETag=f'"{contents.hex()}"')
        assert (fetched("hf://me/net/f"), fetched(f"hf://me/net@{commit}/f")) == (contents, b"old")
    server.add("/me/net/resolve/main/f", b"not sent", ETag=f'"{b"new".hex()}"')
    assert fetched("hf://me/net/f") == b"new"
    server.add("/me/net/resolve/main/f", status=503)
    assert "using the cached" in run_sprat("fetch", "hf://me/net/f").stderr
    server.add("/me/net/resolve/main/f", status=404)
    run_sprat("fetch", "hf://me/net/f", status=1)


def test_a_large_files_tag_comes_with_its_redirect(server):
    blob = server.add("/blob", b"contents", ETag='"of the store"')
    server.add("/me/net/resolve/main/f", status=302, Location=blob, X_Linked_ETag='"of the file"')
    assert fetched("hf://me/net/f") == fetched("hf://me/net/f") == b"contents"
    assert [path for path, _ in server.requests].count("/blob") == 1


def test_a_mirror_that_gives_tags_only_for_head(server):
    for contents in b"old", b"old", b"new":
        server.add("/me/net/resolve/main/f", contents)
        server.tags["/me/net/resolve/main/f"] = contents.hex()
        assert fetched("hf://me/net/f") == contents
    assert len(server.requests) == 2


def test_offline(server):
    server.add("/me/net/resolve/main/f", b"contents")
    assert "HF_HUB_OFFLINE" in run_sprat("fetch", "hf://me/net/f", env={"HF_HUB_OFFLINE": "1"}, status=1).stderr
    assert fetched("hf://me/net/f") == fetched("hf://me/net/f", env={"HF_HUB_OFFLINE": "true"})
    assert len(server.requests) == 1


def test_too_many_requests(server):
    server.refusals = 1
    assert fetched(server.add("/a/f", b"contents")) == b"contents" and len(server.requests) == 2


def serve_with_data(server, proto, folder, **headers):
    folder.mkdir()
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name in "m.onnx", "data":
        server.add(f"/me/net/resolve/main/{name}", (folder / name).read_bytes(), **headers)


def test_bad_external_data_is_not_kept(server, affine, tmp_path):
    serve_with_data(server, affine.proto, tmp_path / "files", ETag='"same"')
    server.add("/me/net/resolve/main/data", b"short", ETag='"same"')
    assert "cut off" in run_sprat("info", "hf://me/net/m.onnx", status=1).stderr
    assert downloads(tmp_path) == []


def test_a_new_graph_never_runs_on_old_weights(server, affine, tmp_path):
    serve_with_data(server, affine.proto, tmp_path / "files", ETag='"1"')
    run_sprat("info", "hf://me/net/m.onnx")
    server.add("/me/net/resolve/main/m.onnx", (tmp_path / "files/m.onnx").read_bytes(), ETag='"2"')
    server.add("/me/net/resolve/main/data", status=503)
    for env in {}, {"HF_HUB_OFFLINE": "1"}:
        assert "external data" in run_sprat("info", "hf://me/net/m.onnx", env=env, status=1).stderr


def test_external_data_of_subgraphs_and_attributes(server, tmp_path):
    make, values = onnx.helper, np.float32([1, 2, 3])
    result = [make.make_tensor_value_info("z", onnx.TensorProto.FLOAT, [3])]
    constant = make.make_node("Constant", [], ["z"], value=onnx.numpy_helper.from_array(values, "in_attribute"))
    weights = [onnx.numpy_helper.from_array(-values, "in_branch")]
    branches = {
        "then_branch": make.make_graph([constant], "then", [], result),
        "else_branch": make.make_graph([make.make_node("Neg", ["in_branch"], ["z"])], "else", [], result, weights),
    }
    outputs = [make.make_empty_tensor_value_info("y")]
    model = make_model([make.make_node("If", ["x"], ["y"], **branches)], {"x": np.array(True)}, outputs, {})
    external = {"all_tensors_to_one_file": False, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **external)
    for name in "m.onnx", "in_attribute", "in_branch":
        server.add(f"/a/{name}", (tmp_path / name).read_bytes())
    run_sprat("bench", server.url + "/a/m.onnx", "--steps", 1, "--device", "ref")
    assert len(downloads(tmp_path)) == 3


def test_external_data_stays_in_the_folder(server, affine, tmp_path):
    onnx.save(affine.proto, tmp_path / "m.onnx", save_as_external_data=True, location="XXXdata", size_threshold=0)
    server.add("/data", b"x" * 48)
    run_sprat("bench", server.add("/a/m.onnx", (tmp_path / "m.onnx").read_bytes().replace(b"XXX", b"../")), status=1)
    assert [path for path, _ in server.requests] == ["/a/m.onnx"]


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"status": 404, "body": b"gone"}, "HTTP 404"),
        ({"status": 401}, "HF_TOKEN"),
        ({"body": b"\x08\x07" * 50, "Content_Length": 1000}, "download failed"),
        ({"body": b""}, "empty"),
        ({"body": b"<p>Sign in", "Content_Type": "text/html; charset=utf-8"}, "HTML"),
        ({"body": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"}, "LFS"),
        ({"status": 302, "Location": "/m.onnx"}, "redirects"),
        ({"status": 302, "Location": "file:///nowhere/m.onnx"}, "refused a redirect"),
    ],
)
def test_a_bad_download_is_not_kept(server, affine, tmp_path, page, cause):
    url = server.add("/m.onnx", **page)
    assert cause in run_sprat("info", url, status=1).stderr
    assert downloads(tmp_path) == []
    run_sprat("info", server.add("/m.onnx", affine.model.read_bytes()))


def test_malformed_addresses(server):
    for url in (
        "hf://owner",
        "hf://owner/repo",
        "hf://owner/repo/",
        "hf://datasets/a/b",
        "hf://a/b@/f",
        "hf://a/b@refs/pr/3",
        server.url,
        server.url + "/folder/",
    ):
        assert url in run_sprat("info", url, status=1).stderr
    assert server.requests == []


def test_https_checks_the_certificate(server, affine, tmp_path):
    pem = tmp_path / "server.pem"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with Server(pem) as secure:
        url, trust = secure.add("/m.onnx", affine.model.read_bytes()), {"SSL_CERT_FILE": str(pem)}
        assert "certificate" in run_sprat("info", url, status=1).stderr
        run_sprat("check", affine.folder, "--model", url, env=trust)
        downgrade = secure.add("/plain", status=302, Location=server.add("/m.onnx", affine.model.read_bytes()))
        assert "not HTTPS" in run_sprat("info", downgrade, status=1, env=trust).stderr
    assert server.requests == []


def test_a_terminal_gets_a_progress_bar(server, affine):
    reader, terminal = pty.openpty()
    url = server.add("/m.onnx", affine.model.read_bytes())
    subprocess.run([PROGRAM, "info", url], stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    assert b"###] 100%" in os.read(reader, 65536)
    os.close(reader)
    os.close(terminal)


def test_python_takes_urls(server, affine, tmp_path):
    import sprat

    server.add("/me/net/resolve/main/m.onnx", affine.model.read_bytes())
    np.testing.assert_array_equal(sprat.compile("hf://me/net/m.onnx")(x=affine.x, b=affine.b)["y"], affine.y)
    assert sprat.InferenceSession("hf://me/net/m.onnx").get_inputs()[0].name == "x"
    with pytest.raises(OSError, match="HTTP 404"):
        sprat.load("hf://me/net/other.sprat")
    with pytest.raises(sprat.DamagedError):
        sprat.compile(server.add("/cut.onnx", affine.model.read_bytes()[:90]))
    assert downloads(tmp_path) == [sprat.fetch("hf://me/net/m.onnx")]
