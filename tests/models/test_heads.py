"""A model gets the head that is asked for."""

import pytest

import zgrad
from helpers import assert_close
from tiny_models import edit_json, padded_batch, trained_adapters, write_model
from zgrad.models import load, save, save_adapter
from zgrad.models.heads import (
    CAUSAL_LM,
    MASKED_LM,
    SEQUENCE_CLASSIFICATION,
    TOKEN_CLASSIFICATION,
    HeadConfig,
)
from zgrad.models.hub import locate
from zgrad.models.loading import build, load_from

TAGS = HeadConfig(TOKEN_CLASSIFICATION, ("O", "B", "I"))
CLASSES = HeadConfig(SEQUENCE_CLASSIFICATION, ("a", "b"))
MASKS = HeadConfig(MASKED_LM)


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *((family, TAGS) for family in ("bert", "qwen2", "gpt2")),
        *((family, CLASSES) for family in ("qwen2", "gpt2")),
        *((family, MASKS) for family in ("bert", "roberta", "distilbert")),
    ],
)
@pytest.mark.parametrize("write", [save, save_adapter])
def test_another_head_is_loaded_adapted_and_saved(tmp_path, family, head, write):
    model = trained_adapters(load_from(locate(write_model(tmp_path / "base", family)), head))
    assert model._has_new_head
    assert model.get_submodule(model._head_paths[0]).weight.requires_grad
    write(model, tmp_path / "out")
    again = load_from(locate(tmp_path / "out"), keeps_pretraining_head=True)
    assert (again._head, again._has_new_head) == (head, False)
    assert_close(again(*padded_batch()).logits, model(*padded_batch()).logits, 1e-5)


def test_load_gives_a_classifier_for_a_pretrained_encoder_or_for_num_labels(tmp_path):
    base = locate(write_model(tmp_path / "base", "bert"))
    save(load_from(base, MASKS), tmp_path / "masks")
    save(load_from(base, TAGS), tmp_path / "tags")
    assert load(tmp_path / "masks")(*padded_batch()).logits.shape == (3, 2)
    assert load(tmp_path / "tags")(*padded_batch()).logits.shape == (3, 9, 3)
    with pytest.warns(match="a new head replaces"):
        assert load(tmp_path / "tags", 3)(*padded_batch()).logits.shape == (3, 3)


def test_a_head_keeps_its_weights_for_the_same_labels_whatever_its_problem(tmp_path):
    base = locate(write_model(tmp_path / "base", "bert"))
    assert build(base)._has_new_head
    save(load_from(base, HeadConfig(SEQUENCE_CLASSIFICATION, ("a", "b"))), tmp_path / "tuned")
    edit_json(tmp_path / "tuned/config.json", problem_type="regression")
    tuned, own = locate(tmp_path / "tuned"), load(tmp_path / "tuned")
    assert own._head == CLASSES._replace(problem_type="regression")
    for labels, is_new in ((("a", "b"), False), (("b", "a"), True)):
        head = HeadConfig(SEQUENCE_CLASSIFICATION, labels)
        model = load_from(tuned, head)
        assert model._head == head
        assert model._has_new_head == build(tuned, head)._has_new_head == is_new
        assert zgrad.equal(model.classifier.weight, own.classifier.weight) != is_new
    with pytest.raises(ValueError, match="bert, which has no causal_lm head"):
        build(tuned, HeadConfig(CAUSAL_LM))
