// IBM z15 and later. The compiler finds what they add, such as conversions between floats and
// integers, in the same source.
#pragma once

#include "simd/vxe.h"
