"""Running the samples of PyTorch's own test suite on both frameworks."""

import functools
import types
import warnings

import numpy as np
import torch

import zgrad

REFUSALS = (AttributeError, IndexError, NotImplementedError, RuntimeError, TypeError, ValueError)


class WrongResultError(Exception):
    """zgrad gave a result, and it is not PyTorch's."""


def each_tensor(change, value, changed=None):
    """The arguments with each tensor changed once, so that one that repeats still does."""
    changed = {} if changed is None else changed
    if isinstance(value, dict):
        return {key: each_tensor(change, item, changed) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [each_tensor(change, item, changed) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, torch.Tensor) and id(value) not in changed:
        changed[id(value)] = change(value).requires_grad_(value.requires_grad)
    return changed.get(id(value), value)


def ported(value):
    return _ported_setting(each_tensor(_ported_tensor, value))


def _ported_setting(value):
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return getattr(zgrad, str(value).removeprefix("torch."))
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, dict):
        return {key: _ported_setting(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_ported_setting, value))
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        return _ported_layer(value)
    if isinstance(value, torch.nn.Module):
        return getattr(zgrad.nn, type(value).__name__)(**_settings(value))
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType):
        return _ported_function(value)
    return value


def _ported_layer(layer):
    attention, first = layer.self_attn, layer.linear1
    sizes = attention.embed_dim, attention.num_heads, first.out_features
    options = layer.dropout.p, ported(layer.activation), layer.norm1.eps, attention.batch_first
    return zgrad.nn.TransformerEncoderLayer(
        *sizes, *options, layer.norm_first, first.bias is not None
    )


def _settings(module):
    names = getattr(module, "__constants__", ())
    return {"p" if name == "norm" else name: getattr(module, name) for name in names}


def _ported_tensor(tensor):
    """A copy, with the same strides and the same memory around it."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.layout != torch.strided:
        return _ported_tensor(tensor.to_dense()).to_sparse()
    if tensor.dtype == torch.bfloat16:
        return _ported_tensor(tensor.float()).bfloat16()
    if not tensor.numel():
        return zgrad.from_numpy(tensor.numpy().copy())
    size = tensor.element_size()
    memory = tensor.as_strided([tensor.untyped_storage().nbytes() // size], [1], 0).numpy().copy()
    offset, strides = tensor.storage_offset(), tensor.stride()
    return zgrad.from_numpy(memory).as_strided(tensor.shape, strides, offset).detach()


def _ported_function(function):
    """One of PyTorch's functions by its name, or a test's own with `torch` meaning zgrad."""
    if "torch.testing" not in (function.__module__ or ""):
        homes = (zgrad.nn.functional, zgrad) if "nn" in function.__module__ else (zgrad,)
        return getattr(
            next((x for x in homes if hasattr(x, function.__name__)), zgrad), function.__name__
        )
    names = function.__globals__ | {"torch": zgrad, "wrapper_set_seed": _called}
    return types.FunctionType(
        function.__code__, names, None, function.__defaults__, function.__closure__
    )


def _called(function, *args, **kwargs):
    return function(*args, **kwargs)


def member(path):
    return functools.reduce(getattr, path.split("."), zgrad)


def leaves(value):
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [x for item in value for x in leaves(item)] if isinstance(value, list | tuple) else [value]
    )


def is_tensor(value):
    return isinstance(value, torch.Tensor | zgrad.Tensor)


def _numbers(value):
    if not is_tensor(value):
        return np.asarray(value)
    value = value.detach().to_dense() if value.is_sparse else value.detach()
    return (value.float() if "bfloat16" in str(value.dtype) else value).numpy(force=True)


def _kind(value):
    return (str(value.dtype).partition(".")[2], *value.shape) if is_tensor(value) else value is None


def compare_kinds(what, ours, theirs):
    kinds, expected = ([_kind(x) for x in leaves(side)] for side in (ours, theirs))
    if kinds != expected:
        raise WrongResultError(f"{what}: got {kinds}, expected {expected}")


def compare_values(what, ours, theirs, least_scale=0.1):
    """Floats may differ by 0.01% of their tensor's largest finite one, or of `least_scale`."""
    for a, b in zip(map(_numbers, leaves(ours)), map(_numbers, leaves(theirs)), strict=True):
        if b.dtype.kind in "fc":
            limit = 1e-4 * np.abs(b[np.isfinite(b)]).max(initial=least_scale)
            agree = np.allclose(a, b, rtol=0, atol=limit, equal_nan=True)
        else:
            agree = np.array_equal(a, b)
        if not agree:
            raise WrongResultError(f"{what}: got {a.ravel()[:6]}, expected {b.ravel()[:6]}")


def compare(what, ours, theirs):
    compare_kinds(what, ours, theirs)
    compare_values(what, ours, theirs)


def in_float64(value):
    return each_tensor(lambda x: (x.double() if x.dtype == torch.float32 else x).detach(), value)


def gradients(framework, results, inputs):
    """Those of a fixed, uneven weighting of the results. An unused input's is zero."""
    variables = [x for x in leaves(inputs) if is_tensor(x) and x.requires_grad]
    total, random = 0, np.random.default_rng(0)
    for y in filter(is_tensor, leaves(results)):
        y = y.to_dense() if y.is_sparse else y
        y = framework.view_as_real(y.resolve_conj()) if y.is_complex() else y
        weights = framework.from_numpy(np.asarray(random.uniform(0.5, 1.5, tuple(y.shape))))
        total = total + (y * weights).sum() if y.requires_grad else total
    found = [None] * len(variables)
    if variables and is_tensor(total):
        found = framework.autograd.grad(total, variables, allow_unused=True)
    return [
        framework.zeros_like(x) if g is None else g for x, g in zip(variables, found, strict=True)
    ]


def verdict(check, samples):
    """ "pass", or the first wrong result, or else the first refusal, as a word and a reason."""
    outcome = ("refused", "there are no samples")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for number, sample in enumerate(samples):
            outcome = outcome if number else ("pass", "")
            try:
                check(sample)
            except WrongResultError as error:
                return "wrong", f"sample {number}: {error}"
            except REFUSALS as error:
                if outcome[0] == "pass":
                    outcome = "refused", f"sample {number}: {error!r}"
    return outcome
