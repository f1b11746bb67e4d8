// One build of the conversions. Its table is the only symbol that it exports.
#include "nnpa/sticks/convert.h"
#include "nnpa/sticks/survey.h"

namespace zgrad::nnpa {

extern constexpr StickKernels ZGRAD_ISA_TABLE = {
    ZGRAD_ISA_NAME, stick,     unstick,      gather,         scatter,   largest_magnitude,
    survey,         row_peaks, column_peaks, has_wrong_zero, find_small};

}  // namespace zgrad::nnpa
