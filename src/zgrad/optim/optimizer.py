"""What all optimizers share: parameter groups, state and the loop over parameters."""

import copy
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from zgrad.backends import kernels
from zgrad.backends.context import context, in_phase
from zgrad.backends.dtypes import HALVES, DType, float32, float64, promote_types
from zgrad.backends.recording import give_up, on_host, only_once
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import enable_grad, no_grad
from zgrad.core.tensor import Tensor, clear_gradients, describe, wrap
from zgrad.ops.aliasing import check_writable
from zgrad.ops.sparse.coo_tensor import stored_values
from zgrad.ops.tensor.creation import zeros
from zgrad.ops.tensor.elementwise.complex_numbers import view_as_real

Options = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Options]
Pairs = list[tuple[Tensor, Tensor]]  # parameters with their gradients

_TAKES_CLOSURE = "passes a closure to an optimizer that defines its own step"
_MOVES_STATE = "saves or restores an optimizer's state"
_COUNTERS = ("step", "mu_product", "eta", "mu")  # float32, whatever the parameter is
_MASTER = "master_weight"  # a half-precision parameter in float32
_OWN_DTYPES = (*_COUNTERS, _MASTER)
# Past these, float32 cannot hold a gradient's squares and their products, or loses some that count.
_LARGEST_NORM, _LEAST_EPS = 2.0**30, 1e-16


class _Group(Options):
    """A replay would skip a change that a compiled step's own Python makes to an option."""

    def __setitem__(self, name: str, value: Any) -> None:
        give_up(f"sets an optimizer's {name!r}, which only its caller or a scheduler may do")
        super().__setitem__(name, value)

    def update(self, *args: Any, **options: Any) -> None:
        for name, value in dict(*args, **options).items():
            self[name] = value

    def __ior__(self, options: Any) -> "_Group":  # type: ignore[override, misc]
        self.update(options)
        return self


class Optimizer:
    """The base class of optimizers, which update parameters from their gradients.

    A subclass overrides `step`. A tensor that a group lists twice is updated once.

    Args:
        params: The tensors to train, or groups of them. A group is a dict with its tensors under
            "params", and any options that are to differ.
        defaults: The options of each group that does not give its own.

    Attributes:
        param_groups: A dict for each group, with its "params" and all its options. You may change
            an option between steps.
        state: A dict for each parameter, in which the optimizer keeps its running values.

    Example:
        >>> layer = nn.Linear(4, 3)
        >>> groups = [{"params": [layer.weight]}, {"params": [layer.bias], "lr": 0.5}]
        >>> [group["lr"] for group in zgrad.optim.SGD(groups, lr=0.1).param_groups]
        [0.1, 0.5]
    """

    def __init__(self, params: Parameters, defaults: Options) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: expected an iterable of tensors or of dicts, got one tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Options] = defaultdict(dict)
        self.param_groups: list[Options] = []
        listed: list[Any] = list(params)
        if not listed:
            raise ValueError(f"{name}: got an empty list of parameters")
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def __init_subclass__(cls) -> None:
        # A subclass's own step is a step too: the profile shows it as one, and it never offloads.
        if own_step := vars(cls).get("step"):

            @functools.wraps(own_step)
            def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
                with in_phase("step"):
                    if context.recorder is None or any((*args, *kwargs.values())):
                        give_up(_TAKES_CLOSURE)
                        return own_step(self, *args, **kwargs)
                    return self._step_on_host(lambda: own_step(self), copies_grads=True)

            cls.step = step  # type: ignore[method-assign]

    def add_param_group(self, param_group: Options) -> None:
        """Add parameters, with options of their own."""
        give_up("makes an optimizer, or adds parameters to one")
        name, given = type(self).__name__, param_group["params"]
        if isinstance(given, set):
            raise TypeError(
                f"{name}: a set's order changes between runs; give a list of parameters"
            )
        params = list(dict.fromkeys([given] if isinstance(given, Tensor) else given))
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise TypeError(
                    f"{name}: can only optimize tensors, got {type(parameter).__name__}"
                )
            if not parameter.is_leaf:
                raise ValueError(
                    f"{name}: can only optimize leaves, got a result of {parameter.grad_fn}"
                )
        if not set(params).isdisjoint(self._parameters()):
            raise ValueError(f"{name}: a parameter appears in more than one group")
        group = _Group({**self.defaults, **param_group, "params": params})
        self._check_options(group)
        self.param_groups.append(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient.

        Args:
            closure: A function that computes the loss and its gradients, and returns the loss. It
                is called first.

        Returns:
            What `closure` returned, or None if there is none.

        Example:
            >>> weight = nn.Parameter(zgrad.tensor(8.0))
            >>> optimizer = zgrad.optim.SGD([weight], lr=0.25)
            >>> weight.square().backward()
            >>> optimizer.step()
            >>> weight.item()
            4.0
        """
        loss = None
        if closure is not None:
            with enable_grad(), in_phase("forward"):
                loss = closure()
        if context.recorder is None:
            self._update_all()
        elif self._steps_by_kernels():
            context.recorder.watch_groups(self)
            context.recorder.watch(holds=self._steps_by_kernels)
            self._update_all()
        else:
            self._step_on_host(self._update_all, copies_grads=False)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the parameters' gradients, which would otherwise add up from step to step.

        Args:
            set_to_none: Whether to drop the gradients, or else fill them with zeros. `step` skips a
                parameter whose gradient is None.

        Example:
            >>> weight = nn.Parameter(zgrad.ones(2))
            >>> weight.sum().backward()
            >>> zgrad.optim.SGD([weight]).zero_grad(set_to_none=False)
            >>> weight.grad
            tensor([0., 0.])
        """
        if context.recorder is not None:
            context.recorder.watch_groups(self)
        clear_gradients(self._parameters(), set_to_none)

    def state_dict(self) -> Options:
        """Collect what the optimizer needs to resume, in a form that `zgrad.save` can write.

        Returns:
            A dict of the "state" and the "param_groups", in which each parameter is replaced by its
            number.

        Example:
            >>> saved = zgrad.optim.AdamW(nn.Linear(4, 3).parameters()).state_dict()
            >>> list(saved), saved["param_groups"][0]["params"]
            (['state', 'param_groups'], [0, 1])
        """
        give_up(_MOVES_STATE)
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {numbers[p]: dict(state) for p, state in self.state.items() if p in numbers},
            "param_groups": [
                {**group, "params": [numbers[parameter] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Options) -> None:
        """Take a copy of a saved state, with its options. An error changes nothing.

        Args:
            state_dict: What `state_dict` returned, for the same parameters in the same order.

        Example:
            >>> layer = nn.Linear(4, 3)
            >>> saved = zgrad.optim.AdamW(layer.parameters(), lr=0.5).state_dict()
            >>> optimizer = zgrad.optim.AdamW(layer.parameters())
            >>> optimizer.load_state_dict(saved)
            >>> optimizer.param_groups[0]["lr"]
            0.5
        """
        give_up(_MOVES_STATE)
        saved_groups = copy.deepcopy(state_dict["param_groups"])
        sizes = [[len(group["params"]) for group in x] for x in (self.param_groups, saved_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"load_state_dict: expected groups of sizes {sizes[0]}, got {sizes[1]}"
            )
        numbers = itertools.chain.from_iterable(group["params"] for group in saved_groups)
        state = {
            parameter: self._restored(state_dict["state"][number], parameter, number)
            for number, parameter in zip(numbers, self._parameters(), strict=True)
            if number in state_dict["state"]
        }
        self.state = defaultdict(dict, state)
        self.param_groups = [
            _Group({**self.defaults, **saved, "params": own["params"]})
            for own, saved in zip(self.param_groups, saved_groups, strict=True)
        ]

    def _update_all(self) -> None:
        work = [
            (group, [(p, grad) for p in group["params"] if (grad := p.grad) is not None])
            for group in self.param_groups
        ]
        for group, pairs in work:  # first, so that a refused step changes nothing
            for _, grad in pairs:
                if refusal := self._refusal(grad, group):
                    raise RuntimeError(f"{type(self).__name__}: {refusal}, got {describe(grad)}")
        with no_grad(), in_phase("step"):
            for group, pairs in work:
                self._update_group(group, pairs)

    def _update_group(self, group: Options, pairs: Pairs) -> None:
        eps = self._divisor_eps(group)
        for parameter, grad in pairs:
            self._check_operands(parameter, *(() if grad.is_sparse else (grad,)))
            state = self.state.get(parameter, {})
            grad = _in_working_dtype(grad, state, eps)
            if grad.is_sparse:
                self._update_sparse(parameter, grad, state, group)
            else:
                self._update_dense(parameter, grad, state, group)
            if state:
                self.state[parameter] = state

    def _update_dense(
        self, parameter: Tensor, grad: Tensor, state: Options, group: Options
    ) -> None:
        self._update(weight := master_weight(parameter, state), grad, state, group)
        if weight is not parameter:
            parameter.copy_(weight)

    def _divisor_eps(self, _group: Options, /) -> float | None:
        """If it divides by the root of the gradient's squares, the least that divisor can be."""
        return None

    def _steps_by_kernels(self) -> bool:
        """Whether its kernels alone, with no Python between them, can take any later step too."""
        return False

    def _step_on_host(self, step: Callable[[], Any], copies_grads: bool) -> None:
        """Have each replay call `step`, with that replay's gradients. It may keep only copies."""
        assert context.recorder is not None
        context.recorder.watch_groups(self)
        everything = self._parameters()
        pairs = [(p, grad) for p in everything if (grad := p.grad) is not None]
        if any(x.is_sparse for pair in pairs for x in pair):
            give_up("steps by a sparse gradient")
            step()
            return
        stepped = [parameter for parameter, _ in pairs]
        moved: dict[Tensor, Tensor | None] = {}

        def step_with(*arrays: Array) -> None:
            earlier, grads = [p._grad for p in everything], list(map(wrap, arrays[: len(stepped)]))
            clear_gradients(everything, set_to_none=True)
            for parameter, grad in zip(stepped, grads, strict=True):
                parameter._grad = grad.clone() if copies_grads else grad
            try:
                step()
                moved.clear()
                had = set(stepped)
                moved.update((p, p._grad) for p in everything if (p._grad is None) == (p in had))
                for parameter, grad in zip(stepped, grads, strict=True):
                    if (left := parameter._grad) is not None and left is not grad:
                        grad.copy_(left.detach())
            finally:
                for parameter, before in zip(everything, earlier, strict=True):
                    parameter._grad = before

        arrays = [grad._array for _, grad in pairs] + [p._array for p in stepped]
        on_host(step_with, *arrays, writes=len(arrays))
        for parameter, grad in moved.items():
            give_up("has an optimizer whose own step drops the gradients, or adds some")
            parameter.grad = grad
        context.recorder.hand_over(self, moved)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check_options(self, _group: Options, /) -> None:
        """Raise if a group's options make no sense."""

    def _check_not_negative(self, group: Options, *names: str) -> None:
        for name in names:
            if not group[name] >= 0:
                raise ValueError(
                    f"{type(self).__name__}: {name} must be at least 0, got {group[name]}"
                )

    def _check_betas(self, group: Options) -> None:
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(
                f"{type(self).__name__}: betas must be two numbers in [0, 1), got {group['betas']}"
            )

    def _refusal(self, grad: Tensor, _group: Options, /) -> str | None:
        """Why it cannot step by this gradient, if it cannot."""
        return "only SGD, Adagrad and SparseAdam take a sparse gradient" if grad.is_sparse else None

    def _check_operands(self, parameter: Tensor, *others: Tensor) -> None:
        name, array = type(self).__name__, parameter._array
        check_writable(name, parameter)
        for other in others:
            if other._array.shape != array.shape or (
                other._array.dtype != array.dtype and other.is_complex() != parameter.is_complex()
            ):
                raise RuntimeError(
                    f"{name}: a parameter is now {describe(parameter)}, but its gradient or state"
                    f" is {describe(other)}"
                )

    def _state_shape(self, _key: str, parameter: Tensor, /) -> tuple[int, ...]:
        return parameter.shape

    def _state_dtype(self, saved: Tensor, parameter: Tensor) -> DType:
        """A saved state keeps its precision, and gets at least its parameter's and float32's."""
        if type(self)._update is Optimizer._update:  # a user's step expects PyTorch's rule
            return parameter.dtype
        return promote_types(promote_types(saved.dtype, parameter.dtype), float32)

    def _restored(self, saved: Options, parameter: Tensor, number: int) -> Options:
        state = copy.deepcopy(saved)
        for key, value in state.items():
            if isinstance(value, Tensor) and key not in _COUNTERS and value.dtype._has_gradients:
                if value.ndim and value.shape != self._state_shape(key, parameter):
                    raise ValueError(
                        f"load_state_dict: parameter {number} is {describe(parameter)}, but its"
                        f" {key} is {describe(value)}"
                    )
                state[key] = value.to(self._state_dtype(value, parameter))
        return state

    def _update(self, _weight: Tensor, _grad: Tensor, _state: Options, _group: Options, /) -> None:
        """The weight has at least single precision, and the state takes the gradient's dtype."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def _update_sparse(
        self, _parameter: Tensor, _grad: Tensor, _state: Options, _group: Options, /
    ) -> None:
        raise NotImplementedError(f"{type(self).__name__} takes no sparse gradient")

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"


def _in_working_dtype(grad: Tensor, state: Options, eps: float | None) -> Tensor:
    """At least float32. Once squares need float64, the state moves to that and stays there."""
    buffers = [key for key in state if isinstance(state[key], Tensor) and key not in _OWN_DTYPES]
    held = {grad.dtype, *(state[key].dtype for key in buffers)}
    dtype = functools.reduce(promote_types, held - {float32}, float32)
    if eps is not None and dtype.to_real() is float32:
        norm = wrap(kernels.grad_norm(as_reals(stored_values(grad))._array)).item()
        if eps < _LEAST_EPS or norm > _LARGEST_NORM:
            dtype = promote_types(dtype, float64)
    if held == {dtype}:
        return grad
    state.update({key: state[key].to(dtype) for key in buffers})
    return grad.to(dtype)


def master_weight(parameter: Tensor, state: Options) -> Tensor:
    """What a step changes: the parameter or, for a half-precision one, a copy in float32.

    Steps too small for the parameter add up in the copy. It follows whatever else is written to it.
    """
    if parameter.dtype not in HALVES:
        return parameter
    if _MASTER not in state:
        with only_once():
            state[_MASTER] = parameter.float()
    master: Tensor = state[_MASTER]
    return master.copy_(master.where(master.to(parameter.dtype) == parameter, parameter))


def move_towards(average: Tensor, value: Tensor, share: float) -> Tensor:
    """Update a running average in place."""
    return average.add_((value - average) * share) if share < 0.5 else average.lerp_(value, share)


def as_reals(tensor: Tensor) -> Tensor:
    """A complex number's two parts are optimized apart, through this view."""
    return view_as_real(tensor.detach()) if tensor.is_complex() else tensor


def count_step(state: Options) -> float:
    """Add one to a parameter's count of steps, and return it."""
    if "step" not in state:
        state["step"] = zeros((), dtype=float32)
    kernels.add_(state["step"]._array, 1.0)
    return float(state["step"].item())
