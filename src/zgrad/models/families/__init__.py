"""The families of models, by the `model_type` of their config.json. Each gives a backbone."""

from collections.abc import Callable
from typing import Any, NamedTuple

from zgrad.models.config_fields import Fields
from zgrad.models.families import decoder_config as decoders
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.decoder import Decoder
from zgrad.models.families.encoder import Encoder
from zgrad.models.families.encoder_config import BertConfig, DistilBertConfig, RobertaConfig
from zgrad.models.families.gpt2 import Gpt2, Gpt2Config


class Family(NamedTuple):
    name: str  # with which its classes' names begin in transformers
    read_config: Callable[[Fields], Any]
    backbone: Callable[[Any], Backbone]  # takes that config
    tokenizer: str | None = None  # its class, if the files name none. None is the generic one
    ignores_named_tokenizer: bool = False  # as transformers does for some families
    gguf: str | None = None  # llama.cpp's architecture, if zgrad exports to it
    has_classifiers: bool = True  # in transformers


FAMILIES = {
    "llama": Family("Llama", decoders.read_llama, Decoder, gguf="llama"),
    "mistral": Family("Mistral", decoders.read_mistral, Decoder, None, True, "llama"),
    "qwen2": Family("Qwen2", decoders.read_qwen2, Decoder, "Qwen2Tokenizer", True, "qwen2"),
    "qwen3": Family("Qwen3", decoders.read_qwen3, Decoder, "Qwen2Tokenizer", gguf="qwen3"),
    "granite": Family("Granite", decoders.read_granite, Decoder, None, True, "granite", False),
    "granitemoehybrid": Family(
        "GraniteMoeHybrid", decoders.read_granite_4, Decoder, None, True, "granite", False
    ),
    "gpt2": Family("GPT2", Gpt2Config, Gpt2, "GPT2Tokenizer"),
    "bert": Family("Bert", BertConfig, Encoder, "BertTokenizer"),
    "roberta": Family("Roberta", RobertaConfig, Encoder, "RobertaTokenizer"),
    "xlm-roberta": Family("XLMRoberta", RobertaConfig, Encoder, "XLMRobertaTokenizer"),
    "distilbert": Family("DistilBert", DistilBertConfig, Encoder, "BertTokenizer"),
}
