"""A network in Chromium, as generated C in WebAssembly and as a file on LiteRT.js."""

import contextlib
import functools
import gzip
import json
import shutil
import subprocess
import threading
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright

LITERT_JS = "@litertjs/core@2.5.3"
_MODULES = {
    f"@litertjs/{x}": f"./node_modules/@litertjs/{x}/dist/index.js" for x in ("core", "wasm-utils")
}
_TIMES = """async () => {
  const { loadLiteRt, loadAndCompile, Tensor } = await import("@litertjs/core");
  await loadLiteRt("node_modules/@litertjs/core/wasm/");
  const model = await loadAndCompile("model.tflite", { accelerator: "wasm" });
  const network = await (await import("./network.js")).loadNetwork("network.wasm");
  const image = Float32Array.from({ length: 64 }, (_, i) => Math.sin(i));
  const calls = {
    ours: async () => network(image),
    peer: async () => {
      const input = new Tensor(image, [1, 8, 8, 1]), [output] = await model.run(input);
      const scores = output.toTypedArray().slice();
      input.delete(), output.delete();
      return scores;
    },
  };
  const [ours, peer] = [await calls.ours(), await calls.peer()];
  if (!ours.every((x, i) => Math.abs(x - peer[i]) < 1e-3)) throw new Error(`${ours} or ${peer}`);
  const best = { ours: Infinity, peer: Infinity };
  for (let round = 0; round < 10; round++) {
    for (const [name, call] of Object.entries(calls)) {
      const start = performance.now();
      for (let i = 0; i < 1000; i++) await call();
      best[name] = Math.min(best[name], performance.now() - start);
    }
  }
  const fetched = performance.getEntriesByType("resource").map((x) => new URL(x.name).pathname);
  return [best, fetched];
}"""


@contextlib.contextmanager
def page_of(site: Path, name: str = "index.html") -> Iterator[Any]:
    """In a browser that reaches only the server of this folder."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=str(site))
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            chromium = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=[offline]
            )
            (page := chromium.new_page()).goto(f"http://127.0.0.1:{server.server_port}/{name}")
            yield page
        finally:
            server.shutdown()


def measure(site: Path) -> dict[str, Any]:
    """The site has the example's files, and a model.tflite for the target `litert`."""
    subprocess.run(["npm", "install", "--silent", "--prefix", site, LITERT_JS], check=True)
    imports = json.dumps({"imports": _MODULES})
    (site / "both.html").write_text(f'<script type="importmap">{imports}</script>')
    with page_of(site, "both.html") as page:
        microseconds, fetched = page.evaluate(_TIMES)
    results = {name: {"us": us, "bytes": 0, "gzipped": 0} for name, us in microseconds.items()}
    for path in {site / name[1:] for name in fetched if "favicon" not in name}:
        own = results["ours" if path.stem == "network" else "peer"]
        own["bytes"] += path.stat().st_size
        own["gzipped"] += len(gzip.compress(path.read_bytes()))
    return results
