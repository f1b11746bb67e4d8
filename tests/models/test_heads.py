"""A model gets the head that is asked for, and a new head needs only its class."""

from typing import ClassVar

import pytest

import zgrad
from helpers import assert_close
from tiny_models import edit_json, padded_batch, trained_adapters, write_model
from zgrad.models import heads, load, save, save_adapter
from zgrad.models.families.layers import Linear
from zgrad.models.heads import CAUSAL_LM, SEQUENCE_CLASSIFICATION, HeadConfig
from zgrad.models.hub import locate
from zgrad.models.loading import build, load_from
from zgrad.models.pretrained import Pretrained


class Tagger(Pretrained):
    _name, _architecture, _peft_task = "tagging", "ForTokenClassification", "TOKEN_CLS"
    _paths: ClassVar = dict.fromkeys(("bert", "distilbert", "model"), ("classifier",))
    _has_labels = True

    def __init__(self, backbone, head):
        super().__init__(backbone, head)
        self.classifier = Linear(backbone._width, len(head.labels))

    def forward(self, input_ids, attention_mask):
        return self.classifier(self._backbone(input_ids, attention_mask))


@pytest.fixture
def tagging():
    heads.HEADS.append(Tagger)
    yield HeadConfig("tagging", ("O", "B", "I"))
    heads.HEADS.remove(Tagger)


@pytest.mark.parametrize("family", ["bert", "distilbert", "qwen2"])
@pytest.mark.parametrize("write", [save, save_adapter])
def test_another_head_is_loaded_adapted_and_saved(tmp_path, tagging, family, write):
    model = trained_adapters(load_from(locate(write_model(tmp_path / "base", family)), tagging))
    assert model._has_new_head
    assert model.classifier.weight.requires_grad
    write(model, tmp_path / "out")
    again = load(tmp_path / "out")
    assert (again._head, again._has_new_head) == (tagging, False)
    assert_close(again(*padded_batch()), model(*padded_batch()), 1e-5)


def test_a_head_keeps_its_weights_for_the_same_labels_whatever_its_problem(tmp_path):
    base = locate(write_model(tmp_path / "base", "bert"))
    assert build(base)._has_new_head
    save(load_from(base, HeadConfig(SEQUENCE_CLASSIFICATION, ("a", "b"))), tmp_path / "tuned")
    edit_json(tmp_path / "tuned/config.json", problem_type="regression")
    tuned, own = locate(tmp_path / "tuned"), load(tmp_path / "tuned")
    assert own._head == (SEQUENCE_CLASSIFICATION, ("a", "b"), "regression")
    for labels, is_new in ((("a", "b"), False), (("b", "a"), True)):
        head = HeadConfig(SEQUENCE_CLASSIFICATION, labels)
        model = load_from(tuned, head)
        assert model._head == head
        assert model._has_new_head == build(tuned, head)._has_new_head == is_new
        assert zgrad.equal(model.classifier.weight, own.classifier.weight) != is_new
    with pytest.raises(ValueError, match="bert, which has no causal_lm head"):
        build(tuned, HeadConfig(CAUSAL_LM))
