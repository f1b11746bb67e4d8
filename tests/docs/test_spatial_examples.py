"""The convolutional and recurrent examples, at a small size."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest

from helpers import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

both_ways = pytest.mark.parametrize("mode", ["off", "sim-z16"])


def printed(example, *options, mode="off"):
    done = run_python(EXAMPLES / example, *options, "--nnpa", mode)
    assert (done.returncode, done.stderr) == (0, "")
    if mode != "off":
        assert last(r"nnpa \(simulated\):", done.stdout) >= 90
    return done.stdout


def last(name, output):
    return float(re.findall(rf"{name} ([\d.]+)%", output)[-1])


@pytest.mark.skipif(not FASHION_MNIST.is_dir(), reason="needs Debian's dataset-fashion-mnist")
@both_ways
def test_the_network_learns_clothes(mode):
    output = printed("fashion_mnist.py", "--size", 1000, "--epochs", 2, mode=mode)
    assert last("accuracy", output) > 60


def test_the_network_reads_another_folder(tmp_path):
    labels = np.random.default_rng(0).integers(4, size=256, dtype=np.uint8)
    stripes = np.zeros((256, 28, 28), np.uint8)  # synthetic: the label is where the stripe is
    stripes[np.arange(256), 7 * labels] = 255
    for split in ("train", "t10k"):
        for name, array in [("images", stripes), ("labels", labels)]:
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            path = tmp_path / f"{split}-{name}-idx{array.ndim}-ubyte.gz"
            path.write_bytes(gzip.compress(header + array.tobytes()))
    output = printed("fashion_mnist.py", "--data", tmp_path, "--epochs", 6, mode="sim-z16")
    assert last("accuracy", output) == 100


@both_ways
def test_the_lstm_finds_synthetic_fraud(mode):
    output = printed("card_fraud.py", "--size", 4000, "--epochs", 4, mode=mode)
    assert output.startswith("synthetic data: 4000 transactions")
    assert min(last("precision", output), last("recall", output)) > 65


def test_the_lstm_learns_from_each_cards_own_history_in_a_csv(tmp_path):
    """Here a transaction is fraud if its card's previous one was at a casino."""
    random, previous, lines = np.random.default_rng(0), {}, ["Card No,Amount,Shop,Is Fraud?"]
    for _ in range(2000):
        card, shop = random.integers(20), random.choice(["casino", "food", "fuel", '"bar, inn"'])
        amount = f"${random.uniform(-5, 99):.2f}" if random.random() < 0.9 else ""
        lines.append(f"{card},{amount},{shop},{'Yes' if previous.get(card) == 'casino' else 'No'}")
        previous[card] = shop
    (path := tmp_path / "cards.csv").write_text("\n".join(lines))
    output = printed(
        "card_fraud.py", "--csv", path, "--label", "Is Fraud?", "--card", "Card No", "--epochs", 6
    )
    assert min(last("precision", output), last("recall", output)) > 95


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no column 'fraud'"),
        ("amount,fraud\n1,maybe\n", "'maybe'"),
        ("amount,fraud\n1,0\n2\n", "row 2 has 1 fields"),
        (" Amount ;FRAUD\n1,5;0\n;\nN/A;1\n2;1\nlots;0\n", "mostly numbers, but row 4 has 'lots'"),
        ("amount,fraud\n1,0\n2,0\n", "with and without fraud"),
    ],
)
def test_a_bad_csv_gets_a_plain_message(tmp_path, text, complaint):
    (path := tmp_path / "cards.csv").write_text(text)
    done = run_python(EXAMPLES / "card_fraud.py", "--csv", path)
    assert done.returncode == 2
    assert complaint in done.stderr.splitlines()[-1]


def test_missing_pictures_get_a_plain_message(tmp_path):
    done = run_python(EXAMPLES / "fashion_mnist.py", "--data", tmp_path)
    assert done.returncode == 2
    assert "install dataset-fashion-mnist" in done.stderr.splitlines()[-1]
