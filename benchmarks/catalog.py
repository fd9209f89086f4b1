"""What is measured."""

from pathlib import Path

ZOO = (
    *("QuickNetSmall", "QuickNet", "QuickNetLarge", "BiRealNet", "BinaryAlexNet", "XNORNet"),
    *("BinaryResNetE18", "BinaryDenseNet28", "BinaryDenseNet37Dilated", "DoReFaNet"),
    *("MeliusNet22", "RealToBinaryNet"),
)
BEYOND_LCE = ("DoReFaNet",)  # its converter fails: "cannot create std::vector larger than max_size"
REPORTED = ("MNIST", "BinaryNet", "MLP", "Conv1D")
ON_LITERT = ("BinaryNet", "MLP", "Conv1D", "QuickNet", "BiRealNet")
CONVERTERS = ("ours", "lce", "stock")
WORK = Path(__file__).parent.parent / "build/bench"


def converters_of(name: str) -> list[str]:
    return [converter for converter in CONVERTERS if converter != "lce" or name not in BEYOND_LCE]
