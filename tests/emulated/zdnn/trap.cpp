// Preloaded into a process under qemu, which knows neither the NNPA instruction nor the vector
// instructions that convert DLFLOAT16. Each raises SIGILL, and is carried out here.
#include <signal.h>
#include <ucontext.h>

#include <cstring>
#include <map>
#include <mutex>

#include "nnpa.h"
#include "numbers.h"

namespace {

union Vector {
  uint16_t halves[8];
  float floats[4];
  uint64_t doubles[2];
};

// The interrupted thread's registers, which it takes back when the handler returns.
struct Frame : ucontext_t {
  // The kernel puts these after what glibc declares. The left halves of v0 to v15 are the FPRs.
  uint64_t right_halves[16];
  Vector upper_vectors[16];

  Vector read(int n) const {
    if (n >= 16) return upper_vectors[n - 16];
    Vector vector;
    std::memcpy(&vector, &uc_mcontext.fpregs.fprs[n], 8);
    vector.doubles[1] = right_halves[n];
    return vector;
  }

  void write(int n, const Vector& vector) {
    if (n >= 16) return void(upper_vectors[n - 16] = vector);
    std::memcpy(&uc_mcontext.fpregs.fprs[n], &vector, 8);
    right_halves[n] = vector.doubles[1];
  }
};
static_assert(sizeof(ucontext_t) == 512);

bool convert(Frame& frame, const uint8_t* instruction) {
  // The operands' numbers are the nibbles from the third on. Their fifth bits are in byte 4.
  const auto operand = [&](int i) {
    return (instruction[1 + i / 2] >> (i % 2 ? 0 : 4) & 15) + (instruction[4] & 8 >> i ? 16 : 0);
  };
  const Vector sources[] = {frame.read(operand(1)), frame.read(operand(2))};
  const uint16_t* const halves = sources[0].halves;
  Converter converter;
  Vector result;
  switch (instruction[5]) {
    case 0x75:  // VCRNF
      for (int i = 0; i < 8; ++i)
        result.halves[i] = converter.to_dlfloat(sources[i / 4].floats[i % 4]);
      break;
    case 0x55:  // VCNF
      for (int i = 0; i < 8; ++i)
        result.halves[i] = converter.to_dlfloat(Converter::from_half(halves[i]));
      break;
    case 0x5d:  // VCFN
      for (int i = 0; i < 8; ++i)
        result.halves[i] = converter.to_half(converter.from_dlfloat(halves[i]));
      break;
    case 0x56:  // VCLFNH
    case 0x5e:  // VCLFNL
      for (int i = 0; i < 4; ++i)
        result.floats[i] = converter.from_dlfloat(halves[i + (instruction[5] == 0x5e) * 4]);
      break;
    default: return false;
  }
  frame.write(operand(0), result);
  frame.uc_mcontext.fpregs.fpc |= converter.flags;
  return true;
}

// r0 has the function in its last byte, and gets the response and the range flag in its left half.
void assist(mcontext_t& registers) {
  auto& r0 = registers.gregs[0];
  const Outcome outcome = run_nnpa(r0 & 255, reinterpret_cast<void*>(registers.gregs[1]));
  r0 = uint32_t(r0) | uint64_t{outcome.response} << 48 | uint64_t{outcome.is_out_of_range} << 39;
  const uint64_t condition_code = outcome.response != 0;
  registers.psw.mask = (registers.psw.mask & ~(3ul << 44)) | condition_code << 44;
}

// The thread resumes after the instruction.
void on_illegal_instruction(int, siginfo_t* info, void* context) {
  Frame& frame = *static_cast<Frame*>(context);
  const auto* instruction = static_cast<const uint8_t*>(info->si_addr);
  if (instruction[0] == 0xb9 && instruction[1] == 0x3b) return assist(frame.uc_mcontext);
  if (instruction[0] == 0xe6 && convert(frame, instruction)) return;
  signal(SIGILL, SIG_DFL);
  raise(SIGILL);
}

[[gnu::constructor]] void install_handler() {
  struct sigaction action = {};
  action.sa_sigaction = on_illegal_instruction;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, nullptr);
}

thread_local int depth = 0;  // of calls within libzdnn
std::mutex calls_mutex;

std::map<void*, uint64_t>& calls() {
  static auto& counts = *new std::map<void*, uint64_t>;  // libzdnn starts first, and ends last
  return counts;
}

}  // namespace

// libzdnn is built with -finstrument-functions, which calls these two around each of its own.
extern "C" void __cyg_profile_func_enter(void* function, void*) {
  if (depth++) return;
  const std::lock_guard lock(calls_mutex);
  ++calls()[function];
}

extern "C" void __cyg_profile_func_exit(void*, void*) { --depth; }

// How often a function of libzdnn's has been called from outside it.
extern "C" uint64_t calls_of(void* function) {
  const std::lock_guard lock(calls_mutex);
  return calls()[function];
}
