import os
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from networks import K, chain
from tools import ROOT, need, output_of, with_pytorch

import lce_convert
from lce_convert import flatbuffer

EXAMPLES = ROOT / "examples"
FIGURES = r"([\d,]+) +([\d.]+)% +\d+ us"
SCORES = """async ([file, images]) => {
    const network = await (await import("./network.js")).loadNetwork(file);
    return images.map((image) => [...network(image)]);
}"""
DRAWINGS = {
    "0": [(128, 30), (80, 70), (70, 160), (125, 225), (180, 170), (180, 80), (128, 30)],
    "1": [(135, 30), (128, 225)],
    "2": [(75, 60), (120, 30), (165, 70), (140, 140), (80, 220), (190, 222)],
    "3": [(75, 45), (150, 32), (165, 70), (120, 115), (180, 165), (160, 215), (80, 222)],
    "6": [(150, 30), (90, 90), (75, 180), (125, 225), (180, 190), (155, 140), (85, 150)],
}


def printed(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def rows(text, pattern):
    """Each line's label, and its numbers."""
    found = re.findall(rf"^(\S+(?: --data)?) +{pattern}$", text, re.MULTILINE)
    return {label: [float(n.replace(",", "")) for n in numbers] for label, *numbers in found}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    clean = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    command = [sys.executable, EXAMPLES / "digits.py", folder]
    return folder, subprocess.run(command, capture_output=True, text=True, env=clean)


@pytest.mark.xdist_group("demo")
def test_the_demo_is_quiet_and_keeps_its_accuracy_in_a_twentieth_of_the_size(demo):
    _, done = demo
    assert (done.returncode, done.stderr) == (0, "")
    before, after = rows(done.stdout, FIGURES).values()
    assert after[0] < before[0] / 20
    assert before[1] > 95
    assert abs(after[1] - before[1]) < 0.4


@pytest.mark.xdist_group("demo")
def test_the_readme_shows_what_the_demo_prints(demo):
    """Training and timing vary by machine, and so do the runtimes that are there to verify on."""

    def words(text):
        steady = re.sub(r"Ran on: .*| Rounding flipped .*", "", text)
        return re.sub(r"\d[\d,.e+-]*", "0", steady).split()

    shown = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert words(shown) == words(demo[1].stdout.partition("\n")[2])
    for name, (size, *_) in rows(demo[1].stdout, FIGURES).items():
        assert rows(shown, FIGURES)[name][0] == pytest.approx(size, rel=0.02)


@pytest.mark.xdist_group("demo")
def test_the_demos_network_matches_keras_on_an_emulated_cortex_m4(demo, cli):
    folder, _ = demo
    need("arm-none-eabi-gcc"), need("qemu-system-arm")
    assert cli(folder / "model.h5", "--format", "c", "-o", folder / "network")[0] == 0
    script = EXAMPLES / "firmware/emulate.py"
    assert re.search(
        r"accuracy is 9[5-9]", printed(script, folder / "network", folder / "test.npz")
    )
    images = np.load(folder / "test.npz")["x_test"]
    scores = runpy.run_path(script)["emulate"](folder / "network", images).outputs
    wanted = tf.keras.models.load_model(folder / "model.h5")(images).numpy()
    assert np.sort(np.abs(scores - wanted).max(axis=1))[-4] < 1e-4  # rounding may flip a sign


def assert_it_ignores_a_tap_and_a_second_finger(page, box):
    session = page.context.new_cdp_session(page)

    def touch(kind, *places):
        points = [
            {"x": box["x"] + x, "y": box["y"] + y, "id": i} for i, (x, y) in enumerate(places)
        ]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})

    def ink(x, y):
        pixel = f"getContext('2d').getImageData({x}, {y}, 1, 1).data"
        return page.evaluate(f"[...document.querySelector('canvas').{pixel}]")

    page.mouse.click(box["x"] + 20, box["y"] + 20)
    assert page.locator("output").inner_text() == ""
    touch("Start", (130, 30))
    touch("Start", (130, 30), (30, 200))
    for y in (80, 150, 225):
        touch("Move", (130, y), (30 + y // 10, 200))
    touch("End")
    page.wait_for_selector("output:text('1')")
    assert (ink(130, 100)[3], ink(40, 200)[3], ink(20, 20)[3]) == (255, 0, 0)
    assert 80 < np.mean(ink(130, 100)[:3]) < 180  # so it shows on black and on white


@pytest.mark.xdist_group("demo")
def test_the_demos_network_reads_a_drawing_in_a_browser(demo, cli):
    folder, _ = demo
    need("clang"), need("wasm-ld"), need("chromium")
    page_of = runpy.run_path(ROOT / "benchmarks/browser.py")["page_of"]
    assert (
        cli(folder / "model.h5", "--format", "c", "--no-verify", "-o", folder / "network")[0] == 0
    )
    build = runpy.run_path(EXAMPLES / "browser/build.py")["build"]
    build(folder / "network", folder / "site")
    build(folder / "network", folder / "site/plain", "-DLCE_PLAIN")
    images = np.load(folder / "test.npz")["x_test"]
    with page_of(folder / "site") as page:
        tuned, plain = (
            np.float32(page.evaluate(SCORES, [file, images.reshape(len(images), -1).tolist()]))
            for file in ("network.wasm", "plain/network.wasm")
        )
        page.wait_for_selector("body.ready")
        box, read = page.locator("canvas").bounding_box(), []
        for first, *rest in DRAWINGS.values():
            page.mouse.move(box["x"] + first[0], box["y"] + first[1])
            page.mouse.down()
            for x, y in rest:
                page.mouse.move(box["x"] + x, box["y"] + y)
            page.mouse.up()
            read.append(page.locator("output").inner_text())
            page.click("button")
        assert_it_ignores_a_tap_and_a_second_finger(page, box)
        (folder / "site/network.wasm").unlink()
        page.reload()
        page.wait_for_selector("text=The network did not load")
    assert sum(map(str.__eq__, read, DRAWINGS)) >= len(DRAWINGS) - 1, read
    np.testing.assert_array_equal(tuned, plain)
    wanted = tf.keras.models.load_model(folder / "model.h5")(images).numpy()
    assert np.sort(np.abs(tuned - wanted).max(axis=1))[-4] < 1e-4  # rounding may flip a sign


def test_building_for_the_browser_loses_nothing_and_explains_its_mistakes(cli, tmp_path):
    need("clang"), need("wasm-ld")
    chain((4,), K.Dense(2)).save(tmp_path / "m.h5")
    assert (
        cli(tmp_path / "m.h5", "--format", "c", "--no-verify", "-o", tmp_path / "network")[0] == 0
    )
    (tmp_path / "index.html").write_text("mine")
    script = EXAMPLES / "browser/build.py"
    assert "Kept your own" in printed(script, "network", ".", cwd=tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
    assert (tmp_path / "network.wasm").exists()
    assert "usage" in printed(script, "--help")
    for arguments in ((), ("nowhere", "site"), ("network", "m.h5")):
        done = subprocess.run(
            [sys.executable, script, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode
        assert "error: " in done.stderr
        assert "Traceback" not in done.stderr


def test_the_manuals_page_runs_an_lstm_on_litert_js(tmp_path):
    need("chromium")
    browser = runpy.run_path(ROOT / "benchmarks/browser.py")
    output_of(need("npm"), "install", "--silent", "--prefix", tmp_path, browser["LITERT_JS"])
    model = chain((8, 8, 1), K.Reshape((8, 8)), K.LSTM(6), K.Dense(3, bias_initializer="ones"))
    (tmp_path / "web.tflite").write_bytes(lce_convert.convert(model, target="litert"))
    (page,) = re.findall(r"```html\n(.*?)```", (ROOT / "docs/browser.md").read_text(), re.DOTALL)
    (tmp_path / "index.html").write_text(page)
    with browser["page_of"](tmp_path) as shown:
        scores = shown.wait_for_selector("body:has-text(',')").inner_text().split(",")
    np.testing.assert_allclose(np.float32(scores), model(np.full((1, 8, 8, 1), -1.0))[0], atol=1e-4)


def test_the_pytorch_example_trains_and_converts_as_its_docstring_says(cli, tmp_path):
    script = EXAMPLES / "pytorch_digits.py"
    assert re.search(r"Accuracy in PyTorch: 9[5-9]", with_pytorch(script, tmp_path))
    command = re.search(r"^lce-convert (.*)", script.read_text(), re.MULTILINE)[1]
    status, report, _ = cli(*command.replace("FOLDER", str(tmp_path)).split())
    assert (status, "4 x 4 bits" in report) == (0, True)


def test_each_way_of_shrinking_shrinks_and_int8_costs_at_most_a_point():
    results = rows(printed(EXAMPLES / "shrink.py"), FIGURES)
    size, accuracy = results.pop("fuse_bsign")
    assert len(results) == 5
    assert all(smaller < 0.6 * size for smaller, _ in results.values())
    assert results["default"][1] == accuracy > 95
    assert min(results[f"default,quantize{how}"][1] for how in ("", " --data")) >= accuracy - 1


@pytest.mark.oldest
def test_the_recommender_keeps_its_loss_in_float16():
    results = rows(printed(EXAMPLES / "recommender.py"), r"([\d,]+) +([\d.]+)")
    (size, loss), (halved, later) = results["default"], results["cast_tables:dtype=float16"]
    assert halved < 0.6 * size
    assert later == pytest.approx(loss, rel=0.01)
    assert loss < 0.1


def test_the_plugin_installs_and_runs(tmp_path):
    source, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "plugin"), tmp_path / "site"
    printed("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    options = {"env": {**os.environ, "PYTHONPATH": str(site)}, "cwd": tmp_path}
    assert "pool_first (lossless)" in printed("-m", "lce_convert", "passes", **options)
    chain((8, 8, 3), K.Conv2D(4, 3, activation="tanh"), K.MaxPool2D()).save(tmp_path / "m.h5")
    text = printed("-m", "lce_convert", "m.h5", "--passes", "default,pool_first", **options)
    assert "Verified" in text
    file = flatbuffer.read((tmp_path / "m.tflite").read_bytes())
    assert [op.code for op in file.operators()] == ["CONV_2D", "MAX_POOL_2D", "TANH"]
