"""Records of the ops that make tensors, random ones too, and of casts."""

from typing import Any

from zgrad.testing.ops.records import (
    Call,
    Named,
    Op,
    Values,
    below,
    complex_,
    constant,
    mask,
    positive,
    real,
)

_INT8, _UINT16, _INT32, _HALF = map(Named, ("int8", "uint16", "int32", "float16"))
_SIZES = [
    Call(2, 3),
    Call(()),
    Call((0, 2), layout=Named("strided"), pin_memory=False),
    Call(size=(2,), dtype=_UINT16),
]
_BAD_SIZES = [Call(2, -1), Call(1.5)]
_MODELS = [Call(constant(2, 3)), Call(mask(0)), Call(below(3), dtype=_HALF)]
_DATA = [Call(2.5), Call([[1, 2], [3, 4]]), Call([]), Call([True, 1j]), Call([1.9], dtype=_INT8)]
_WORDS = [below(2**31, 2, 4, low=-(2**31)), below(2**31, 1)]


BIT_CASTS = [Call(words, dtype) for words in _WORDS for dtype in (_INT8, _UINT16, _INT32)]


# For each method, lists of arguments that it takes, and one that it refuses.
_FILLS: dict[str, Any] = {
    "random_": ([(5,), (-3, 3)], (3, 3)),
    "bernoulli_": ([(), (0.2,), (Values((3,), 0, 1, differentiable=False),)], (1.5,)),
    "geometric_": ([(0.3,)], (0,)),
    "exponential_": ([(), (2,)], (-1,)),
    "log_normal_": ([(0, 0.5)], (0, -1)),
    "cauchy_": ([(), (1, 0.5)], (0, -1)),
}


OPS = [
    *Op.each("zeros ones", _SIZES, _BAD_SIZES),
    *Op.each("zeros_like ones_like", _MODELS, [Call([1.0])]),
    Op(
        "full",
        [Call((2, 3), 7), Call((), True), Call((0,), 0.5), Call((2,), 1j)],
        [Call((2,), 300, dtype=_INT8), Call((2,), 1j, dtype=_HALF), Call((-1,), 0)],
    ),
    Op("full_like", [Call(*x.args, 1, **x.kwargs) for x in _MODELS], [Call([1.0], 1)]),
    Op("tensor", _DATA, [Call([[1], [2, 3]]), Call(["one"]), Call([1j], dtype=_HALF)]),
    Op("as_tensor", [*_DATA, Call(real(2, 3))], [Call([[1], [2, 3]]), Call(["one"])]),
    Op(
        "arange",
        [Call(5), Call(0), Call(5, 0, -2), Call(0, 1, 0.3), Call(3, dtype=_HALF)],
        [Call(0, 5, 0), Call(5, 0)],
    ),
    Op(
        "linspace",
        [Call(-1, 1, 5), Call(2, 3, 1), Call(0, 1j, 3), Call(4.9, 0, 9, dtype=_INT8)],
        [Call(0, 1, -1)],
    ),
    Op("eye", [Call(3), Call(2, 3, dtype=_INT8), Call(0)], [Call(-1)]),
    Op(
        "nn.Parameter",
        [Call(constant(2, 3)), Call(constant()), Call(below(5, 2), requires_grad=False)],
        [Call(below(5, 2)), Call(mask(2))],
        observe=lambda fw, leaf: (leaf.detach(), fw.tensor([leaf.requires_grad, leaf.is_leaf])),
    ),
    Op(
        "Tensor.to",
        [
            Call(real(2, 3), real()),
            Call(real(2), "cpu", non_blocking=True, copy=True),
            Call(real(), complex_()),
            Call(constant(2, 3), _INT8),
            Call(constant(0), dtype=_HALF),
            Call(below(9, 3, low=-9), _UINT16),
        ],
        [Call(real(2), [1])],
        takes_halves=False,
    ),
    Op(
        "Tensor.copy_",
        [Call(real(2, 3), real(3)), Call(real(), real()), Call(real(0), below(3, 1))],
        [Call(real(2), real(3))],
    ),
    Op("Tensor.fill_", [Call(real(2, 3), 2), Call(real(2), real())], [Call(real(2), real(2))]),
    *Op.each(
        "hann_window hamming_window blackman_window bartlett_window",
        [Call(6), Call(5, periodic=False), Call(1), Call(0)],
        [Call(-1), Call(2, dtype=Named("int64"))],
    ),
    Op("logspace", [Call(-1, 2, 4), Call(0, 3, 1, base=2), Call(0, 1, 0)], [Call(0, 1, -1)]),
    *Op.each(
        "tril_indices triu_indices",
        [Call(3, 4), Call(4, 3, -1), Call(2, 2, 5, dtype=Named("int32")), Call(0, 2)],
        [Call(-1, 2)],
    ),
    Op(
        "broadcast_shapes",
        [Call((2, 1), (3,), ()), Call(0, (1, 1))],
        [Call((2,), (3,))],
        observe=lambda framework, shape: framework.tensor(list(shape)),
    ),
    Op(
        "normal",
        [Call(constant(2, 3), 0.0), Call(constant(), 0), Call(2, 0, (2, 0)), Call(2, 0, size=(3,))],
        [Call(real(2), -1), Call(real(2), positive(3)), Call(0, 1)],
        random_samples=[Call(constant(2, 1), constant(3)), Call(1, constant(2)), Call(0, 1, (3,))],
    ),
    Op(
        "poisson",
        [Call(constant(0))],
        [Call(Values((2,), -2, -1))],
        random_samples=[Call(constant(4))],
    ),
    Op(
        "randint_like",
        [Call(real(2, 3), 1), Call(real(), 4, 5), Call(real(2), high=1, dtype=Named("int8"))],
        [Call(real(2), 3, 3), Call(real(2)), Call(mask(2), 3)],
        random_samples=[Call(below(3, 4), -5, 5)],
    ),
    *(
        Op(
            f"Tensor.{name}",
            [Call(constant(0, 3), *accepted[-1])],
            [Call(real(2), *refused)],
            random_samples=[Call(constant(2, 3), *args) for args in accepted],
        )
        for name, (accepted, refused) in _FILLS.items()
    ),
]
