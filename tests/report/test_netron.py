import re
import shutil
import signal
import socket
import subprocess
import sys
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

import pytest
from networks import K, chain, convert, small_cnn
from playwright.sync_api import sync_playwright

import lce_convert

pytestmark = pytest.mark.xdist_group("netron")

REFUSED_BY = """new Promise(done => {
    document.addEventListener("securitypolicyviolation", event => done(event.effectiveDirective));
    fetch("https://elsewhere.invalid").catch(() => setTimeout(done, 1000, "the network"));
})"""


@pytest.fixture(scope="module")
def content():
    return convert(small_cnn())


@pytest.fixture(scope="module")
def nodes_at():
    """The op of each node that Netron draws, in a browser that reaches only loopback."""
    chromium = shutil.which("chromium")
    assert chromium, "This test drives Chromium. Install it."
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])

        def nodes(url, is_ours=True, title=None):
            page, asked = browser.new_page(), []
            page.context.on("request", lambda request: asked.append(request.url))
            if not is_ours:
                page.context.add_cookies([{"name": "consent", "value": "1", "url": url}])
            page.clock.set_system_time("2020-01-01")  # Netron expires 180 days after its release
            page.goto(url)
            page.wait_for_selector("body.default .node-item-type", timeout=60_000)
            found = [node.text_content() for node in page.locator(".node-item-type text").all()]
            if is_ours:
                assert page.title() == title
                assert "thresholds" in page.locator("#canvas").text_content()
                assert [x for x in asked if not x.startswith((url, "blob:", "data:"))] == []
                assert page.context.cookies() == []
                page.goto(f"{url}/icon.png")  # the page itself forbids scripts from outside
                assert page.evaluate(REFUSED_BY) == "connect-src"
            return found

        yield nodes
        browser.close()


def test_the_command_serves_until_ctrl_c(content, nodes_at, tmp_path):
    (tmp_path / "<b>.tflite").write_bytes(content)
    line = [sys.executable, "-m", "lce_convert", "inspect", "<b>.tflite", "--netron"]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as command:
        try:
            url = next(m[0] for text in command.stdout if (m := re.search(r"http://\S+", text)))
            assert nodes_at(url, title="<b>.tflite").count("LceBconv2d") == 3
        finally:
            command.send_signal(signal.SIGTERM)
    assert command.returncode == 0


def test_a_dumped_graph_opens(nodes_at, tmp_path):
    import netron

    convert(small_cnn(), dump_dir=tmp_path)
    address = netron.serve(str(next(tmp_path.glob("*fuse_bsign.p*"))), address=("127.0.0.1", 0))
    try:
        assert nodes_at("http://{}:{}".format(*address), is_ours=False).count("Bsign") >= 3
    finally:
        netron.stop(address)


def test_a_preview_serves_the_model_alone(content, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("private")
    with lce_convert.preview(content) as server:
        assert server.url in capsys.readouterr().out
        assert f'src="{server.url}"' in server._repr_html_()
        assert urlopen(f"{server.url}/data/model.tflite").read() == content
        with pytest.raises(HTTPError, match="404"):
            urlopen(f"{server.url}/data/notes.txt")


def test_an_earlier_address_never_shows_a_later_model(content):
    first = lce_convert.preview(content, port=0)
    other = convert(chain((4,), K.Dense(2)))
    with lce_convert.preview(other, port=0), pytest.raises((URLError, ConnectionError)):
        urlopen(f"{first.url}/data/model.tflite")


def test_a_port_in_use_is_named(content):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(lce_convert.UsageError, match=f"port {port}"):
            lce_convert.preview(content, port=port)
