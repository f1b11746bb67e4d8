#include <cstring>
#include <initializer_list>

#include "nnpa/sticks/api.h"
#include "runtime/isa.h"

namespace zgrad::nnpa {

// Defined by build.cpp, once for each ISA.
extern const StickKernels scalar_sticks, avx2_sticks, avx512_sticks, neon_sticks, vxe_sticks,
    vxe2_sticks;

const StickKernels& stick_kernels() {
  for (const StickKernels* build : std::initializer_list<const StickKernels*>{
#if defined(__x86_64__)
           &avx512_sticks,
           &avx2_sticks,
#elif defined(__aarch64__)
           &neon_sticks,
#elif defined(__s390x__)
           &vxe2_sticks,
           &vxe_sticks,
#endif
       })
    if (std::strcmp(build->isa, kernels().isa) == 0) return *build;
  return scalar_sticks;
}

}  // namespace zgrad::nnpa
