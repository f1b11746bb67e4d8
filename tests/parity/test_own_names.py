"""A public name that PyTorch lacks has a full docstring, since no other manual describes it."""

import contextlib
import inspect
import pkgutil
import warnings

import pytest
import torch

import zgrad
from manual.public_names import NAMES, examples, gaps

# Classes that functions return, and that no user calls: their arguments are private.
ONLY_RETURNED = {"zgrad.models.Tokenizer"}


def in_pytorch(name):
    """Whether PyTorch has a function, a class or a member at the same path."""
    home, _, member = name.rpartition(".")
    with contextlib.suppress(ImportError, AttributeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some of its modules warn as they are imported
        theirs = pkgutil.resolve_name(home.replace("zgrad", "torch", 1))
        return not inspect.ismodule(getattr(theirs, member))
    # A layer of zgrad's own has the methods of any module.
    kind = NAMES.get(home, object)
    return issubclass(kind, zgrad.nn.Module) and hasattr(torch.nn.Module, member)


OWN_NAMES = [name for name in NAMES if not in_pytorch(name)]


def test_the_two_kinds_of_name_are_told_apart():
    assert {"zgrad.profile.rows", "zgrad.nn.SwiGLU", "zgrad.models.load"} <= set(OWN_NAMES)
    assert not {"zgrad.cat", "zgrad.Tensor.sum", "zgrad.nn.SwiGLU.eval"} & set(OWN_NAMES)


@pytest.mark.parametrize("name", OWN_NAMES)
def test_it_describes_its_arguments_and_has_an_example(name):
    if name in ONLY_RETURNED:
        assert examples(NAMES[name])
    else:
        assert gaps(NAMES[name]) == []
