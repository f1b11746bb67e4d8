"""PyTorch's own `OpInfo`, `ModuleInfo` and `OptimizerInfo` samples, from the installed package.

A sample *passes* if zgrad gives PyTorch's dtypes, shapes, values and gradients. It is *refused* if
zgrad raises an error, and *wrong* otherwise. A name *passes whole* if every sample of each of its
variants passes. Floats may differ by 0.01% of their tensor's largest element.
Samples are float32, or of another dtype for an op that does not take that. Modules run with
their dropout off. Optimizers take five steps, and again with any `foreach` or `fused`.
"""

import collections
import contextlib
import functools
import inspect
import warnings

import hypothesis
import pytest
import torch

import zgrad
from parity.torch_samples import (
    WrongResultError,
    compare,
    compare_kinds,
    compare_values,
    each_tensor,
    gradients,
    in_float64,
    member,
    ported,
    verdict,
)

with warnings.catch_warnings(), torch.random.fork_rng():
    warnings.simplefilter("ignore")
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db
    from torch.testing._internal.common_optimizers import optim_db

hypothesis.settings.load_profile("seeded")  # those imports load a profile of their own

# Their values are random or not set. Only dtypes and shapes are compared, and they are not counted.
WITHOUT_VALUES = """
    alpha_dropout bernoulli cauchy dropout dropout2d dropout3d empty empty_like exponential
    feature_alpha_dropout fractional_max_pool2d fractional_max_pool3d geometric log_normal
    multinomial new_empty normal rand_like randint randint_like randn randn_like resize_ resize_as_
    rrelu uniform
""".split()  # noqa: SIM905
# Vectors are unique only up to their signs or phases, so their magnitudes are compared. Those that
# only fill an SVD's basis are not unique at all, and are left out.
UP_TO_SIGNS = ["linalg.eig", "linalg.eigh", "linalg.svd", "svd"]
# Where docs/reference/differences.md says that zgrad means to differ. They are not counted.
DIFFERENT = {
    "cholesky_inverse": "the factor's gradient is zero in the triangle that is not read",
    "cholesky_solve": "the factor's gradient is zero in the triangle that is not read",
    "linalg.norm.subgradients_at_zero": "a zero matrix's spectral norm has another subgradient",
}


def prepared(name, input):
    """PyTorch's gradient of the CTC loss holds only through the `log_softmax` that it assumes."""
    return input.log_softmax(-1) if "ctc" in name.lower() else input


def function_of(op):
    if inspect.isfunction(op.op) and "torch.testing" in op.op.__module__:
        return ported(op.op)
    with contextlib.suppress(AttributeError):
        if callable(function := member(op.name)):
            return function
    return getattr(zgrad.Tensor, op.name)


def check_op(op, sample):
    def run(framework, function, input, args, kwargs):
        result = function(prepared(op.name, input), *args, **kwargs)
        if op.name.endswith("svd"):
            (u, s, v), rank = result, result[1].size(-1)
            result = u[..., :rank], s, (v if op.name == "svd" else v.mT)[..., :rank]
        if op.name in UP_TO_SIGNS:
            result = [part.abs() for part in result]
        return result, functools.partial(gradients, framework, result, [input, args, kwargs])

    arguments = each_tensor(torch.Tensor.detach, (sample.input, sample.args, sample.kwargs))
    is_random = op.name.rpartition(".")[2] in WITHOUT_VALUES or sample.kwargs.get("dropout_p")
    ours, our_gradients = run(zgrad, function_of(op), *ported(arguments))
    theirs, their_gradients = run(torch, op.op, *arguments)
    compare_kinds("result", ours, theirs)
    if is_random:
        return
    compare_values("result", ours, theirs)
    if op.supports_autograd:
        compare_kinds("gradients", found := our_gradients(), expected := their_gradients())
        try:
            compare_values("gradients", found, expected)
        except WrongResultError:
            # Where large terms cancel, either side's float32 rounding may be to blame. So float64
            # decides, on the scale of the call's largest gradient.
            exact = run(torch, op.op, *in_float64(arguments))[1]()
            scale = max(float(x.abs().nan_to_num(0, 0).max()) for x in exact if x.numel())
            compare_values("gradients", found, exact, max(scale, 0.1))


def op_verdict(op):
    try:
        function_of(op)
    except AttributeError:
        return "refused", "absent"
    takes = op.supported_dtypes("cpu")
    dtype = next((x for x in (torch.float32, torch.complex64, torch.int64) if x in takes), None)
    if dtype is None:
        return "refused", "it has no samples for a CPU"
    learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = op.sample_inputs("cpu", dtype, requires_grad=learns and dtype != torch.int64)
    return verdict(functools.partial(check_op, op), samples)


def check_module(info, training, sample):
    made, call = sample.constructor_input, sample.forward_input
    ours = getattr(zgrad.nn, info.module_cls.__name__)(*ported(made.args), **ported(made.kwargs))
    theirs = info.module_cls(*made.args, **made.kwargs)
    sides = [
        (zgrad, ours, *ported((call.args, call.kwargs))),
        (torch, theirs, call.args, call.kwargs),
    ]
    ours.float(), theirs.float()
    if info.is_lazy:
        for _, module, args, kwargs in sides:
            module(*args, **kwargs)
    ours.load_state_dict(ported(theirs.state_dict()))
    outcomes = []
    for framework, module, args, kwargs in sides:
        for part in module.train(training).modules():  # whose random numbers would differ
            if isinstance(part, framework.nn.Dropout | framework.nn.MultiheadAttention):
                part.eval()
        result = module(*(prepared(info.name, x) for x in args[:1]), *args[1:], **kwargs)
        named = [value for _, value in sorted(module.named_parameters())]
        grads = gradients(framework, result, [args, kwargs, named])
        outcomes.append([result, grads, dict(sorted(module.state_dict().items()))])
    for what, *pair in zip(["result", "gradients", "state"], *outcomes, strict=True):
        compare(what, *pair)


def module_verdict(info):
    torch.manual_seed(0)
    samples = (
        (training, sample)
        for training in ([True, False] if info.train_and_eval_differ else [True])
        for sample in info.module_inputs_func(info, "cpu", torch.float32, True, training)
    )
    return verdict(lambda pair: check_module(info, *pair), samples)


def trained(framework, kind, options, info, start):
    """The weights after five steps on a smooth loss."""
    weights = [framework.nn.Parameter(x.clone()) for x in start]
    optimizer = kind(weights, **options)

    def closure():
        optimizer.zero_grad()
        loss = sum(((x - 2) ** 2 + x.sin()).sum() for x in weights)
        loss.backward()
        for x in weights if info.only_supports_sparse_grads else ():
            x.grad = x.grad.to_sparse()
        return loss

    for _ in range(5):
        optimizer.step(closure)
    return weights


def check_optimizer(info, options):
    # A line search compares losses, which float32 cannot tell apart near their minimum.
    dtype = torch.float64 if options.get("line_search_fn") else torch.float32
    start = list(torch.randn(2, 4, 3, dtype=dtype, generator=torch.Generator().manual_seed(0)))
    name = info.optim_cls.__name__
    ours = trained(zgrad, getattr(zgrad.optim, name), ported(options), info, ported(start))
    compare(f"weights with {options}", ours, trained(torch, info.optim_cls, options, info, start))


def optimizer_verdict(info):
    ways = [{}, *({name: True} for name in info.supported_impls if name != "differentiable")]
    samples = [{**x.kwargs, **way} for x in info.optim_inputs_func(device="cpu") for way in ways]
    return verdict(functools.partial(check_optimizer, info), samples)


@pytest.mark.parametrize(
    ("database", "judge", "least"),
    [(op_db, op_verdict, 420), (module_db, module_verdict, 110), (optim_db, optimizer_verdict, 15)],
    ids=["ops", "modules", "optimizers"],
)
def test_none_is_wrong_and_enough_pass_whole(database, judge, least):
    found, surprises = collections.defaultdict(set), {}
    for entry in database:
        word, why = judge(entry)
        variant = getattr(entry, "full_name", entry.name)
        found[entry.name].add(word)
        if (word == "wrong") != (variant in DIFFERENT):
            surprises[variant] = word, why
    assert surprises == {}
    whole = [name for name in found if found[name] == {"pass"}]
    counted = [name for name in whole if name.rpartition(".")[2] not in WITHOUT_VALUES]
    print(f"{len(counted)} of {len(found)} pass whole")
    assert len(counted) >= least


def test_a_wrong_value_or_gradient_is_found(monkeypatch):
    (op,) = (op for op in op_db if op.name == "sin")
    for wrong in (lambda x: x.sin() * 1.001, lambda x: x.sin().detach() + (x - x.detach())):
        monkeypatch.setattr(zgrad, "sin", wrong)
        assert op_verdict(op)[0] == "wrong"
