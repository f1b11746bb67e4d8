#include "nnpa/calls.h"

#include <pthread.h>
#include <signal.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

#include "nnpa/traffic.h"

namespace zgrad::nnpa {
namespace {

constexpr uint32_t kRangeViolation = 0x00020001, kConvertFailure = 0x00100003;

template <char Letter>
auto argument(Word word) {
  if constexpr (Letter == 'p') return word.pointer;
  if constexpr (Letter == 'u') return word.integer;
  if constexpr (Letter == 'f') return word.real;
  if constexpr (Letter == 'b') return word.integer != 0;
  if constexpr (Letter == 'c') return static_cast<int8_t>(word.integer);
}

// Those of libzdnn's ops.
constexpr const char* kSignatures[] = {"pp",          "ppp",         "pppp",      "pfp",
                                       "ppfp",        "ppup",        "pppup",     "ppuup",
                                       "puuuuup",     "pppbbup",     "pppuuuupp", "ppppppupp",
                                       "pppppppuppp", "pppuccbbbpp", "pupp",      "pppfffp"};

template <size_t Signature, size_t... Places>
uint32_t invoke_as(uintptr_t address, const Word* words) {
  using Pointer = uint32_t (*)(decltype(argument<kSignatures[Signature][Places]>(*words))...);
  return reinterpret_cast<Pointer>(address)(
      argument<kSignatures[Signature][Places]>(words[Places])...);
}

template <size_t Signature, size_t... Places>
constexpr auto invoker(std::index_sequence<Places...>) {
  return invoke_as<Signature, Places...>;
}

template <size_t Next = 0>
decltype(Function::invoke) invoker_for(const std::string& signature) {
  if constexpr (Next == std::size(kSignatures)) {
    throw std::invalid_argument("no call has the signature " + signature);
  } else {
    if (signature != kSignatures[Next]) return invoker_for<Next + 1>(signature);
    constexpr size_t kLength = std::char_traits<char>::length(kSignatures[Next]);
    return invoker<Next>(std::make_index_sequence<kLength>());
  }
}

int64_t nanoseconds_since(double start) { return static_cast<int64_t>(1e9 * (now() - start)); }

}  // namespace

class Feeder {
 public:
  // Returns false if the system has no thread to give.
  bool enqueue(Calls& owner, const Function& function, std::vector<Word>& words) {
    const std::lock_guard lock(mutex_);
    try {
      if (!has_thread_) std::thread([this] { feed(); }).detach();
    } catch (const std::system_error&) {
      return false;
    }
    has_thread_ = true;
    jobs_.push_back({&owner, &function, std::move(words)});
    queued_.notify_one();
    return true;
  }

  void run_here(Calls& owner, const Function& function, const std::vector<Word>& words) {
    std::unique_lock lock(mutex_);
    change(waiting_, 1);
    run(lock, owner, function, words);
    change(waiting_, -1);
  }

  // Returns the failure, if there has been one.
  std::optional<Declined> wait(const Calls& owner, int64_t ticket) {
    std::unique_lock lock(mutex_);
    if (owner.finished_ < ticket) {
      change(waiting_, 1);
      finished_.wait(lock, [&] { return owner.finished_ >= ticket; });
      change(waiting_, -1);
    }
    return owner.failure_;
  }

  void add_workers(int count) {
    const std::lock_guard lock(mutex_);
    change(workers_, count);
  }

 private:
  struct Job {
    Calls* owner;
    const Function* function;
    std::vector<Word> words;
  };

  void feed() {
    sigset_t signals;  // leave signals to the interpreter's threads
    sigemptyset(&signals);
    for (int signal : {SIGINT, SIGTERM, SIGALRM}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    for (std::unique_lock lock(mutex_);; jobs_.pop_front()) {
      queued_.wait(lock, [&] { return !jobs_.empty(); });
      const Job& job = jobs_.front();
      run(lock, *job.owner, *job.function, job.words);
      finished_.notify_all();
    }
  }

  void run(std::unique_lock<std::mutex>& lock, Calls& owner, const Function& function,
           const std::vector<Word>& words) {
    if (!owner.failure_) {
      lock.unlock();
      const uint32_t status = on_device(function, words);
      lock.lock();
      try {
        check_status(status, function.name);
      } catch (const Declined& failure) {
        owner.failure_ = failure;
      }
    }
    ++owner.finished_;
  }

  uint32_t on_device(const Function& function, const std::vector<Word>& words) {
    const std::lock_guard turn(device_);
    const double start = now();
    const uint32_t status = function.invoke(function.address, words.data());
    traffic.busy_nanoseconds += nanoseconds_since(start);
    ++traffic.calls;
    return status;
  }

  void change(int& count, int by) {
    if (waiting_ > 0 && waiting_ >= workers_)
      traffic.waiting_nanoseconds += nanoseconds_since(last_change_);
    last_change_ = now();
    count += by;
  }

  std::mutex device_, mutex_;
  std::condition_variable queued_, finished_;
  std::deque<Job> jobs_;
  bool has_thread_ = false;
  int workers_ = 1, waiting_ = 0;
  double last_change_ = 0;
};

namespace {

// Never destroyed, and abandoned by a forked child, as the thread pool is.
Feeder* feeder = new Feeder;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { feeder = new Feeder; });

}  // namespace

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void check_status(uint32_t status, const std::string& function) {
  if (status == kRangeViolation || status == kConvertFailure) throw Declined{Declined::kRange};
  if (status != 0) throw Declined{Declined::kFailure, function, status};
}

Function::Function(std::string name, uintptr_t address, std::string signature)
    : name(std::move(name)),
      signature(signature),
      address(address),
      invoke(invoker_for(signature)) {}

int64_t Calls::start(const Function& function, std::vector<Word> words) {
  if (words.size() != function.signature.size())
    throw std::invalid_argument("the wrong count of arguments for " + function.name);
  if (!uses_feeder_ || !feeder->enqueue(*this, function, words))
    feeder->run_here(*this, function, words);
  return ++started_;
}

void Calls::wait(int64_t ticket) {
  if (const std::optional<Declined> failure = feeder->wait(*this, ticket)) throw *failure;
}

void Calls::finish(int64_t ticket) { feeder->wait(*this, ticket); }

void add_workers(int count) { feeder->add_workers(count); }

}  // namespace zgrad::nnpa
