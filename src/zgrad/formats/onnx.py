"""Writing an ONNX file. It takes only `protobuf`, since the `onnx` package has no s390x wheel."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from zgrad.backends.dtypes import BY_NUMPY, DType
from zgrad.backends.storage import Array
from zgrad.formats.extras import extra_library
from zgrad.formats.files import replacing
from zgrad.version import __version__

LARGEST_INLINE = 2**31 - 2**26  # protobuf stops at 2 GB, and the nodes need room too
_SMALLEST_EXTERNAL = 1024  # shape inference reads the small tensors
_ALIGNMENT = 1 << 16  # of external tensors, so that a reader can map them
_IR_VERSIONS = {13: 7, 14: 7, 15: 8, 16: 8, 17: 8, 18: 8, 19: 9, 20: 9, 21: 10, 22: 10}
OPSETS = tuple(_IR_VERSIONS)

ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9,
    "float16": 10, "float64": 11, "uint32": 12, "uint64": 13, "bfloat16": 16,
}  # fmt: skip

# The fields of onnx.proto that zgrad writes, as name:number:type. A star marks a repeated one.
_MESSAGES = {
    "Model": "ir_version:1:int64 producer_name:2:string producer_version:3:string graph:7:Graph"
    " opset_import:8:Opset* metadata_props:14:Entry*",
    "Opset": "domain:1:string version:2:int64",
    "Entry": "key:1:string value:2:string",
    "Graph": "node:1:Node* name:2:string initializer:5:Tensor* input:11:Port* output:12:Port*",
    "Node": "input:1:string* output:2:string* name:3:string op_type:4:string"
    " attribute:5:Attribute*",
    "Attribute": "name:1:string f:2:float i:3:int64 s:4:string ints:8:int64* strings:9:string*"
    " type:20:int32",
    "Tensor": "dims:1:int64* data_type:2:int32 name:8:string raw_data:9:bytes"
    " external_data:13:Entry* data_location:14:int32",
    "Port": "name:1:string type:2:Type",
    "Type": "tensor_type:1:TensorType",
    "TensorType": "elem_type:1:int32 shape:2:Shape",
    "Shape": "dim:1:Dim*",
    "Dim": "dim_value:1:int64 dim_param:2:string",
}


class Operator(NamedTuple):
    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]


class Port(NamedTuple):
    """An input or an output. A size that varies has a name in place of a number."""

    name: str
    dtype: DType
    shape: Sequence[int | str]


class Graph(NamedTuple):
    operators: Sequence[Operator]
    initializers: Mapping[str, Array]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    opset: int


def write(graph: Graph, path: Path, metadata: Mapping[str, str]) -> None:
    """Weights that do not fit in the file go to one beside it, whose name ends in `.data`."""
    model = model_class()(
        ir_version=_IR_VERSIONS[graph.opset],
        producer_name="zgrad",
        producer_version=__version__,
        opset_import=[{"domain": "", "version": graph.opset}],
        metadata_props=_entries(metadata),
        graph={
            "name": "main",
            "node": list(map(_node, graph.operators)),
            "input": list(map(_port, graph.inputs)),
            "output": list(map(_port, graph.outputs)),
        },
    )
    with ExitStack() as files:
        file, data_path = files.enter_context(replacing(path)), path.with_name(f"{path.name}.data")
        is_large = sum(array.nbytes for array in graph.initializers.values()) > LARGEST_INLINE
        data = files.enter_context(replacing(data_path)) if is_large else None
        for name, array in graph.initializers.items():
            kind = ELEMENT_TYPES[BY_NUMPY[array.dtype]._name]
            if data and array.nbytes >= _SMALLEST_EXTERNAL:
                content = _stored_in(data, data_path.name, array)
            else:
                content = {"raw_data": _little_endian(array)}
            model.graph.initializer.add(name=name, dims=array.shape, data_type=kind, **content)
        file.write(model.SerializeToString())


def _little_endian(array: Array) -> bytes:
    return array.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}", copy=False).tobytes()


def _stored_in(file: BinaryIO, name: str, array: Array) -> dict[str, Any]:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    place = {"location": name, "offset": str(file.tell()), "length": str(array.nbytes)}
    file.write(_little_endian(array))
    return {"data_location": 1, "external_data": _entries(place)}


def _entries(table: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in table.items()]


def _node(operator: Operator) -> dict[str, Any]:
    return {
        "op_type": operator.op_type,
        "name": operator.outputs[0],
        "input": operator.inputs,
        "output": operator.outputs,
        "attribute": [{"name": name, **_attribute(x)} for name, x in operator.attributes.items()],
    }


def _attribute(value: Any) -> dict[str, Any]:
    if isinstance(value, float):
        return {"type": 1, "f": float(np.float32(value))}
    if isinstance(value, int):
        return {"type": 2, "i": int(value)}
    if isinstance(value, str):
        return {"type": 3, "s": value}
    if value and isinstance(value[0], str):
        return {"type": 8, "strings": value}
    return {"type": 7, "ints": value}


def _port(port: Port) -> dict[str, Any]:
    dims = [{"dim_param" if isinstance(size, str) else "dim_value": size} for size in port.shape]
    tensor_type = {"elem_type": ELEMENT_TYPES[port.dtype._name], "shape": {"dim": dims}}
    return {"name": port.name, "type": {"tensor_type": tensor_type}}


@functools.cache
def model_class() -> Any:
    descriptors, factory, pools = (
        extra_library("onnx", f"google.protobuf.{name}")
        for name in ("descriptor_pb2", "message_factory", "descriptor_pool")
    )
    messages = [{"name": name, "field": list(_fields(text))} for name, text in _MESSAGES.items()]
    pool = pools.DescriptorPool()
    pool.Add(descriptors.FileDescriptorProto(name="onnx.proto", message_type=messages))
    return factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


def _fields(text: str) -> Iterator[dict[str, Any]]:
    for name, number, kind in (field.split(":") for field in text.split()):
        label, kind = "LABEL_REPEATED" if "*" in kind else "LABEL_OPTIONAL", kind.rstrip("*")
        typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
        yield {"name": name, "number": int(number), "label": label, **typed}
