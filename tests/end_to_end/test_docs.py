"""The manual's code runs, prints what the manual shows, and its reference is complete."""

import argparse
import importlib
import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from networks import K, chain, noise, small_cnn
from tools import ROOT, need, output_of, with_pytorch

import lce_convert
from lce_convert.cli import arguments
from lce_convert.common.diagnostics import Code
from lce_convert.options import KEYWORDS
from lce_convert.passes import BUILT_IN
from lce_convert.pipeline import pass_list

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"^```(python|py|sh|c)\n(.*?)^```\n(?:```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL
)


IN_PYTORCH = """import torch
model = torch.nn.Sequential(torch.nn.Conv2d(3, 64, 3), torch.nn.ReLU(), torch.nn.Conv2d(64, 8, 3))
samples = torch.randn(32, 3, 10, 10)
"""


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def sure_of_its_classes():
    """As a trained model is. Rounding would change most answers of an untrained one."""
    model = small_cnn()
    lean = np.float32([100, *[0] * 9])
    last = K.Dense(10, bias_initializer=tf.keras.initializers.Constant(lean))
    return chain(model.input_shape[1:], *model.layers, last)


def can_import_all_of(code):
    """A block that is marked `py` needs a package that users install themselves."""
    return all(map(find_spec, re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE)))


def unmentioned(page, names):
    code = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / page).read_text()))
    return set(names) - set(re.findall(r"[\w-]+", code))


@each_page([page for page in PAGES if BLOCK.search(page.read_text())])
def test_the_code_runs(page, cli, capfd, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "kernels")  # as `pip install ./kernels` would
    model = sure_of_its_classes()
    (images,) = noise(model, rng, 16)
    model.save("model.h5")
    model.save("saved_model")
    np.save("samples.npy", images)
    np.save("labels.npy", model(images).numpy().argmax(axis=1))
    Path("model.tflite").write_bytes(lce_convert.convert(model))
    scope = {"model": model, "images": images, "__name__": __name__}
    for language, code, shown in BLOCK.findall(page.read_text()):
        if "import torch" in code:
            with_pytorch("-c", IN_PYTORCH + code)
        elif language == "python" or (language == "py" and can_import_all_of(code)):
            capfd.readouterr()
            exec(code, scope)
            assert not shown or capfd.readouterr().out == shown
        if language == "c":
            Path("main.c").write_text(code)
        for line in re.findall(r"^hf (download .*)", code, re.MULTILINE):
            output_of(Path(sys.executable).with_name("hf"), *line.split())
        for line in re.findall(r"^lce-convert (.*)", code, re.MULTILINE):
            status, _, errors = cli(*shlex.split(line, comments=True))
            assert status == 0, errors
        if code.startswith("cc "):
            output_of("sh", "-ec", code.replace("cc", need("cc"), 1))


@each_page(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_a_table_cell_is_no_sentence_about_itself():
    for page in PAGES:
        assert not re.findall(r"\| (?:It|This|These|They) .*", page.read_text()), page.name


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_every_flag_is_described():
    parser = argparse.ArgumentParser(add_help=False, conflict_handler="resolve")
    for define in arguments._COMMANDS.values():
        define(parser)
    flags = re.findall(r"--[\w-]+", parser.format_help())
    assert len(flags) > 20
    assert not unmentioned("command-line.md", flags)


def test_every_code_and_folder_is_described():
    assert not unmentioned("size.md", [code.value for code in Code])
    folders = [path.parent.name.lstrip("_") for path in ROOT.glob("lce_convert/*/__init__.py")]
    assert not unmentioned("architecture.md", folders)


def test_every_pass_and_option_is_described():
    names = [name for kind in BUILT_IN for name in (kind.name, *pass_list.options_of(kind))]
    assert not unmentioned("passes.md", names)


def test_every_public_name_is_described():
    assert not unmentioned("python.md", [*lce_convert.__all__, *KEYWORDS])
    for name in ("graph", "flatbuffer", "testing"):
        public = importlib.import_module(f"lce_convert.{name}").__all__
        assert not unmentioned("writing-a-pass.md", public)
