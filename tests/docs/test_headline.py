"""The speeds in the README and the manual follow from benchmarks/hosts.csv."""

import importlib

import pytest

from manual.pages import ROOT


@pytest.fixture
def hosts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("harness.hosts")


def test_the_pages_follow_from_the_file(hosts):
    for page, name, text in hosts.sections(hosts.read()):
        advice = "in benchmarks/, run python -m harness.hosts"
        assert f"<!-- {name} -->\n{text}\n\n<!--" in page.read_text(), advice


def test_a_new_run_replaces_only_its_own_and_moves_the_range(hosts):
    def run(host, method, ratio, measure="fp32"):
        labels = measure, host, f"{host}'s CPU", method, "PyTorch", "abc"
        return dict(zip(hosts.LABELS, labels, strict=True)) | {"mlp": ratio}

    kept = [
        run("A", "other", "2.00"),
        run("B", "bench", "1.50"),
        run("A", "bench", "0.5", "memory"),
    ]
    before = [run("A", "bench", "3.00"), *kept]
    after = hosts.with_run(before, run("A", "bench", "0.90"))
    assert after == [run("A", "bench", "0.90"), *kept]
    assert "**1.50x to 3.00x**" in hosts.headline(before)
    assert "**0.90x to 2.00x**" in hosts.headline(after)
    assert "| A | 0.90x to 2.00x |\n| B | 1.50x |" in hosts.headline(after)
    assert len(hosts.with_run(after, run("C", "bench", "1.00"))) == len(after) + 1
