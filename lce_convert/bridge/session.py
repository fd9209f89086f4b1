"""Run a GraphDef on the CPU."""

from typing import Any

import tensorflow as tf


def open_session(graph_def: Any) -> tf.compat.v1.Session:
    # Shapes that were recorded for another batch size, and devices that are not here, must go.
    for node in graph_def.node:
        node.device = ""
        for name in ("_output_shapes", "_class"):
            if name in node.attr:
                del node.attr[name]
    graph = tf.Graph()
    with graph.as_default():
        tf.import_graph_def(graph_def, name="")
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    options = config.graph_options.rewrite_options
    options.cpu_layout_conversion = options.NCHW_TO_NHWC  # most CPU kernels are channels-last only
    options.min_graph_nodes = -1
    options.remapping = options.arithmetic_optimization = options.OFF  # they round differently
    return tf.compat.v1.Session(graph=graph, config=config)
