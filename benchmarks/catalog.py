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
# TFLite Micro with CMSIS-NN on MLPerf Tiny's own files. page.md gives the method.
MICRO_COLUMNS = ("M0+", "M4", "M55", "RAM", "Flash")
MICRO = {
    "Keyword spotting": (29_005_240, 7_699_440, 1_815_938, 24_432, 113_820),
    "Image classification": (97_566_880, 29_865_720, 4_916_250, 56_608, 158_380),
    "Visual wake words": (86_896_880, 24_116_680, 6_574_375, 102_320, 393_172),
    "Anomaly detection": (1_763_160, 583_840, 286_531, 4_192, 336_860),
}
WORK = Path(__file__).parent.parent / "build/bench"


def converters_of(name: str) -> list[str]:
    return [converter for converter in CONVERTERS if converter != "lce" or name not in BEYOND_LCE]
