"""Putting a state dict's values into a module."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from zgrad.core.grad_mode import no_grad
from zgrad.core.pickling import attributes_of
from zgrad.core.tensor import Tensor
from zgrad.nn.parameter import Parameter

EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def load_state(root: Any, given: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(given, Mapping):
        raise TypeError(f"load_state_dict: expected a dict, got {type(given).__name__}")
    modules = [(path and f"{path}.", x) for path, x in root.named_modules(remove_duplicate=False)]
    for prefix, module in modules:
        module._before_loading(given, prefix)

    def visit(**options: Any) -> IncompatibleKeys:
        state, keys, faults = dict(given), IncompatibleKeys([], []), list[str]()
        read: set[str] = set()
        for prefix, module in modules:
            metadata = options | {"version": module._version, "read": read}
            module._load_from_state_dict(state, prefix, metadata, True, *keys, faults)
        keys.unexpected_keys.extend(key for key in state if key not in read)
        kinds = zip(("missing keys", "unexpected keys"), keys, strict=True)
        faults[:0] = [f"{kind} {names}" for kind, names in kinds if strict and names]
        if faults:
            raise RuntimeError(f"load_state_dict of {type(root).__name__}: {'; '.join(faults)}")
        return keys

    # A trial pass finds any fault before a value changes. A class's own loader cannot be tried.
    if all(type(module)._load_from_state_dict is load_own for _, module in modules):
        visit(is_trial=True)
    return visit(assign_to_params_buffers=assign, assigned={})


def load_own(
    self: Any,
    state_dict: Mapping[str, Any],
    prefix: str,
    local_metadata: Mapping[str, Any],
    strict: bool,
    missing_keys: list[str],
    unexpected_keys: list[str],  # noqa: ARG001
    error_msgs: list[str],
) -> None:
    """One module's part. Subclasses override it, so it has PyTorch's arguments."""
    members = dict(self._saved_members())
    for name in [*members, *[EXTRA_STATE] * hasattr(self, "set_extra_state")]:
        if (key := prefix + name) not in state_dict:
            missing_keys += [key] * strict
            continue
        local_metadata["read"].add(key)
        value, own = state_dict[key], members.get(name)
        got = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
        if own is not None and got != list(own.shape):
            error_msgs.append(f"size mismatch for {key}: expected {list(own.shape)}, got {got}")
        elif local_metadata.get("is_trial"):
            continue
        elif own is None:
            self.set_extra_state(value)
        elif local_metadata.get("assign_to_params_buffers"):
            setattr(self, name, _in_place_of(own, value, local_metadata["assigned"]))
        else:
            with no_grad():
                own.copy_(value)


def _in_place_of(own: Tensor, value: Tensor, assigned: dict[tuple[Tensor, int], Tensor]) -> Tensor:
    """`assigned` has the parameters made so far, so that tied ones stay tied."""
    if not isinstance(own, Parameter):
        return value
    parameter = Parameter(value, own.requires_grad)
    vars(parameter).update(attributes_of(own))
    return assigned.setdefault((own, value.data_ptr()), parameter)
