// Keeping arrays on the device.
//
// A Storage's Residence holds the device's copies of its views, until it is next written to. A
// result gets host memory at once, but that is filled only when something on the host reads it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "nnpa/tensor.h"
#include "nnpa/traffic.h"

namespace zgrad::nnpa {

// How the device sees an array of some layout, wherever that lies.
struct Tiling {
  struct Tile {
    Dims origin, dims;
    Layout layout;
  };

  std::string key;  // equal keys mean equal cells
  // Of its rows and of its transpose's, however they are stacked and cut. Empty for images.
  std::array<std::string, 2> rows_keys;
  HostView view;  // without its addresses
  std::vector<Tile> tiles;
  bool is_scaled;       // by a power of two that brings its largest element into the range's middle
  int64_t dense_bytes;  // if it has each of that many bytes' elements once; else zero
  Converter converter;

  int64_t elements() const { return view.dims[0] * view.dims[1] * view.dims[2] * view.dims[3]; }
};

// An array on the device.
struct Form {
  std::shared_ptr<const Tiling> tiling;
  void* data;
  const float* scales = nullptr;
  float factor = 1;  // the cells are the values times this
  std::vector<std::shared_ptr<Tensor>> tiles = {};
  bool is_uploaded = false;           // as opposed to computed there, or rearranged
  std::atomic<bool> used_by[2] = {};  // forward and backward

  Transfer transfer(size_t tile) const;
  // A tile of another tiling, which has the same rows or, if `transposed`, their transpose.
  std::shared_ptr<Tensor> rearranged(const Tiling& other, size_t tile, bool transposed) const;
  // Writes the values to the host, or adds them there. Returns false if libzdnn refused to.
  bool download(bool adds) const;
};

class Residence {
 public:
  // The Storage's own fields, which outlive any use of this.
  Residence(char* data, int64_t bytes, const long long& version, const long long& aliases)
      : data_(data), bytes_(bytes), version_(version), aliases_(aliases), seen_(version) {}

  // Whether only the device has the values.
  bool is_pending() const { return is_pending_.load(std::memory_order_acquire); }

  // Fills the host's memory, if it must.
  void fetch();

  // The host is to have the only copy: it has new values, or no more use for these.
  void forget();

  std::shared_ptr<Form> find(const std::string& key, const void* data);
  std::shared_ptr<Form> find_rows(const std::string& key, const void* data);
  bool has_uploaded(const void* data, int64_t elements);
  void keep(std::shared_ptr<Form> form);

  // Gives the form's part of the Storage new values. If possible they stay on the device alone.
  void assign(std::shared_ptr<Form> form, bool adds, std::shared_ptr<Counts> counts,
              bool is_backward);

  // Counts an op that wants these values, and returns how many of that phase have.
  int64_t note_request(bool is_backward);

  // Gives the host's pages back to the system if the device has the very same values. No other
  // thread may be using the Storage. Returns whether it did.
  bool vacate();

 private:
  void drop_if_stale();
  bool fills(const Form& form) const;
  void download(const Form& form, bool adds);

  char* const data_;
  const int64_t bytes_;
  const long long &version_, &aliases_;

  std::mutex mutex_;
  long long seen_;  // the version that the forms are of
  std::vector<std::shared_ptr<Form>> forms_;
  int64_t requests_[2] = {};
  std::atomic<bool> is_pending_{false};
  std::shared_ptr<Form> pending_;
  std::shared_ptr<Counts> counts_;  // of the block that made the values
  bool made_by_backward_ = false;
};

}  // namespace zgrad::nnpa
