"""Every kernel by its name. A family's file declares each on its NumPy reference.

The reference defines "right", and is the fallback for whatever no faster backend takes.
"""

# ruff: noqa: F403

from zgrad.backends.kernels.activations import *
from zgrad.backends.kernels.arithmetic import *
from zgrad.backends.kernels.bits import *
from zgrad.backends.kernels.channel_norms import *
from zgrad.backends.kernels.convolutions import *
from zgrad.backends.kernels.declaration import *
from zgrad.backends.kernels.dot_product_attention import *
from zgrad.backends.kernels.int8_products import *
from zgrad.backends.kernels.linalg import *
from zgrad.backends.kernels.losses import *
from zgrad.backends.kernels.movement import *
from zgrad.backends.kernels.optimizers import *
from zgrad.backends.kernels.ordering import *
from zgrad.backends.kernels.pooling import *
from zgrad.backends.kernels.products import *
from zgrad.backends.kernels.quantized import *
from zgrad.backends.kernels.random import *
from zgrad.backends.kernels.recurrent import *
from zgrad.backends.kernels.reductions import *
from zgrad.backends.kernels.row_norms import *
