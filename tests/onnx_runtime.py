"""Checking an exported file with the `onnx` package, and running it in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import zgrad
from zgrad.onnx.exporting import tensors_in

# What zgrad's exports of runs may use. onnx-mlir, which IBM's compiler is built on, takes each.
COMPILABLE = """
    Abs Add And ArgMax Cast Concat Cos CumSum Div Equal Erf Expand Floor Gather GatherElements Gelu
    Gemm Greater GreaterOrEqual Identity IsNaN LayerNormalization Less LessOrEqual Log MatMul Max
    Min Mod Mul Neg Not Or Pow Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum
    Relu Reshape ScatterElements Shape Sigmoid Sign Sin Slice Softmax Sqrt Squeeze Sub Tanh
    Transpose Unsqueeze Where
"""


def operators(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def assert_compilable(path):
    """Within onnx-mlir's stated limits."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
    assert [(x.domain, x.version <= 22) for x in model.opset_import] == [("", True)]
    unknown = set(operators(path)) - set(COMPILABLE.split())
    assert not unknown, unknown
    graph, kinds = model.graph, onnx.TensorProto
    types = {x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    assert types <= {kinds.FLOAT, kinds.DOUBLE, kinds.INT64, kinds.INT32, kinds.BOOL}
    constants = {x.name for x in graph.initializer}
    for node in graph.node:
        assert not {x.name for x in node.attribute} & {"allowzero", "start", "end", "keepdims"}
        assert node.op_type != "Slice" or node.input[3] in constants


class Exported:
    """A file that passes the checker, as a function of tensors by position or by name."""

    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs = [port.name for port in self.session.get_inputs()]
        self.outputs = [port.name for port in self.session.get_outputs()]
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def __call__(self, *args, **named):
        given = dict(zip(self.inputs, tensors_in(args), strict=False)) | named
        return self.session.run(None, {name: np.asarray(x) for name, x in given.items()})

    @zgrad.no_grad()
    def assert_agrees(self, function, *args):
        results = self(*args)
        for result, expected in zip(results, tensors_in(function(*args)), strict=True):
            assert_close(result, expected.numpy())


def assert_close(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
