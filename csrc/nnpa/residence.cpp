#include "nnpa/residence.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "nnpa/calls.h"

namespace zgrad::nnpa {
namespace {

constexpr size_t kMostForms = 8;  // of one Storage, such as batch after batch of a dataset

// Python may change it meanwhile.
long long current(const long long& field) { return __atomic_load_n(&field, __ATOMIC_RELAXED); }

// As a weight does that was stored as bfloat16.
bool has_short_fractions(const char* floats, int64_t bytes) {
  uint32_t all = 0, bits;
  for (int64_t i = 0; i < bytes; i += sizeof bits) {
    std::memcpy(&bits, floats + i, sizeof bits);
    all |= bits;
  }
  return (all & 0x3fff) == 0;
}

}  // namespace

Transfer Form::transfer(size_t tile) const {
  const Dims& origin = tiling->tiles[tile].origin;
  Transfer result{{}, tiling->view, {origin[0], origin[1], origin[2], origin[3]}, factor};
  result.host.data = data;
  result.host.scales = scales;
  return result;
}

std::shared_ptr<Tensor> Form::rearranged(const Tiling& other, size_t tile, bool transposed) const {
  const auto flipped = [&](Dims x) { return transposed ? Dims{x[0], x[1], x[3], x[2]} : x; };
  const Tiling::Tile& wanted = other.tiles[tile];
  const Dims origin = flipped(wanted.origin), dims = flipped(wanted.dims);
  const int64_t rows = other.view.dims[transposed ? 3 : 2], own_rows = tiling->view.dims[2];

  std::shared_ptr<Tensor> found;
  for (size_t i = 0; rows == own_rows && i < tiles.size(); ++i)
    if (tiling->tiles[i].origin == origin && tiling->tiles[i].dims == dims) found = tiles[i];
  if (!found) {
    const Dims& cut = tiling->tiles[0].dims;
    const auto count = [&](int d) { return (tiling->view.dims[d] + cut[d] - 1) / cut[d]; };
    found = std::make_shared<Tensor>(dims, wanted.layout);
    found->copy_rows([&](int64_t matrix, int64_t row) {
      const int64_t number = (origin[0] + matrix) * rows + origin[2] + row;
      const int64_t s = number / own_rows, r = number % own_rows;
      const int64_t place = (s / cut[0] * count(2) + r / cut[2]) * count(3) + origin[3] / cut[3];
      return Tensor::Row{tiles[place].get(), s % cut[0], r % cut[2]};
    });
  }
  if (!transposed) return found;
  const auto result = std::make_shared<Tensor>(wanted.dims, wanted.layout);
  result->transpose(*found);
  return result;
}

bool Form::download(bool adds) const {
  bool succeeded = true;
  for (size_t i = 0; i < tiles.size(); ++i) {
    Transfer back = transfer(i);
    back.factor = 1 / factor;
    back.adds = adds;
    try {
      tiles[i]->unstick(back, tiling->converter);
    } catch (const Declined&) {  // the op's inputs may be gone by now, so it cannot run again
      tiles[i]->decode(back);
      succeeded = false;
    }
  }
  return succeeded;
}

void Residence::download(const Form& form, bool adds) {
  const Converting converting(kUnstick, made_by_backward_);
  const bool succeeded = form.download(adds);
  if (!counts_) return;
  ++counts_->downloads;
  counts_->failures += !succeeded;
}

void Residence::fetch() {
  if (!is_pending()) return;
  const std::lock_guard lock(mutex_);
  if (!pending_) return;  // another thread has just done it
  download(*pending_, false);
  seen_ = current(version_);
  pending_ = nullptr;
  is_pending_.store(false, std::memory_order_release);
}

void Residence::forget() {
  const std::lock_guard lock(mutex_);
  forms_.clear();
  requests_[0] = requests_[1] = 0;
  pending_ = nullptr;
  is_pending_ = false;
}

// Whatever writes on the host fetches first, so nothing is stale while the values are pending.
void Residence::drop_if_stale() {
  // NumPy can write through an alias at any time.
  if (pending_ || (seen_ == current(version_) && !current(aliases_))) return;
  seen_ = current(version_);
  forms_.clear();
  requests_[0] = requests_[1] = 0;
}

std::shared_ptr<Form> Residence::find(const std::string& key, const void* data) {
  const std::lock_guard lock(mutex_);
  drop_if_stale();
  for (const auto& form : forms_)
    if (form->data == data && form->tiling->key == key) return form;
  return nullptr;
}

std::shared_ptr<Form> Residence::find_rows(const std::string& key, const void* data) {
  const std::lock_guard lock(mutex_);
  drop_if_stale();
  for (const auto& form : forms_)
    if (form->data == data && form->tiling->rows_keys[0] == key) return form;
  return nullptr;
}

bool Residence::has_uploaded(const void* data, int64_t elements) {
  const std::lock_guard lock(mutex_);
  drop_if_stale();
  return std::any_of(forms_.begin(), forms_.end(), [&](const auto& form) {
    return form->is_uploaded && form->data == data && form->tiling->elements() == elements;
  });
}

void Residence::keep(std::shared_ptr<Form> form) {
  const std::lock_guard lock(mutex_);
  // If it has been written to since the form was looked for, the form may be of either version.
  if (current(aliases_) || (!pending_ && seen_ != current(version_))) return;
  if (forms_.size() == kMostForms) forms_.clear();
  forms_.push_back(std::move(form));
}

bool Residence::fills(const Form& form) const {
  return form.data == data_ && form.tiling->dense_bytes == bytes_ && !current(aliases_);
}

void Residence::assign(std::shared_ptr<Form> form, bool adds, std::shared_ptr<Counts> counts,
                       bool is_backward) {
  // float16 may overflow, which the next op must see as infinity.
  const bool stays = !adds && fills(*form) && form->tiling->view.element != Element::kFloat16;
  if (adds || !fills(*form)) fetch();
  forget();
  const std::lock_guard lock(mutex_);
  counts_ = std::move(counts);
  made_by_backward_ = is_backward;
  if (!stays) return download(*form, adds);
  form->used_by[is_backward] = true;
  if (form->factor == 1) forms_.push_back(form);
  pending_ = std::move(form);
  is_pending_.store(true, std::memory_order_release);
}

int64_t Residence::note_request(bool is_backward) {
  const std::lock_guard lock(mutex_);
  drop_if_stale();
  return ++requests_[is_backward];
}

bool Residence::vacate() {
  const std::lock_guard lock(mutex_);
  drop_if_stale();
  const auto is_exact = [&](const std::shared_ptr<Form>& form) {
    const Element element = form->tiling->view.element;
    const auto is_whole = [](const auto& tile) { return !tile->is_lossy() && !tile->has_ninf(); };
    return fills(*form) && form->factor == 1 && !form->tiles[0]->sticks().are_filters &&
           std::all_of(form->tiles.begin(), form->tiles.end(), is_whole) &&
           (element == Element::kBFloat16 ||
            (element == Element::kFloat && has_short_fractions(data_, bytes_)));
  };
  if (pending_) return false;
  const auto found = std::find_if(forms_.begin(), forms_.end(), is_exact);
  const int64_t page = sysconf(_SC_PAGESIZE), skip = -reinterpret_cast<uintptr_t>(data_) % page;
  if (found == forms_.end() || bytes_ - skip < page) return false;
  pending_ = *found;
  is_pending_ = true;
  madvise(data_ + skip, (bytes_ - skip) / page * page, MADV_DONTNEED);
  return true;
}

}  // namespace zgrad::nnpa
