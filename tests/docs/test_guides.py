"""The guides to extending zgrad work when they are followed to the letter."""

import pytest

from manual.guides import GUIDES, follow


@pytest.mark.heavy
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_the_edits_apply_and_the_checks_pass(page, tmp_path):
    follow(page, tmp_path, parity=False)
