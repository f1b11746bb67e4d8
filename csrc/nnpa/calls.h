// Calling libzdnn, through the addresses that Python's cffi found.
//
// The device serves one call at a time, which blocks only the thread that makes it. So a run may
// leave its calls to the process's feeder thread, and convert its next tile meanwhile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace zgrad::nnpa {

// Thrown when the CPU must compute the op after all.
struct Declined {
  enum Cause { kChoice, kRange, kFailure };
  Cause cause;
  std::string reason = {};  // or, for a failure, the function's name
  uint32_t status = 0;
};

// Throws unless a function has returned OK.
void check_status(uint32_t status, const std::string& function);

// One argument.
union Word {
  Word(const void* value) : pointer(value) {}
  Word(uint32_t value) : integer(value) {}
  Word(float value) : real(value) {}
  const void* pointer;
  uint32_t integer;
  float real;
};

struct Function {
  // `signature` has a letter for each argument: pointer, unsigned, float, bool or signed char.
  // Throws std::invalid_argument if calls.cpp does not list it.
  Function(std::string name, uintptr_t address, std::string signature);

  std::string name, signature;
  uintptr_t address;
  uint32_t (*invoke)(uintptr_t address, const Word* words);
};

// One thread's calls, which run in order. None runs after one has failed.
class Calls {
 public:
  explicit Calls(bool uses_feeder) : uses_feeder_(uses_feeder) {}
  Calls(const Calls&) = delete;
  ~Calls() { finish(started_); }

  // Returns a ticket. The function, and all that the words point to, must outlive the call.
  int64_t start(const Function& function, std::vector<Word> words);

  // Until that call, or the last, is over. Throws Declined if any has failed.
  void wait(int64_t ticket);
  void wait() { wait(started_); }

 private:
  friend class Feeder;
  void finish(int64_t ticket);

  const bool uses_feeder_;
  int64_t started_ = 0, finished_ = 0;
  std::optional<Declined> failure_;
};

// Says that more threads, or fewer, now have a step's work in hand. At first there is one.
void add_workers(int count);

}  // namespace zgrad::nnpa
