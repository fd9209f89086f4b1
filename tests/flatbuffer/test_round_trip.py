import io
import zipfile

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from networks import K, chain

from lce_convert import flatbuffer
from lce_convert.flatbuffer import table
from lce_convert.flatbuffer.schema import schema


@pytest.fixture
def stock():
    content = tf.lite.TFLiteConverter.from_keras_model(chain((32,), K.Dense(4))).convert()
    return schema.ModelT.InitFromPackedBuf(content, 0)


def rewritten(raw, trailer=b""):
    builder = flatbuffers.Builder()
    builder.Finish(raw.Pack(builder), b"TFL3")
    content = flatbuffer.write(flatbuffer.read(bytes(builder.Output()) + trailer))
    return content, schema.ModelT.InitFromPackedBuf(content, 0)


def metadata(raw):
    return {entry.name: bytes(raw.buffers[entry.buffer].data) for entry in raw.metadata}


def test_metadata_tensor_order_and_attached_files_are_kept(stock):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("labels.txt", "cat")
    content, again = rewritten(stock, archive.getvalue())
    assert len(metadata(stock)) > 1
    assert (metadata(again), again.description) == (metadata(stock), stock.description)
    names = [[tensor.name for tensor in raw.subgraphs[0].tensors] for raw in (stock, again)]
    assert names[0] == names[1]
    assert zipfile.ZipFile(io.BytesIO(content)).read("labels.txt") == b"cat"


def test_blockwise_scales_are_kept_though_no_op_reads_them(stock):
    tensors, scales = stock.subgraphs[0].tensors, np.float16([[1], [2], [3], [4]])
    stock.buffers.append(table("Buffer", data=scales.view(np.uint8).ravel()))
    tensors.append(table("Tensor", shape=[4, 1], type=1, buffer=len(stock.buffers) - 1))
    blocks = table("BlockwiseQuantization", scales=len(tensors) - 1, zeroPoints=-1, blockSize=32)
    kind = schema.QuantizationDetails.BlockwiseQuantization
    kernel = tensors[stock.subgraphs[0].operators[0].inputs[1]]
    kernel.quantization = table("QuantizationParameters", details=blocks, detailsType=kind)
    edited = flatbuffer.read(rewritten(stock)[0]).copy()  # so that the tensors are numbered anew
    again = schema.ModelT.InitFromPackedBuf(flatbuffer.write(edited), 0)
    graph = again.subgraphs[0]
    kept = graph.tensors[graph.operators[0].inputs[1]].quantization.details
    assert (kept.blockSize, kept.zeroPoints) == (32, -1)
    assert bytes(again.buffers[graph.tensors[kept.scales].buffer].data) == scales.tobytes()
