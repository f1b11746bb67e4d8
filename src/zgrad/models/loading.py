"""Building a model from its config, and filling it from its checkpoint."""

import itertools
import re
import warnings
from collections.abc import Mapping

from zgrad import nn
from zgrad.backends import compressed
from zgrad.formats.json_files import read_object
from zgrad.formats.mapped import StoredTensor, fingerprint
from zgrad.models import hub, sentence_folder
from zgrad.models.adapters.compression import read_compressed, replace_parameters, vacate_base
from zgrad.models.adapters.stored_adapter import StoredAdapter
from zgrad.models.config_fields import Fields, model_fields, naming_faults
from zgrad.models.families import FAMILIES
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.decoder import Decoder
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.heads import CAUSAL_LM, EMBEDDING, HEADS, MASKED_LM, SEQUENCE_CLASSIFICATION
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.hub import Source
from zgrad.models.pretrained import (
    RECIPE,
    HeadConfig,
    Origin,
    Pretrained,
    numbered_labels,
)

BASE_DTYPES = ("fp32", *compressed.FORMATS)
# Unlike those of pretraining, these are never left out unsaid.
_TASK_HEADS = "classifier.", "pre_classifier.", "qa_outputs.", "score."
# A whole head; or only its labels, by their number or their names; or None for the checkpoint's.
WantedHead = HeadConfig | int | list[str] | None


def load_from(
    source: Source,
    head: WantedHead = None,
    base: str | None = None,
    base_dtype: str = "fp32",
    keeps_pretraining_head: bool = False,
) -> Pretrained:
    """`base` replaces the model that an adapter names as its own.

    An encoder's head for masked tokens gives way to a classifier, unless a run trained it.
    """
    adapter = StoredAdapter(source) if source.has_adapter() else None
    if adapter:
        head = head or adapter.labels()
        model = build(adapter.locate_base(base), head, adapter.kind, source)
    elif base is None:
        has_dense = source.separate_head() and sentence_folder.is_embedder(source)
        model = build(source, head, EMBEDDING if has_dense else None)
        is_kept = keeps_pretraining_head or (source.folder / hub.USAGE).exists()
        if model._name == MASKED_LM and not is_kept:
            model = build(source, head, SEQUENCE_CLASSIFICATION)
    else:
        raise ValueError(f"{source.name} is a whole model, and needs no other as its base")
    _read_checkpoint(model, base_dtype, may_drop_head=head is not None)
    if adapter:
        adapter.apply(model)
    if isinstance(head, HeadConfig):
        model._head = head
    return model


def build(
    source: Source,
    head: WantedHead = None,
    preferred: str | None = None,
    adapter: Source | None = None,
) -> Pretrained:
    """The model that config.json describes, with its weights unset.

    Of the heads that would do, the one that is named `preferred` is chosen before the checkpoint's.
    """
    if not (source.folder / hub.CONFIG).exists():
        raise ValueError(f"{source.name} is not a model's folder: it has no {hub.CONFIG}")
    config = read_object(source.folder / hub.CONFIG)
    with naming_faults(source.name, hub.CONFIG):
        model_type = Fields(config).choice("model_type", FAMILIES)
        family, fields = FAMILIES[model_type], model_fields(config)
        preferred = preferred or (EMBEDDING if RECIPE in config else None)
        model = _with_head(family.backbone(family.read_config(fields)), fields, head, preferred)
    if unknown := fields.unread():
        warnings.warn(
            f"{source.name}: a {model_type} model has no use for these fields of {hub.CONFIG}:"
            f" {', '.join(unknown)}",
            stacklevel=4,
        )
    model._origin = Origin(source, config, (source,), None, {})
    model._complete(adapter)
    return model.eval()


def build_decoder(config: DecoderConfig) -> CausalLm:
    """A language model of Llama's kind that has no folder, with its weights unset."""
    return CausalLm(Decoder(config), HeadConfig(CAUSAL_LM))


def random_decoder(config: DecoderConfig) -> CausalLm:
    """One to train from scratch, with the starting weights of `nn`'s layers."""
    model = build_decoder(config)
    for module in model.modules():
        if isinstance(module, nn.Linear):
            nn.Linear.reset_parameters(module)
        elif isinstance(module, nn.Embedding):
            nn.Embedding.reset_parameters(module)
    return model


def _with_head(
    backbone: Backbone, fields: Fields, wanted: WantedHead, preferred: str | None
) -> Pretrained:
    kinds, lacking = [kind for kind in HEADS if kind._fits(backbone)], "labels"
    if isinstance(wanted, HeadConfig):
        kinds, lacking = [k for k in kinds if k._name == wanted.name], f"{wanted.name} head"
    elif wanted is not None:
        kinds = [kind for kind in kinds if kind._has_labels]
    if not kinds:
        raise ValueError(f"model_type is {fields.get('model_type')}, which has no {lacking}")
    named = fields.get("architectures")
    stated = "" if isinstance(wanted, int) else str(named)  # a number of labels asks for classes
    # A class such as BertModel has no head, and does not say how to embed.
    is_stated = {k: k._architecture in stated and k._name != EMBEDDING for k in kinds}
    kind = max(kinds, key=lambda k: (k._name == preferred, is_stated[k]))
    own = kind._read_head(fields)
    if is_another := named is not None and kind._architecture not in str(named):
        own = own._replace(problem_type=None)
    if isinstance(wanted, HeadConfig):
        head = wanted
    elif wanted in (None, len(own.labels), list(own.labels)):
        head = own
    else:
        labels = numbered_labels(wanted) if isinstance(wanted, int) else tuple(wanted or ())
        head = HeadConfig(own.name, labels)
    model = kind(backbone, head)
    if kind._has_labels and (is_another or head.labels != own.labels):
        model._new_modules += model._head_paths[-1:]
    return model


def _read_checkpoint(model: Pretrained, base_dtype: str, may_drop_head: bool) -> None:
    source = model._origin.source
    stored = source.weights()
    found = _matched(model, stored | model._read_apart())
    _start_new_modules(model, found)
    used = {name: x for name, x in found.items() if not _is_new(model, name)}
    drops_head = any(name.startswith(_TASK_HEADS) for name in stored.keys() - used.keys())
    separate = source.head_file() if model._stored_apart else source.separate_head()
    model._dropped_head = _stored_head(model) if drops_head else separate
    if model._dropped_head and not may_drop_head:
        raise ValueError(f"{source.name} has {model._dropped_head}, which zgrad cannot run")
    _fill(model, used, base_dtype)
    model._origin = model._origin._replace(fingerprint=fingerprint(stored.values()))


def _matched(model: Pretrained, stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """The tensors by the model's own names."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    found: dict[str, StoredTensor] = {}
    replaced = _TASK_HEADS if model._head_paths or model._stored_apart else ()
    for name, tensor in stored.items():
        modern = re.sub(r"(?<=LayerNorm\.)gamma$", "weight", name)
        modern = re.sub(r"(?<=LayerNorm\.)beta$", "bias", modern)
        prefix = f"{model._backbone_name}."
        spellings = modern, prefix + modern, modern.removeprefix(prefix)
        if own := next(filter(parameters.__contains__, spellings), None):
            found[own] = tensor
        elif not (re.fullmatch(model._backbone._spare_tensors, name) or name.startswith(replaced)):
            raise ValueError(
                f"{model._origin.source.name}: tensor {name} has no place in the model that its"
                " config describes"
            )
    return found


def _is_new(model: Pretrained, parameter: str) -> bool:
    return parameter.rpartition(".")[0] in model._new_modules


def _stored_head(model: Pretrained) -> str:
    config = model._origin.config
    kinds = config.get("architectures") or ["an unnamed task, such as labelling tokens"]
    if not model._has_labels or model._architecture not in str(kinds):
        return f"the trained head of {kinds[0] if isinstance(kinds, list) else kinds}"
    labels = list(map(repr, model._read_head(Fields(config)).labels))
    return f"the trained head for {', '.join(labels[:12])}" + ", ..." * (len(labels) > 12)


def _fill(model: Pretrained, found: Mapping[str, StoredTensor], base_dtype: str) -> None:
    """Everything is checked before anything is read."""
    source = model._origin.source.name
    parameters = dict(model.named_parameters(remove_duplicate=False))
    copies: dict[int, list[StoredTensor]] = {id(p): [] for p in parameters.values()}
    for name, tensor in found.items():
        if tensor.shape != parameters[name].shape:
            raise ValueError(
                f"{source}: tensor {tensor.entry.name} has shape {list(tensor.shape)},"
                f" but its config calls for {list(parameters[name].shape)}"
            )
        copies[id(parameters[name])].append(tensor)
    wanted = {name: p for name, p in model.named_parameters() if not _is_new(model, name)}
    if missing := [name for name, p in wanted.items() if not copies[id(p)]]:
        others = f", and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{source} lacks the tensor {missing[0]}{others}")

    matrices = set() if base_dtype == "fp32" else vacate_base(model)
    compressed = {}
    for parameter in wanted.values():
        first, *twins = copies[id(parameter)]
        if id(parameter) in matrices:
            compressed[id(parameter)] = read_compressed(first, base_dtype)
        else:
            first.read_into(parameter)
        for twin in twins:
            pairs = zip(first.slices(), twin.slices(), strict=True)
            if not all(rows.equal(again) for (_, rows), (_, again) in pairs):
                raise ValueError(
                    f"{source}: tie_word_embeddings is true, but {twin.entry.name} differs from"
                    f" {first.entry.name}"
                )
    replace_parameters(model, compressed)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        for first in copies[id(parameters[name])][:1]:
            model._origin.tensors[name] = first.entry.name, parameter._version


def _start_new_modules(model: Pretrained, found: Mapping[str, StoredTensor]) -> None:
    """A config that names this very head must have all its tensors."""
    source, config, *_ = model._origin
    if model._new_modules or model._architecture not in str(config.get("architectures")):
        stored = {name.rpartition(".")[0] for name in found}
        # Whatever follows a layer that is new must be new too.
        lost = itertools.dropwhile(stored.__contains__, model._head_paths)
        model._new_modules = list(dict.fromkeys([*model._new_modules, *lost]))
    for path in model._new_modules:
        with naming_faults(source.name, hub.CONFIG):
            spread = Fields(config).number("initializer_range", 0.02)
        model._start(path, spread)
