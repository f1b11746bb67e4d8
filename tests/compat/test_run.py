"""`zgrad run` and `install_as_torch`, each in a process of its own."""

import subprocess
import sys

import pytest

import zgrad
from zgrad import nn
from zgrad.compat import vision

pytestmark = pytest.mark.heavy

WORKERS = """
import subprocess, sys
import torch.multiprocessing as mp
import torch.nn.functional as F
from torch.nn.modules.linear import Linear
from torch.utils.data.dataloader import DataLoader
import torch, zgrad, neighbour

def work(rank, weights):
    print(torch.__name__, weights.tolist(), flush=True)

if __name__ == "__main__":
    assert torch is zgrad is neighbour.torch and F is zgrad.nn.functional
    assert Linear is zgrad.nn.Linear and DataLoader is torch.utils.data.DataLoader
    assert F.__name__ == F.__spec__.name == "zgrad.nn.functional"
    assert "2.2" < torch.__version__ < "2.13.1" and (1, 5) <= torch.__version__ <= "2.13"
    print(sys.argv, flush=True)
    mp.spawn(work, (torch.ones(1),))
    subprocess.run([sys.executable, "-c", "import torch.optim as o; print(o.__name__)"])
    sys.exit(7)
"""

MISSING = """
import zgrad
zgrad.install_as_torch()
zgrad.install_as_torch()
import torch
for line in ["torch.nothing", "torch.nn.functional.nothing", "import torch.nothing.more"]:
    try:
        exec(line)
    except (AttributeError, ModuleNotFoundError) as error:
        print(str(error).partition(",")[0])
"""


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)


def test_a_script_its_modules_and_its_workers_get_zgrad(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(WORKERS)
    (tmp_path / "code/neighbour.py").write_text("import torch")
    done = python(tmp_path, "-m", "zgrad", "run", "code/train.py", "--", "--help")
    assert done.stderr == f"zgrad: `torch` now means zgrad {zgrad.__version__}\n"
    assert done.stdout == "['code/train.py', '--', '--help']\nzgrad [1.0]\nzgrad.optim\n"
    assert done.returncode == 7


def test_torchvisions_plain_models_are_listed_and_its_compiled_parts_stay_closed(tmp_path):
    files = {"__init__": "1 / 0", "models/__init__": "1 / 0", "utils": ""}
    files |= {f"models/{name}": "" for name in vision._PLAIN_FILES["models"].split()}
    files["models/resnet"] = "__all__ = ['resnet18']\ndef resnet18(): return 'made'"
    (tmp_path / "torchvision/models").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / f"torchvision/{name}.py").write_text(text)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").write_text(
        "import torchvision.models as models\n"
        "print(models.__dict__['resnet18'](), models.resnet18(), hasattr(models, 'swin_t'))"
    )
    assert python(tmp_path, "-m", "zgrad", "run", "code/train.py").stdout == "made made False\n"


def test_a_missing_name_is_blamed_on_zgrad(tmp_path):
    done = python(tmp_path, "-c", MISSING)
    assert done.stderr.count("\n") == 1
    assert done.stdout.splitlines() == [
        f"zgrad lacks torch.{name}" for name in ("nothing", "nn.functional.nothing", "nothing")
    ]


@pytest.mark.parametrize(
    ("line", "last"),
    [
        ("from torch.nn import Nothing", "zgrad lacks torch.nn.Nothing"),
        ("import torch; torch.ones(1).nothing()", "zgrad lacks torch.Tensor.nothing"),
        ("import torch; torch.nn.ReLU().to_empty()", "zgrad lacks torch.nn.Module.to_empty"),
        ("raise ValueError('its own')", "ValueError: its own"),
    ],
)
def test_a_script_that_fails_keeps_its_traceback(tmp_path, line, last):
    (tmp_path / "train.py").write_text(line)
    done = python(tmp_path, "-m", "zgrad", "run", "train.py")
    lines = done.stderr.splitlines()
    assert (done.returncode, "train.py" in lines[2], lines[-1].startswith(last)) == (1, True, True)


def test_a_missing_script_is_one_line(tmp_path):
    done = python(tmp_path, "-m", "zgrad", "run", "train.py")
    assert (done.returncode, done.stderr) == (2, "zgrad: train.py: No such file or directory\n")


def test_it_is_too_late_once_pytorch_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", pytest)
    with pytest.raises(RuntimeError, match="imported already"):
        zgrad.install_as_torch()


def test_the_dicts_of_members_are_live():
    model = nn.Sequential(nn.Linear(2, 1, bias=False), nn.BatchNorm1d(1))
    assert list(model[1]._buffers) == ["running_mean", "running_var", "num_batches_tracked"]
    assert model[0]._parameters["bias"] is None
    model._modules["1"] = nn.Identity()
    source = zgrad.ones(1, 2, requires_grad=True)
    model[0]._parameters["weight"] = source * 3
    model(zgrad.ones(2)).backward()
    assert source.grad.tolist() == [[3, 3]]
    del model._modules["0"]
    assert [type(child) for child in model] == [nn.Identity]


def test_older_spellings_of_sparse_products():
    sparse = zgrad.sparse.FloatTensor(zgrad.tensor([[0], [1]]), zgrad.tensor([2.0]), (2, 2))
    assert zgrad.spmm(sparse, zgrad.tensor([[1.0], [3.0]])).tolist() == [[6], [0]]


def test_a_buffer_is_shared():
    buffer = bytearray(4)
    zgrad.frombuffer(buffer, dtype=zgrad.uint8, offset=1, count=2).fill_(7)
    assert list(buffer) == [0, 7, 7, 0]
