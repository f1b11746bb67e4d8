// Attention, a block of queries at a time. The device multiplies and takes the softmax. Between
// its calls the cores mask the scores and drop weights in place, so neither is ever converted.
//
// A block holds whole rows of scores, but only for the sticks of keys that some query of it sees.
// So causal attention and packed rows skip most of the keys that they hide.
#include <algorithm>
#include <cmath>
#include <utility>

#include "nnpa/routines/routines.h"

namespace zgrad::nnpa {
namespace {

// Rounding a score of this size changes its weight by up to 3%.
constexpr float kLargestScore = 64;
// Larger terms would spoil a score even if they cancelled.
constexpr float kLargestTerm = 256;

using Owned = std::unique_ptr<Tensor>;

int64_t dim(const Tensor& x, int d) { return x.sticks().dims[d]; }

void decline_if_large(bool is_large) {
  if (is_large) throw Declined{Declined::kChoice, "the scores are too large for DLFLOAT16"};
}

class Blocks {
 public:
  Blocks(Run& run, const AttentionProblem& problem)
      : run_(run),
        problem_(problem),
        query_(run.finished(problem.query)),
        key_(run.finished(problem.scaled_key)),
        group_(dim(query_, 0) / dim(key_, 0)),
        save_area_(2 * kPageBytes) {
    decline_if_large(magnitude(query_.survey().greatest) * magnitude(key_.survey().greatest) >
                     kLargestTerm);
    const auto [batch, head, query, key] = problem.mask_strides;
    const char* const mask = problem.mask < 0 ? nullptr : run.host(problem.mask);
    if (problem.mask_kind == AttentionProblem::kSpans) {
      spans_ = reinterpret_cast<const int32_t*>(mask);
    } else {
      scores_.mask = {mask, problem.mask_kind == AttentionProblem::kBooleans, batch, head, query,
                      key};
    }
    scores_.dropout.probability = problem.probability;
    if (problem.probability > 0) std::memcpy(&scores_.dropout.seed, run.host(problem.seed), 8);
    scores_.all_heads = problem.heads;
    scores_.all_queries = dim(query_, 2);
  }

  // Calls body(weights) for each block in which any key is seen. Dropout is left to it.
  template <class Body>
  void for_each(Body body) {
    for (int64_t first = 0; first < scores_.all_queries; first += problem_.block_queries) {
      scores_.first_query = first;
      scores_.queries = std::min(problem_.block_queries, scores_.all_queries - first);
      find_keys();
      for (matrix_ = 0; keys_ && matrix_ < dim(key_, 0); matrix_ += problem_.block_stack) {
        stack_ = std::min(problem_.block_stack, dim(key_, 0) - matrix_);
        scores_.first_head = matrix_ * group_;
        body(*weights());
      }
    }
  }

  const Scores& scores() const { return scores_; }
  const Tensor& queries() const { return *queries_; }

  // The block's part of a tensor that has a row for each query of each head.
  Owned queries_of(const Tensor& whole) const {
    Owned part = fresh(group_ * scores_.queries, dim(whole, 3));
    copy_queries(*part, whole, false);
    return part;
  }
  void put_queries(const Tensor& part, Tensor& whole) const { copy_queries(part, whole, true); }

  // The block's part of a tensor that has a row for each key, or else a column.
  Owned keys_of(const Tensor& whole, bool are_columns) const {
    Owned part = are_columns ? fresh(dim(whole, 2), keys_) : fresh(keys_, dim(whole, 3));
    copy_keys(*part, whole, are_columns, false);
    return part;
  }

  // whole += a.T @ b, for the block's columns of it.
  void add_to_keys(Tensor& whole, const Tensor& a, const Tensor& b) {
    const Owned flipped = fresh(dim(a, 3), dim(a, 2));
    flipped->transpose(a);
    Owned sum = product(*flipped, b);
    if (scores_.first_query > 0) {
      const Owned old = keys_of(whole, true), term = std::exchange(sum, fresh(dim(a, 3), keys_));
      call(problem_.add, {&old->handle, &term->handle, &sum->handle});
    }
    copy_keys(*sum, whole, true, true);
  }

  Owned product(const Tensor& a, const Tensor& b) {
    // The device insists on a bias. One tensor of zeros serves as any that is no larger.
    if (!zeros_ || dim(*zeros_, 3) < dim(b, 3)) {
      const Dims dims{std::min(problem_.block_stack, dim(key_, 0)), 1, 1,
                      std::max(dim(key_, 3), dim(b, 3))};
      fill_with_zeros(*(zeros_ = std::make_unique<Tensor>(dims, Layout::kStackedRows)));
    }
    zeros_->after.dim4 = stack_;
    zeros_->after.dim1 = dim(b, 3);
    Owned out = fresh(dim(a, 2), dim(b, 3));
    call(problem_.matmul, {&a.handle, &b.handle, &zeros_->handle, 0u, &out->handle});
    return out;
  }

  void write_stats(const Tensor& weights, float* stats) const {
    const std::vector<uint16_t>& peaks = weights.row_peaks();
    for (size_t i = 0; i < largest_.size(); ++i) {
      if (std::isinf(largest_[i])) continue;
      const int64_t head = scores_.first_head + i / scores_.queries;
      const int64_t row = head * scores_.all_queries + scores_.first_query + i % scores_.queries;
      stats[2 * row] = largest_[i];
      stats[2 * row + 1] = magnitude(peaks[i]);  // the largest weight is the inverse of the sum
    }
  }

 private:
  void call(const Function& function, std::vector<Word> words) {
    run_.calls().wait(run_.calls().start(function, std::move(words)));
  }

  Owned fresh(int64_t rows, int64_t columns) const {
    auto tensor =
        std::make_unique<Tensor>(Dims{stack_, 1, rows, columns}, Layout::kStackedMatrices);
    tensor->handle.is_transformed = true;
    return tensor;
  }

  static void copy(Corner part, Corner whole, bool back, int64_t rows, int64_t columns) {
    stick_kernels().routines->copy_cells(back ? whole : part, back ? part : whole,
                                         part.sticks.dims[0], rows, columns);
  }

  void copy_queries(const Tensor& part, const Tensor& whole, bool back) const {
    for (int64_t i = 0; i < group_; ++i)
      copy({part.sticks(), 0, 1, i * scores_.queries, 0},
           {whole.sticks(), scores_.first_head + i, group_, scores_.first_query, 0}, back,
           scores_.queries, dim(whole, 3));
  }

  void copy_keys(const Tensor& part, const Tensor& whole, bool are_columns, bool back) const {
    const auto corner = [&](const Tensor& x, int64_t matrix, int64_t key) {
      return Corner{x.sticks(), matrix, 1, are_columns ? 0 : key, are_columns ? key : 0};
    };
    for (int64_t at = 0; at < keys_; at += kStickCells) {
      const int64_t count = std::min(kStickCells, keys_ - at);
      copy(corner(part, 0, at), corner(whole, matrix_, first_keys_[at / kStickCells]), back,
           are_columns ? dim(whole, 2) : count, are_columns ? count : dim(whole, 3));
    }
  }

  void find_keys() {
    first_keys_.clear(), first_seer_.clear(), last_seer_.clear();
    keys_ = 0;
    const auto within_block = [&](int64_t query) {
      return static_cast<int16_t>(
          std::clamp<int64_t>(query - scores_.first_query, 0, scores_.queries));
    };
    const int64_t to_last = problem_.mask_strides[0], to_next = problem_.mask_strides[1];
    for (int64_t start = 0; start < dim(key_, 3); start += kStickCells) {
      const int64_t count = std::min(kStickCells, dim(key_, 3) - start);
      int16_t first[kStickCells] = {}, last[kStickCells] = {};
      for (int64_t j = 0, key = start; j < count; ++j, ++key) {
        first[j] = within_block(
            std::max<int64_t>(spans_ ? spans_[key * to_next] : 0, problem_.causal * key));
        last[j] = within_block(spans_ ? spans_[key * to_next + to_last] : scores_.all_queries);
      }
      if (std::equal(first, first + count, last, std::greater_equal<>())) continue;
      first_keys_.push_back(start);
      first_seer_.insert(first_seer_.end(), first, first + kStickCells);
      last_seer_.insert(last_seer_.end(), last, last + kStickCells);
      keys_ += count;
    }
    scores_.first_keys = first_keys_.data();
    scores_.first_seer = first_seer_.data();
    scores_.last_seer = last_seer_.data();
  }

  Owned weights() {
    queries_ = queries_of(query_);
    const Owned scores = product(*queries_, *keys_of(key_, true));
    largest_.resize(stack_ * dim(*scores, 2));
    scores_.sticks = scores->sticks();
    scores_.largest = largest_.data();
    stick_kernels().routines->mask_scores(scores_);
    for (const float largest : largest_)
      decline_if_large(std::isfinite(largest) && std::abs(largest) >= kLargestScore);
    Owned weights = fresh(dim(*scores, 2), keys_);
    call(problem_.softmax, {&scores->handle, save_area_.data(), 0u, &weights->handle});
    scores_.sticks = weights->sticks();
    return weights;
  }

  Run& run_;
  const AttentionProblem& problem_;
  const Tensor &query_, &key_;
  const int64_t group_;
  const Pages save_area_;
  const int32_t* spans_ = nullptr;
  Owned zeros_;

  // Of the current block
  Scores scores_{};
  int64_t matrix_ = 0, stack_ = 0, keys_ = 0;
  Owned queries_;
  std::vector<int32_t> first_keys_;
  std::vector<int16_t> first_seer_, last_seer_;
  std::vector<float> largest_;
};

}  // namespace

Step attention(AttentionProblem problem, int value, int out, int stats) {
  return [=](Run& run) {
    Blocks blocks(run, problem);
    Tensor& attended = run.tile(out);
    float* const statistics = reinterpret_cast<float*>(run.host(stats));
    fill_with_zeros(attended);
    std::fill_n(statistics, 2 * dim(attended, 0) * dim(attended, 2), 0.0f);
    blocks.for_each([&](const Tensor& weights) {
      blocks.write_stats(weights, statistics);
      stick_kernels().routines->drop_weights(blocks.scores());
      blocks.put_queries(*blocks.product(weights, *blocks.keys_of(run.tile(value), false)),
                         attended);
    });
  };
}

Step attention_backward(AttentionProblem problem, int key, int value, int grad,
                        std::array<int, 3> gradients) {
  return [=](Run& run) {
    Blocks blocks(run, problem);
    for (const int slot : gradients) fill_with_zeros(run.tile(slot));
    blocks.for_each([&](const Tensor& weights) {
      const Owned of_out = blocks.queries_of(run.tile(grad));
      const Owned of_scores = blocks.product(*of_out, *blocks.keys_of(run.tile(value), true));
      stick_kernels().routines->softmax_backward(blocks.scores(), of_scores->sticks(),
                                                 problem.scale);
      const Owned of_query = blocks.product(*of_scores, *blocks.keys_of(run.tile(key), false));
      blocks.put_queries(*of_query, run.tile(gradients[0]));
      blocks.add_to_keys(run.tile(gradients[1]), blocks.queries(), *of_scores);
      blocks.add_to_keys(run.tile(gradients[2]), *of_out, weights);
    });
  };
}

}  // namespace zgrad::nnpa
