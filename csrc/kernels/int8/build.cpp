// One build of the 8-bit products. Its table is the only symbol that it exports.
#include "kernels/int8/product.h"

namespace zgrad {

extern constexpr Int8Kernels ZGRAD_ISA_TABLE = {ZGRAD_ISA_NAME, kParts < kWordCodes, round_rows,
                                                int8_linear};

}  // namespace zgrad
