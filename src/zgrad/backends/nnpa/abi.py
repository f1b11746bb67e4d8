"""The part of libzdnn's C interface that zgrad uses. It is the same in versions 1.0 and 1.1."""

from enum import IntEnum
from typing import NamedTuple

SONAME = "libzdnn.so.0"
PAGE_BYTES = 4096
SAVE_AREA_BYTES = 8192
STICK_CELLS, PAGE_STICKS = 64, 32
SMALLEST, LARGEST = 2.0**-31 * 513 / 512, 8573157376.0  # DLFLOAT16's magnitudes

OK = 0
MATMUL_ADDITION = 0
SOFTMAX_PLAIN, SOFTMAX_LOG = 0, 1
VALID_PADDING, SAME_PADDING = 0, 1
FORWARD, BACKWARD = 0, 1  # through the steps of a recurrent layer


class Layout(IntEnum):
    ROW = 0  # 1D
    MATRIX = 1  # 2D
    STACKED_ROWS = 2  # 2DS
    STACKED_MATRICES = 4  # 3DS
    IMAGES = 8  # NHWC
    FILTERS = 11  # HWCK


class WindowLimits(NamedTuple):
    taps: int
    stride: int
    length: int  # of an image's side
    whole: int  # taps of a window that covers the image, which strides of zero ask for
    slack: int  # how much longer than any other window an unpadded side must be


# Only early libraries document the slack, but a shape that the device refuses is fatal.
CONVOLUTION_LIMITS = WindowLimits(64, 13, 2**32, 448, 1)
POOL_LIMITS = WindowLimits(64, 30, 1024, 1024, 0)


class Function(NamedTuple):
    """What an op needs: a symbol in the library, and a function code and format in the machine."""

    symbol: str
    code: int
    block_format: int = 0


FUNCTIONS = {
    "add": Function("zdnn_add", 16),
    "sub": Function("zdnn_sub", 17),
    "mul": Function("zdnn_mul", 18),
    "div": Function("zdnn_div", 19),
    "minimum": Function("zdnn_min", 20),
    "maximum": Function("zdnn_max", 21),
    "log": Function("zdnn_log", 32),
    "exp": Function("zdnn_exp", 33),
    "relu": Function("zdnn_relu", 49),
    "tanh": Function("zdnn_tanh", 50),
    "sigmoid": Function("zdnn_sigmoid", 51),
    "softmax": Function("zdnn_softmax", 52),
    "affine": Function("zdnn_batchnorm", 64),
    "max_pool": Function("zdnn_maxpool2d", 80),
    "avg_pool": Function("zdnn_avgpool2d", 81),
    "lstm": Function("zdnn_lstm", 96),
    "gru": Function("zdnn_gru", 97),
    "convolution": Function("zdnn_conv2d", 112),
    "matmul": Function("zdnn_matmul_op", 113),
    "matmul_shared_right": Function("zdnn_matmul_bcast_op", 114),
    "sqrt": Function("zdnn_sqrt", 34, 1),
    "rsqrt": Function("zdnn_invsqrt", 35, 1),
    "leaky_relu": Function("zdnn_leaky_relu", 49, 1),
    "gelu_tanh": Function("zdnn_gelu", 53, 1),
    "distance": Function("zdnn_norm", 67, 1),
    "matmul_int8": Function("zdnn_quantized_matmul_op", 113, 1),
    "matmul_transposed": Function("zdnn_matmul_transpose_op", 113, 1),
    "matmul_shared_left": Function("zdnn_matmul_bcast_op", 115, 1),
}
# Library 1.0 has this symbol, but always takes the right operand to be the shared one.
NEEDS_LIBRARY_1_1 = {"matmul_shared_left"}
VERSION_1_0, VERSION_1_1 = 0x010000, 0x010100

# Enums are 32-bit. The ztensor has 1.1's tail, which 1.0 ignores as long as it is zero.
DECLARATIONS = """
typedef uint32_t status;
typedef struct { uint32_t layout, format, type, dim4, dim3, dim2, dim1; } zdnn_tensor_desc;
typedef struct {
    zdnn_tensor_desc *pre_transformed_desc, *transformed_desc;
    uint64_t buffer_size;
    void *buffer;
    bool is_transformed;
    char reserved[3];
    float rec_scale, offset;
    char reserved2[20];
} zdnn_ztensor;
typedef zdnn_ztensor *Z;

bool zdnn_is_nnpa_installed(void);
uint32_t zdnn_get_library_version(void);
const char *zdnn_get_library_version_str(void);
bool zdnn_is_nnpa_function_installed(int count, ...);
bool zdnn_is_nnpa_parmblk_fmt_installed(int count, ...);
uint32_t zdnn_get_nnpa_max_dim_idx_size(void);
uint64_t zdnn_get_nnpa_max_tensor_size(void);
uint32_t zdnn_get_max_for_dim(uint8_t dimension);
const char *zdnn_get_status_message(status);

status zdnn_generate_transformed_desc(const zdnn_tensor_desc *, zdnn_tensor_desc *);
uint64_t zdnn_getsize_ztensor(const zdnn_tensor_desc *);
status zdnn_transform_ztensor(Z, ...);
status zdnn_transform_ztensor_with_saturation(Z, ...);
status zdnn_transform_origtensor(Z, void *out);

status zdnn_add(Z, Z, Z out);
status zdnn_sub(Z, Z, Z out);
status zdnn_mul(Z, Z, Z out);
status zdnn_div(Z, Z, Z out);
status zdnn_min(Z, Z, Z out);
status zdnn_max(Z, Z, Z out);
status zdnn_log(Z, Z out);
status zdnn_exp(Z, Z out);
status zdnn_tanh(Z, Z out);
status zdnn_sigmoid(Z, Z out);
status zdnn_sqrt(Z, Z out);
status zdnn_gelu(Z, Z out);
status zdnn_invsqrt(Z, float epsilon, Z out);
status zdnn_relu(Z, const void *clip, Z out);
status zdnn_leaky_relu(Z, const void *clip, float slope, Z out);
status zdnn_softmax(Z, void *save_area, uint32_t activation, Z out);
status zdnn_batchnorm(Z, Z scale, Z shift, Z out);
status zdnn_norm(Z, Z, Z out);
status zdnn_lstm(Z, Z hidden, Z cell, Z weights, Z biases, Z hidden_weights, Z hidden_biases,
                 uint32_t direction, void *work_area, Z out, Z last_cell);
status zdnn_gru(Z, Z hidden, Z weights, Z biases, Z hidden_weights, Z hidden_biases,
                uint32_t direction, void *work_area, Z out);
status zdnn_maxpool2d(Z, uint32_t padding, uint32_t height, uint32_t width,
                      uint32_t stride_height, uint32_t stride_width, Z out);
status zdnn_avgpool2d(Z, uint32_t padding, uint32_t height, uint32_t width,
                      uint32_t stride_height, uint32_t stride_width, Z out);
status zdnn_conv2d(Z, Z filters, Z bias, uint32_t padding, uint32_t stride_height,
                   uint32_t stride_width, uint32_t activation, const void *clip, Z out);
status zdnn_matmul_op(Z, Z, Z bias, uint32_t operation, Z out);
status zdnn_matmul_bcast_op(Z, Z, Z bias, uint32_t operation, Z out);
status zdnn_matmul_transpose_op(Z, Z, Z bias, bool, bool, uint32_t operation, Z out);
status zdnn_quantized_matmul_op(Z, Z, Z bias, uint32_t operation, int8_t clip_min, int8_t clip_max,
                                bool disable_clipping, bool dequantize, bool pre_computed,
                                void *work_area, Z out);
"""
