"""Whatever is public has a docstring, the most used have full ones, and every example runs.

An example runs in an empty folder, with the names in `IMPORTED`. For those of the packages in
`NEED_FILES`, the folder holds what manual/inputs.py writes. One that joins a process group does
so as the only rank, unless a comment in it says `TWO_RANKS`.

tests/parity/test_own_names.py asks for full docstrings of the names that PyTorch lacks.
"""

import doctest
import inspect
import shutil
import sys

import pytest

import zgrad
from launching import run_ranks
from manual.public_names import MODULES, NAMES, examples, exports, gaps
from zgrad import distributed, nn

IMPORTED = {"zgrad": zgrad, "nn": nn, "F": nn.functional}
NEED_FILES = ("zgrad.models.", "zgrad.training.")
HEAVY = (*NEED_FILES, "zgrad.install_as_torch")  # which starts a process
TWO_RANKS = "under mpiexec -n 2"

MOST_USED = {
    "zgrad": """
        Tensor abs add allclose arange argmax as_tensor autocast bmm cat chunk clamp clone compile
        cumsum detach div einsum empty empty_like enable_grad equal exp eye flatten from_numpy full
        gather linspace load log log_softmax logsumexp manual_seed masked_fill matmul max mean min
        mul multinomial no_grad ones ones_like permute pow rand randint randn randperm relu reshape
        save set_num_threads sigmoid softmax sort split sqrt squeeze stack std sub sum tanh tensor
        topk transpose tril triu unsqueeze var where zeros zeros_like
    """,
    "zgrad.Tensor": """
        backward contiguous copy_ expand item numpy repeat requires_grad_ size to tolist view
    """,
    "zgrad.autograd": "Function grad gradcheck",
    "zgrad.nn": """
        AdaptiveAvgPool2d BCEWithLogitsLoss BatchNorm1d BatchNorm2d Conv1d Conv2d CrossEntropyLoss
        Dropout Embedding Flatten GELU GRU GroupNorm LSTM LayerNorm Linear MSELoss MaxPool2d Module
        ModuleDict ModuleList MultiheadAttention Parameter RMSNorm ReLU Sequential SiLU
        TransformerEncoderLayer
    """,
    "zgrad.nn.Module": """
        apply eval load_state_dict named_modules named_parameters parameters register_buffer
        register_forward_hook requires_grad_ state_dict to train zero_grad
    """,
    "zgrad.nn.functional": """
        binary_cross_entropy_with_logits conv2d cross_entropy dropout embedding gelu layer_norm
        linear max_pool2d mse_loss normalize one_hot pad relu scaled_dot_product_attention silu
    """,
    "zgrad.nn.init": "kaiming_normal_ normal_ xavier_uniform_",
    "zgrad.nn.parallel": "DistributedDataParallel",
    "zgrad.nn.utils": "clip_grad_norm_ clip_grad_value_",
    "zgrad.nn.utils.rnn": "pad_sequence",
    "zgrad.optim": "Adam AdamW Optimizer SGD",
    "zgrad.optim.Optimizer": "load_state_dict state_dict step zero_grad",
    "zgrad.optim.lr_scheduler": """
        CosineAnnealingLR LambdaLR LinearLR ReduceLROnPlateau SequentialLR StepLR
    """,
    "zgrad.utils.checkpoint": "checkpoint",
    "zgrad.utils.data": "DataLoader Dataset TensorDataset random_split",
}


def has_docstring(kind, name):
    """An override may rely on its base's docstring, and `forward` on its class's."""
    definitions = (base for base in kind.__mro__ if name in vars(base))
    return name == "forward" or any(getattr(base, name).__doc__ for base in definitions)


def undocumented(module):
    for name, value in exports(module).items():
        if (inspect.isroutine(value) or inspect.isclass(value)) and not value.__doc__:
            yield name
        if inspect.isclass(value):
            for method, _ in inspect.getmembers(value, inspect.isroutine):
                if not method.startswith("_") and not has_docstring(value, method):
                    yield f"{name}.{method}"


@pytest.mark.parametrize("name", sorted(MODULES))
def test_functions_classes_and_methods_have_docstrings(name):
    assert list(undocumented(MODULES[name])) == []


@pytest.mark.parametrize("home", MOST_USED)
def test_the_most_used_names_describe_their_arguments_and_have_examples(home):
    found = {name: gaps(NAMES[f"{home}.{name}"]) for name in MOST_USED[home].split()}
    assert {name: missing for name, missing in found.items() if missing} == {}


def test_gaps_are_found():
    def scale(input, factor, *more):
        """Multiply by `factor`.

        Args:
            input: A tensor.
            *more: Other tensors.

        Returns:
            factor: This is no argument.
        """

    assert gaps(scale) == ["the argument factor", "an example"]


def with_examples():
    """One name for each docstring that has examples, since many are shared or inherited."""
    first = {}
    for name, value in NAMES.items():
        first.setdefault(value.__doc__, name)
    return [name for name in first.values() if examples(NAMES[name])]


def failures(name):
    """doctest's report on the examples of a name, which is empty if they pass."""
    test = doctest.DocTestParser().get_doctest(NAMES[name].__doc__, IMPORTED, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    runner.run(test, out=report.append)
    return "".join(report)


ON_TWO_RANKS = [name for name in with_examples() if TWO_RANKS in NAMES[name].__doc__]
IN_PROCESS = [name for name in with_examples() if name not in ON_TWO_RANKS]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    pytest.importorskip("manual.inputs").write_inputs(folder)
    return folder


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.heavy] if name.startswith(HEAVY) else [])
        for name in IN_PROCESS
    ],
)
def test_the_examples_run(name, request, tmp_path, monkeypatch):
    if "init_process_group" in NAMES[name].__doc__ and not distributed.is_available():
        pytest.skip("needs mpi4py")
    if name.startswith(NEED_FILES):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        shutil.copytree(request.getfixturevalue("inputs"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    if report := failures(name):
        pytest.fail(report, pytrace=False)


def test_the_examples_for_two_ranks_run():
    assert ON_TWO_RANKS
    done = run_ranks(2, __file__)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    sys.exit("".join(map(failures, ON_TWO_RANKS)) or 0)
