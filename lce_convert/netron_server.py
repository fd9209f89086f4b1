"""Show a .tflite in Netron, served on loopback."""

from dataclasses import dataclass

from lce_convert import flatbuffer
from lce_convert.errors import UsageError
from lce_convert.flatbuffer.reader import FileOrContent, content_of

LOOPBACK = "127.0.0.1"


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
    """Serve the file until `stop()` or the end of the process, and print the address."""
    import netron

    content = content_of(tflite)
    flatbuffer.read(content)
    try:
        # Netron puts the name into its page as it is, so it gets a fixed one.
        _, port = netron.serve(
            "model.tflite", bytearray(content), address=(LOOPBACK, port), browse=browse
        )
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"Cannot serve on port {port}: {error}. Choose another, or none."
        ) from error
    server = Preview(int(port or 0))
    print(f"Netron is at {server.url}", flush=True)
    return server
