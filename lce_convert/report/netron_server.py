"""Show a .tflite in Netron, served on loopback."""

import os
from dataclasses import dataclass

from lce_convert import flatbuffer
from lce_convert.errors import UsageError
from lce_convert.flatbuffer.reader import FileOrContent, content_of

LOOPBACK = "127.0.0.1"
# Netron puts the name into its page as it is, and also serves every file beside it.
_NAME = f"{os.devnull}/model.tflite"


@dataclass(frozen=True)
class Preview:
    """A running server. In a notebook it shows as the page itself."""

    port: int

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def stop(self) -> None:
        import netron

        netron.stop((LOOPBACK, self.port))

    def __enter__(self) -> "Preview":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _repr_html_(self) -> str:
        return f'<iframe src="{self.url}" width="100%" height="800"></iframe>'


def preview(tflite: FileOrContent, *, port: int | None = None, browse: bool = False) -> Preview:
    """Serve the file until `stop()` or the next preview, and print the address."""
    import netron

    content = content_of(tflite)
    flatbuffer.read(content)
    netron.stop()  # its servers share one model, so an earlier address would show this one
    try:
        _, port = netron.serve(_NAME, bytearray(content), address=(LOOPBACK, port), browse=browse)
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"Cannot serve on port {port}: {error}. Choose another, or none."
        ) from error
    server = Preview(int(port or 0))
    print(f"Netron is at {server.url}", flush=True)
    return server
