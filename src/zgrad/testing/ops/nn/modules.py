"""Records of modules that have no functional form."""

import math
from typing import Any

import numpy as np

from zgrad.testing.ops.records import Call, Op, constant, mask, real


def _parameter(framework: Any, name: str, like: Any, *shape: int) -> Any:
    """Fixed by its name, so that both frameworks and a definition get the same values."""
    reach = 1 / math.sqrt(math.prod(shape[1:]))
    values = np.random.default_rng(list(name.encode())).uniform(-reach, reach, shape)
    return framework.tensor(values).to(like.dtype)


class ModuleOp(Op):
    """A sample's first argument holds the constructor's keywords; the others go to the module."""

    def function(self, framework: Any) -> Any:
        kind = super().function(framework)

        def run(settings: dict[str, Any], input: Any, *args: Any, **kwargs: Any) -> Any:
            module = kind(**settings, dtype=input.dtype).requires_grad_(False)
            for name, parameter in module.named_parameters():
                parameter.copy_(_parameter(framework, name, input, *parameter.shape))
            result = module(input, *args, **kwargs)
            return tuple(y for y in result if y is not None) if type(result) is tuple else result

        return run


def _convolved(framework: Any, name: str, x: Any, outputs: int, size: int, stride: int = 1) -> Any:
    weight = _parameter(framework, f"{name}.weight", x, outputs, x.size(1), size, size)
    bias = _parameter(framework, f"{name}.bias", x, outputs)
    return framework.nn.functional.conv2d(x, weight, bias, stride, size // 2)


def _residual_block(framework: Any, settings: dict[str, int], x: Any, time: Any) -> Any:
    functional, outputs, y = framework.nn.functional, settings["out_channels"], x

    def affine(name: str, *more: int) -> tuple[Any, Any]:
        weight = _parameter(framework, f"block.{name}.weight", x, outputs, *more)
        return weight, _parameter(framework, f"block.{name}.bias", x, outputs)

    for n in (1, 2):
        y = _convolved(framework, f"block.conv{n}", y, outputs, 3)
        y = functional.group_norm(y, settings["num_groups"], *affine(f"norm{n}"))
        if n == 1 and time is not None:
            shift = functional.linear(functional.silu(time), *affine("time_proj", time.size(1)))
            y = y + shift[:, :, None, None]
        y = functional.silu(y)
    same = x.size(1) == outputs
    return y + (x if same else _convolved(framework, "block.shortcut", x, outputs, 1))


def _unet_down(framework: Any, settings: dict[str, int], x: Any, time: Any = None) -> Any:
    skip = _residual_block(framework, settings, x, time)
    return _convolved(framework, "downsample", skip, skip.size(1), 3, 2), skip


def _unet_up(framework: Any, settings: dict[str, int], x: Any, skip: Any, time: Any = None) -> Any:
    rows, columns = ([i // 2 for i in range(size)] for size in skip.shape[2:])
    joined = framework.cat([x[:, :, rows][:, :, :, columns], skip], 1)
    return _residual_block(framework, settings, joined, time)


_DOWN = {"in_channels": 2, "out_channels": 2, "num_groups": 1}
_UP = {"in_channels": 1, "skip_channels": 2, "out_channels": 4, "num_groups": 2}
_HEADS = {"embed_dim": 4, "num_heads": 2}
_LAYER = {"d_model": 4, "nhead": 2, "dim_feedforward": 3, "dropout": 0.0, "layer_norm_eps": 0.1}
_PRE_NORM = {**_LAYER, "norm_first": True, "batch_first": True, "activation": "gelu", "bias": False}
_SHORT, _LONG = real(3, 2, 4), real(5, 2, 4)

OPS: list[Op] = [
    ModuleOp(
        "nn.MultiheadAttention",
        [
            Call(_HEADS, _SHORT, _LONG, _LONG, attn_mask=constant(3, 5)),
            Call(
                {**_HEADS, "kdim": 3, "vdim": 2}, _SHORT, real(5, 2, 3), real(5, 2, 2), None, False
            ),
            Call(
                {**_HEADS, "add_bias_kv": True, "add_zero_attn": True},
                *(_SHORT, _LONG, _LONG, mask(2, 5)),
                average_attn_weights=False,
            ),
            Call({**_HEADS, "bias": False}, real(2, 4), real(3, 4), real(3, 4)),
        ],
        [
            Call({**_HEADS, "num_heads": 3}, _SHORT, _LONG, _LONG),
            Call(_HEADS, _SHORT, _LONG, _SHORT),
            Call(_HEADS, _SHORT, _LONG, _LONG, attn_mask=constant(5, 3)),
        ],
    ),
    ModuleOp(
        "nn.TransformerEncoderLayer",
        [Call(_LAYER, _LONG, constant(5, 5)), Call(_PRE_NORM, _LONG, None, constant(5, 2))],
        [Call({**_LAYER, "activation": "tanh"}, _SHORT)],
    ),
    ModuleOp(
        "nn.TransformerDecoderLayer",
        [
            Call(_LAYER, _SHORT, _LONG, constant(3, 3), constant(3, 5)),
            Call(_PRE_NORM, real(3, 4), real(5, 4), memory_key_padding_mask=constant(5)),
        ],
        [Call({**_LAYER, "activation": "tanh"}, _SHORT, _LONG)],
    ),
    ModuleOp(
        "nn.UNetDownBlock",
        [
            Call(_DOWN, real(1, 2, 4, 4)),
            Call({**_DOWN, "out_channels": 3, "time_features": 3}, real(2, 2, 3, 3), real(2, 3)),
        ],
        [Call(_DOWN, real(2, 4, 4)), Call(_DOWN, real(1, 2, 4, 4), real(1, 3))],
        definition=_unet_down,
    ),
    ModuleOp(
        "nn.UNetUpBlock",
        [
            Call(_UP, real(1, 1, 2, 2), real(1, 2, 4, 4)),
            Call({**_UP, "time_features": 3}, real(2, 1, 3, 1), real(2, 2, 5, 2), real(2, 3)),
        ],
        [Call(_UP, real(1, 1, 2, 2), real(1, 2, 5, 4)), Call(_UP, real(1, 2, 2), real(2, 4, 4))],
        definition=_unet_up,
    ),
]
