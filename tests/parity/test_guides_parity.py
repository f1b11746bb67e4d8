"""What the guides to extending zgrad add agrees with PyTorch and transformers."""

import pytest

from manual.guides import GUIDES, follow

COMPARING = [page for page in GUIDES if "pytest tests/parity" in page.read_text()]


@pytest.mark.parametrize("page", COMPARING, ids=lambda page: page.stem)
def test_the_comparison_passes(page, tmp_path):
    follow(page, tmp_path, parity=True)
