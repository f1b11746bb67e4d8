"""Tensors that several processes write to."""

import copy
import multiprocessing
import pickle
import subprocess
import sys

import pytest

import zgrad
from zgrad import nn

HOGWILD = """
import multiprocessing, sys, zgrad

def train(model, row, private, queue):
    model(zgrad.ones(2)).sum().backward()
    zgrad.optim.SGD(model.parameters(), 1.0).step()
    row.fill_(7), private.fill_(7), queue.get().fill_(9)

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    model, table, private = zgrad.nn.Linear(2, 1, bias=False), zgrad.zeros(2, 2), zgrad.zeros(1)
    zgrad.nn.init.ones_(model.share_memory().weight)
    model.table, queue = table.share_memory_(), context.Queue()
    worker = context.Process(target=train, args=(model, table[1], private, queue))
    worker.start()
    queue.put(table[0, 1])
    worker.join()
    print(model.weight.tolist(), table.tolist(), private.tolist())
"""


@pytest.mark.heavy
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_another_process_writes_to_what_is_shared_and_to_nothing_else(tmp_path, method):
    (script := tmp_path / "train.py").write_text(HOGWILD)
    printed = subprocess.check_output([sys.executable, script, method], text=True)
    assert printed == "[[0.0, 0.0]] [[0.0, 9.0], [7.0, 7.0]] [0.0]\n"


def test_views_and_their_base_move_together():
    weight = nn.Parameter(zgrad.arange(6.0).view(2, 3))
    column = weight.detach()[:, 1]
    weight.data.share_memory_()
    column.fill_(-1)
    assert weight.is_shared()
    assert weight.tolist() == [[0, -1, 2], [3, -1, 5]]
    assert zgrad.empty(0).share_memory_().is_shared()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_private(clone):
    shared = zgrad.ones(2).share_memory_()
    twin = clone(shared).add_(1)
    assert (twin.is_shared(), twin.tolist(), shared.tolist()) == (False, [2, 2], [1, 1])
