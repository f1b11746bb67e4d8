// Looking rows up in a table.
#pragma once

#include "kernels/formats.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

void embedding(const EmbeddingArgs& args) {
  const int64_t width = args.width;
  parallel_for(args.count, width, [&](int64_t i) {
    copy_row(args.out + i * width, args.source + args.ids[i] * width, width);
  });
}

void expand_rows(const ExpandArgs& args) {
  parallel_for(args.count, args.width, [&](int64_t i) {
    float* const out = args.out + i * args.width;
    const int64_t id = args.ids[i];
    if (id < 0 || id >= args.vocabulary) return fill_row(out, args.width, kNaN);
    read_rows(out, 0, corner(args.table, id, 0), 1, args.width);
  });
}

// Each task owns some rows of the table and reads all the ids in order, so repeated ids neither
// race nor change the order of their sum.
void embedding_backward(const EmbeddingArgs& args) {
  const int64_t width = args.width;
  parallel_ranges(args.vocabulary, width, [&](int64_t first, int64_t last) {
    fill_row(args.out + first * width, (last - first) * width, 0);
    for (int64_t i = 0; i < args.count; ++i) {
      const int64_t id = args.ids[i];
      if (id < first || id >= last || id == args.padding_id) continue;
      const float* grad = args.source + i * width;
      float* sum = args.out + id * width;
      for_each_vector(width, [&](int64_t j, auto part) {
        part.store(sum + j, part.load(sum + j) + part.load(grad + j));
      });
    }
  });
}

}  // namespace
}  // namespace zgrad
