"""Names on their way into the package's own table."""

from zgrad.nn.channels import Dropout1d, Dropout2d, Dropout3d, Unflatten
from zgrad.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CosineEmbeddingLoss,
    HingeEmbeddingLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MarginRankingLoss,
    MultiLabelSoftMarginLoss,
    MultiMarginLoss,
    PoissonNLLLoss,
    SmoothL1Loss,
    SoftMarginLoss,
    TripletMarginLoss,
)
from zgrad.nn.rectifiers import (
    CELU,
    ELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LogSigmoid,
    Mish,
    PReLU,
    QuickGELU,
    ReLU6,
    Softplus,
    Softsign,
)
from zgrad.nn.similarity import Bilinear, CosineSimilarity, PairwiseDistance
from zgrad.nn.transformer import Transformer, TransformerDecoder, TransformerEncoder
from zgrad.nn.transformer_layers import TransformerDecoderLayer, TransformerEncoderLayer
from zgrad.nn.unet import UNetDownBlock, UNetUpBlock

__all__ = [
    "CELU", "ELU", "GLU", "SELU", "BCELoss", "BCEWithLogitsLoss", "Bilinear", "CosineEmbeddingLoss",
    "CosineSimilarity", "Dropout1d", "Dropout2d", "Dropout3d", "Hardsigmoid", "Hardswish",
    "Hardtanh", "HingeEmbeddingLoss", "HuberLoss", "KLDivLoss", "L1Loss", "LogSigmoid",
    "MarginRankingLoss", "Mish", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "PReLU",
    "PairwiseDistance", "PoissonNLLLoss", "QuickGELU", "ReLU6", "SmoothL1Loss", "SoftMarginLoss",
    "Softplus", "Softsign", "Transformer", "TransformerDecoder", "TransformerDecoderLayer",
    "TransformerEncoder", "TransformerEncoderLayer", "TripletMarginLoss", "UNetDownBlock",
    "UNetUpBlock", "Unflatten",
]  # fmt: skip
