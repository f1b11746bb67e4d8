#pragma once

#include <cstdint>

struct Outcome {
  uint16_t response;  // zero for success
  bool is_out_of_range;
};

// Does what the NNPA instruction does on the generation that NNPA_GENERATION names: z16 or z17.
Outcome run_nnpa(int function, void* parameter_block);
