"""Loading a tokenizer as transformers' AutoTokenizer does.

Only its generic class takes tokenizer.json as it is. The others keep the file's vocabulary, and
build the steps around that anew from tokenizer_config.json.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.formats.extras import hf_library
from zgrad.formats.json_files import JsonObject, read_object_if_any
from zgrad.models import hub
from zgrad.models.families import FAMILIES

QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_GENERIC, _SPACE, _END_OF_TEXT = "TokenizersBackend", "▁", "<|endoftext|>"
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")
_USUAL_NAMES = [f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]


class Loaded(NamedTuple):
    backend: Any  # a tokenizers.Tokenizer
    special_tokens: dict[str, str]  # by their names, such as "bos_token"
    settings: JsonObject  # tokenizer_config.json, with the defaults of its class
    unknown_id: int | None  # what stands for text that the vocabulary lacks


def _bert(backend: Any, settings: JsonObject, library: Any) -> None:
    backend.normalizer = library.normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    backend.model.unk_token = _text(settings["unk_token"])
    backend.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    backend.decoder = library.decoders.WordPiece()


def _gpt2(backend: Any, settings: JsonObject, library: Any) -> None:
    backend.normalizer, backend.decoder = None, library.decoders.ByteLevel()
    backend.pre_tokenizer = library.pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))


def _neox(backend: Any, settings: JsonObject, library: Any) -> None:
    _gpt2(backend, settings, library)
    backend.normalizer = library.normalizers.NFC()


def _qwen(backend: Any, settings: JsonObject, library: Any) -> None:
    _neox(backend, settings, library)
    steps, as_bytes = library.pre_tokenizers, backend.pre_tokenizer
    as_bytes.use_regex = False
    words = steps.Split(library.Regex(QWEN_WORDS), "isolated")
    backend.pre_tokenizer = steps.Sequence([words, as_bytes])


def _llama(backend: Any, settings: JsonObject, library: Any) -> None:
    """A legacy one puts a space after every special token, and not only at the very start."""
    is_spaced, steps = settings.get("add_prefix_space") is not False, library.decoders
    scheme = "never" if not is_spaced else "always" if settings.get("legacy") else "first"
    backend.normalizer = None
    backend.model.fuse_unk = backend.model.byte_fallback = True
    backend.pre_tokenizer = library.pre_tokenizers.Metaspace(_SPACE, scheme, split=False)
    joining = [steps.Replace(_SPACE, " "), steps.ByteFallback(), steps.Fuse()]
    backend.decoder = steps.Sequence(joining + [steps.Strip(" ", left=1)] * is_spaced)


def _code_llama(backend: Any, settings: JsonObject, library: Any) -> None:
    _llama(backend, settings | {"legacy": False}, library)
    backend.model.unk_token = _text(settings["unk_token"])


def _xlm_roberta(backend: Any, settings: JsonObject, library: Any) -> None:
    steps, found = library.pre_tokenizers, backend.normalizer
    normalizers = found if isinstance(found, library.normalizers.Sequence) else [found]
    tables = (step for step in normalizers if isinstance(step, library.normalizers.Precompiled))
    backend.normalizer = next(tables, None)
    scheme = "always" if settings.get("add_prefix_space", True) else "never"
    spaces = steps.Metaspace(_SPACE, scheme)
    backend.pre_tokenizer = steps.Sequence([steps.WhitespaceSplit(), spaces])
    backend.decoder = library.decoders.Metaspace(_SPACE, scheme)


class _Class(NamedTuple):
    model: str
    rebuild: Callable[[Any, JsonObject, Any], None]
    defaults: JsonObject
    frames: tuple[str, str] | None = None  # of a text and of a pair, in place of the file's


def _tokens(**texts: str) -> JsonObject:
    return {f"{name}_token": text for name, text in texts.items()}


_GPT2 = _tokens(unk=_END_OF_TEXT, bos=_END_OF_TEXT, eos=_END_OF_TEXT)
_LLAMA = _tokens(unk="<unk>", bos="<s>", eos="</s>")
_CODE_LLAMA = _LLAMA | _tokens(
    prefix="▁<PRE>", middle="▁<MID>", suffix="▁<SUF>", eot="▁<EOT>", fill="<FILL_ME>"
)
_ROBERTA = _LLAMA | _tokens(sep="</s>", cls="<s>", pad="<pad>", mask="<mask>")
_BERT = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_BERT_FRAMES = ("cls $A sep", "cls $A sep $B:1 sep:1")
_TYPED = {"model_input_names": ["token_type_ids"]}
_CLASSES = {
    "BertTokenizer": _Class("WordPiece", _bert, _BERT | _TYPED, _BERT_FRAMES),
    "DistilBertTokenizer": _Class("WordPiece", _bert, _BERT, _BERT_FRAMES),
    "RobertaTokenizer": _Class("BPE", _gpt2, _ROBERTA, ("cls $A sep", "cls $A sep sep $B sep")),
    "XLMRobertaTokenizer": _Class(
        "Unigram", _xlm_roberta, _ROBERTA, ("bos $A eos", "bos $A eos eos $B eos")
    ),
    "GPT2Tokenizer": _Class("BPE", _gpt2, _GPT2),
    "GPTNeoXTokenizer": _Class("BPE", _neox, _GPT2 | _tokens(pad="<|padding|>"), ("$A", "$A $B:1")),
    "Qwen2Tokenizer": _Class(
        "BPE", _qwen, _tokens(unk=_END_OF_TEXT, eos=_END_OF_TEXT, pad=_END_OF_TEXT)
    ),
    "LlamaTokenizer": _Class("BPE", _llama, _LLAMA),
    "CodeLlamaTokenizer": _Class("BPE", _code_llama, _CODE_LLAMA, ("bos $A", "bos $A bos:1 $B:1")),
}
_ALIASES = {"PreTrainedTokenizer": _GENERIC, "ElectraTokenizer": "BertTokenizer"}


def read_tokenizer(folder: Path, config: JsonObject, lenient: bool) -> Loaded:
    """`config` is the model's. If `lenient`, files that would be refused are taken as they are."""
    settings = read_object_if_any(folder / hub.TOKENIZER_CONFIG)
    path = next(filter(Path.exists, (folder / hub.TOKENIZER, folder / "vocab.txt")), None)
    if path is None:
        raise ValueError(
            f"{folder} has no tokenizer.json; transformers writes one with"
            " AutoTokenizer.from_pretrained(...).save_pretrained(...)"
        )
    if "added_tokens_decoder" not in settings:
        settings |= read_object_if_any(folder / "special_tokens_map.json")
    library = hf_library("tokenizers")
    try:
        try:
            return _load(path, settings, config, library)
        except Exception:
            if not lenient:
                raise
            return _load_as_it_is(path, settings, library)
    except Exception as error:  # the library raises no narrower kind
        raise ValueError(f"cannot load {path}: {error}") from None


def _load(path: Path, settings: JsonObject, config: JsonObject, library: Any) -> Loaded:
    for name in filter(settings.get, ("auto_map", "fix_mistral_regex", "fast_tokenizer_files")):
        raise ValueError(f"tokenizer_config.json has {name}, which zgrad does not support")
    if path.suffix == ".json":
        description = json.loads(path.read_bytes())
    else:
        description = {"model": {"vocab": library.models.WordPiece.read_file(str(path))}}
    name = _class_name(settings, config, description)
    if path.suffix != ".json" and (name == _GENERIC or _CLASSES[name].model != "WordPiece"):
        raise ValueError(f"the tokenizer_class {name} needs a tokenizer.json")
    listed = description.get("added_tokens", [])
    if kind := _CLASSES.get(name):
        settings = kind.defaults | settings
        description |= {"model": _bare_model(name, description["model"]), "added_tokens": []}
    backend = library.Tokenizer.from_str(json.dumps(description))
    if kind:
        kind.rebuild(backend, settings, library)
    special_tokens = _add_tokens(backend, settings, listed, path.parent, library)
    if kind and kind.frames:
        ends = {word for word in kind.frames[0].split() if word != "$A"}
        ids = [(end, backend.token_to_id(special_tokens[f"{end}_token"])) for end in ends]
        backend.post_processor = library.processors.TemplateProcessing(*kind.frames, ids)
    return _unpadded(backend, special_tokens, settings, description["model"].get("unk_id"))


def _load_as_it_is(path: Path, settings: JsonObject, library: Any) -> Loaded:
    """With just the settings that runs of versions 1 and 2 were trained with."""
    if path.suffix == ".json":
        text = path.read_text("utf-8")
    else:
        text = library.BertWordPieceTokenizer(str(path)).to_str()
    backend = library.Tokenizer.from_str(text)
    for step, setting, attribute in (
        (backend.normalizer, "do_lower_case", "lowercase"),
        (backend.normalizer, "strip_accents", "strip_accents"),
        (backend.normalizer, "tokenize_chinese_chars", "handle_chinese_chars"),
        (backend.pre_tokenizer, "add_prefix_space", "add_prefix_space"),
    ):
        if settings.get(setting) is not None and hasattr(step, attribute):
            setattr(step, attribute, settings[setting])
    added = {int(id): token for id, token in settings.get("added_tokens_decoder", {}).items()}
    missing = sorted(added.keys() - backend.get_added_tokens_decoder().keys())
    backend.add_tokens([library.AddedToken(**added[id]) for id in missing])
    named = {name: _text(settings[name]) for name in filter(settings.get, _USUAL_NAMES)}
    return _unpadded(backend, named, settings, json.loads(text)["model"].get("unk_id"))


def _unpadded(
    backend: Any, special_tokens: dict[str, str], settings: JsonObject, unknown_id: int | None
) -> Loaded:
    """The file may ask for padding and truncation, which would hide a text's real length."""
    side = (backend.truncation or {}).get("direction", "right")
    backend.no_padding()
    backend.no_truncation()
    unknown = getattr(backend.model, "unk_token", None)
    unknown_id = backend.token_to_id(unknown) if unknown else unknown_id
    return Loaded(backend, special_tokens, {"truncation_side": side} | settings, unknown_id)


def _class_name(settings: JsonObject, config: JsonObject, description: JsonObject) -> str:
    named = settings.get("tokenizer_class") or config.get("tokenizer_class")
    family = FAMILIES.get(str(config.get("model_type")))
    if family and (family.ignores_named_tokenizer or not named):
        named = family.tokenizer
    name = (named or _GENERIC).removesuffix("Fast")
    name = _ALIASES.get(name, name)
    if name != _GENERIC and name not in _CLASSES:
        raise ValueError(
            f"zgrad does not know how the tokenizer_class {named} splits text; to take"
            f" tokenizer.json as it is, name {_GENERIC} in tokenizer_config.json"
        )
    steps = [description.get(step) for step in ("pre_tokenizer", "post_processor", "decoder")]
    return _GENERIC if name == "LlamaTokenizer" and '"ByteLevel"' in json.dumps(steps) else name


def _bare_model(name: str, model: JsonObject) -> JsonObject:
    """Its vocabulary, with none of its options."""
    if model.get("type", kind := _CLASSES[name].model) != kind:
        raise ValueError(f"it is {model['type']}, but the tokenizer_class {name} is for {kind}")
    options: JsonObject = {
        "BPE": {"merges": model.get("merges", [])},
        "Unigram": {"unk_id": 3},
        "WordPiece": {
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
    return {"type": kind, "vocab": model["vocab"], **options[kind]}


def _text(token: Any) -> str:
    """Of a token as the settings give it: its text, or an object with that."""
    text: str = token["content"] if isinstance(token, dict) else token
    return text


def _add_tokens(
    backend: Any, settings: JsonObject, listed: list[JsonObject], folder: Path, library: Any
) -> dict[str, str]:
    """The added tokens, and then the special ones not among them. Returns those that have names."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = {name: settings.get(name) for name in _USUAL_NAMES}
    named |= {k: v for k, v in settings.items() if k.endswith("_token") and type(v) in (str, dict)}
    named = {k: v for k, v in (named | (extra if isinstance(extra, dict) else {})).items() if v}
    special = [*named.values(), *(extra if isinstance(extra, list) else [])]
    special_texts = set(map(_text, special))

    added = {int(id): token for id, token in settings.get("added_tokens_decoder", {}).items()}
    if "added_tokens_decoder" not in settings:
        for text, id in read_object_if_any(folder / "added_tokens.json").items():
            added[id] = {"content": text, "normalized": text not in special_texts}
        added |= {token["id"]: token for token in listed}

    known = {token["content"] for token in added.values()}
    known |= {token.content for token in backend.get_added_tokens_decoder().values()}
    missing = [x if type(x) is dict else {"content": x} for x in special if _text(x) not in known]
    backend.add_tokens(
        [
            library.AddedToken(
                token["content"],
                special=token.get("special", False) or token["content"] in special_texts,
                **{flag: token[flag] for flag in _FLAGS if flag in token},
            )
            for token in [*map(added.__getitem__, sorted(added)), *missing]
        ]
    )
    for id, token in added.items():
        if backend.token_to_id(token["content"]) != id:
            raise ValueError(f"the added token {token['content']!r} cannot have the id {id}")
    return {name: _text(token) for name, token in named.items()}
