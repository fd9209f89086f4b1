"""What ops are like. A group has TensorFlow's names for the graph, and LiteRT's for the file.

What a single runtime does with an op is no trait, and stands with its target.
"""

Ops = frozenset[str]


def named(names: str) -> Ops:
    return frozenset(names.split())


def of_files(group: Ops) -> list[str]:
    """The ops of a group without TensorFlow's names, which a custom op may have."""
    return sorted(filter(str.isupper, group))


# Each element of the result is one of the first operand's.
RESHAPES = named("Reshape ExpandDims Squeeze  RESHAPE EXPAND_DIMS SQUEEZE")
LAYOUTS = RESHAPES | named("Transpose  TRANSPOSE")
MOVES = LAYOUTS | named("MaxPool  MAX_POOL_2D")
SLICES = named("Slice StridedSlice  SLICE STRIDED_SLICE")
SHUFFLES = named("SpaceToDepth DepthToSpace  SPACE_TO_DEPTH DEPTH_TO_SPACE")
REPEATS = named("""
    Tile MirrorPad ResizeNearestNeighbor ReverseV2
    TILE MIRROR_PAD RESIZE_NEAREST_NEIGHBOR REVERSE_V2""")
PICKS = MOVES | SLICES | SHUFFLES | REPEATS

# These move elements too, but not only the first operand's.
VIEWS = RESHAPES | named("BITCAST")  # the result shares its operand's memory
PADS = named("Pad PadV2  PAD PADV2")
JOINS = named("ConcatV2 Pack  CONCATENATION PACK")
SPLITS = named("Split SplitV Unpack  SPLIT SPLIT_V UNPACK")
LOOKUPS = named("GatherV2  GATHER EMBEDDING_LOOKUP")
SPARSE_LOOKUPS = named("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN")

# Each element of the result depends only on those in the same place.
SUMS = named("Add AddV2 Sub  ADD SUB")
ARITHMETIC = SUMS | named("Mul  MUL")
DIVISIONS = named("RealDiv DivNoNan  DIV")
EXTREMES = named("Minimum Maximum  MINIMUM MAXIMUM")
CHOICES = named("Select SelectV2  SELECT SELECT_V2")
CASTS = named("Cast  CAST")
RELUS = named("Relu Relu6  RELU RELU6 RELU_N1_TO_1")
ROUNDINGS = named("Sign Round Rint Floor Ceil  SIGN ROUND FLOOR CEIL")
ORDERINGS = named("Less LessEqual Greater GreaterEqual  LESS LESS_EQUAL GREATER GREATER_EQUAL")
EQUALITIES = named("Equal NotEqual  EQUAL NOT_EQUAL")
COMPARISONS = ORDERINGS | EQUALITIES
ELEMENTWISE = ARITHMETIC | DIVISIONS | EXTREMES | CHOICES | RELUS | ROUNDINGS | COMPARISONS
ELEMENTWISE |= named("""
    Abs Cos Elu Erf Exp Log Log1p LogicalAnd LogicalNot LogicalOr Neg Pow Reciprocal Rsqrt Sigmoid
    Sin Softplus Sqrt Square Tanh
    ABS ATAN2 BITWISE_XOR COS DEQUANTIZE ELU EXP FLOOR_DIV FLOOR_MOD GELU HARD_SWISH LEAKY_RELU LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC NEG POW PRELU QUANTIZE RELU_0_TO_1 RIGHT_SHIFT RSQRT
    SIN SQRT SQUARE SQUARED_DIFFERENCE TANH""")
COMMUTATIVE = EXTREMES | EQUALITIES | named("Add AddV2 Mul LogicalAnd LogicalOr")

# As functions of one operand, where the others are constants.
JUMPS = ROUNDINGS | ORDERINGS
BATCH_NORMS = named("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
AFFINE = ARITHMETIC | BATCH_NORMS | named("RealDiv Neg BiasAdd")
MONOTONE = JUMPS | AFFINE | RELUS | EXTREMES | CHOICES | CASTS
MONOTONE |= named("Bsign Identity LeakyRelu LogicalNot")

# These multiply an operand with a kernel. A file's plain layers take a bias and an activation too.
PRODUCTS = named("MatMul BatchMatMulV2 BatchMatMulV3")
PLAIN_LAYERS = named("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED")
WEIGHTED = PRODUCTS | PLAIN_LAYERS
WEIGHTED |= named("""
    Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Einsum
    TRANSPOSE_CONV CONV_3D CONV_3D_TRANSPOSE BATCH_MATMUL""")
UNITS_LAST = named("DEPTHWISE_CONV_2D CONV_3D CONV_3D_TRANSPOSE BATCH_MATMUL")  # or nearly
RECURRENT = named("UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM WHILE")

# These combine the elements of a window, or of some axes.
AVERAGES = named("Sum Mean AvgPool AvgPool3D  SUM MEAN AVERAGE_POOL_2D")
PROBABILITIES = named("SOFTMAX LOGISTIC")

# The size of the result depends on the values.
SEARCHES = named("WHERE UNIQUE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5")

# No pass looks into these.
CALLS = named("PartitionedCall StatelessWhile StatelessIf StatelessCase")
TF1_CONTROL = named("Switch Merge Enter")
