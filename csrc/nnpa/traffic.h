// What the process has asked of the device, for the profile.
#pragma once

#include <atomic>
#include <cstdint>

namespace zgrad::nnpa {

double now();  // in seconds

// Bytes are those of the device's cells, without padding.
struct Traffic {
  std::atomic<int64_t> bytes_in{0}, bytes_out{0};
  std::atomic<int64_t> bytes_repeated{0};    // of bytes_in, whose values had gone in already
  std::atomic<int64_t> bytes_rearranged{0};  // regrouped or transposed, from cells to cells
  std::atomic<int64_t> calls{0};
  std::atomic<int64_t> busy_nanoseconds{0};     // during which a call ran
  std::atomic<int64_t> waiting_nanoseconds{0};  // during which every worker waited for one
};
inline Traffic traffic;

// What one `offload` block has done. Python's OffloadCounts says what each means.
struct Counts {
  std::atomic<int64_t> ops{0}, uploads{0}, downloads{0}, reruns{0}, failures{0};
};

// This thread's conversions since Python last asked, by kind and by whether they are backward's.
enum Conversion { kStick, kUnstick, kRearrange, kConversions };
struct Spent {
  int64_t count;
  double seconds;
};
inline thread_local Spent spent[kConversions][2];

// Adds its lifetime to `spent`.
class Converting {
 public:
  Converting(Conversion kind, bool is_backward, bool is_new = true)
      : total_(spent[kind][is_backward]) {
    total_.count += is_new;
  }
  Converting(const Converting&) = delete;
  ~Converting() { total_.seconds += now() - start_; }

 private:
  Spent& total_;
  const double start_ = now();
};

}  // namespace zgrad::nnpa
