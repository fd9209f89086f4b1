"""Guard softplus, which MLIR lowers to `log(exp(x) + 1)` and so makes infinite from 89 on.

This works on the protobuf, so that it also reaches the bodies of loops.

Before: Softplus(x)
After:  Maximum(x, Softplus(Minimum(x, 20)))
"""

from typing import Any

import tensorflow as tf

from lce_convert.bridge.protos import Body

_LINEAR_FROM = 20  # where softplus is x, to the last bit


def guard_overflows(graph_def: Any) -> None:
    for body in Body.each(graph_def):
        for node in [node for node in body.nodes if node.op == "Softplus"]:
            dtype = tf.as_dtype(node.attr["T"].type)
            x = node.input[0]
            limit = body.add("Const", node, [], dtype=dtype)
            limit.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(_LINEAR_FROM, dtype))
            capped = body.add("Minimum", node, [x, body.tensor(limit)], T=dtype)
            node.input[0] = body.tensor(capped)
            whole = body.add("Maximum", node, [body.tensor(node), x], T=dtype)
            body.reroute(body.tensor(node), body.tensor(whole))
