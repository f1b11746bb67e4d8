// One build of the conversions. Its table is the only symbol that it exports.
#include "nnpa/sticks/convert.h"
#include "nnpa/sticks/packing.h"
#include "nnpa/sticks/scores.h"
#include "nnpa/sticks/survey.h"

namespace zgrad::nnpa {

constexpr RoutineKernels kRoutines = {copy_cells, mask_scores, drop_weights, softmax_backward,
                                      pack_left,  pack_right,  add_scaled};

extern constexpr StickKernels ZGRAD_ISA_TABLE = {
    &kRoutines,        ZGRAD_ISA_NAME, stick,     unstick,      gather,         scatter,
    largest_magnitude, survey,         row_peaks, column_peaks, has_wrong_zero, find_small};

}  // namespace zgrad::nnpa
