// Several elementwise kernels in one pass over memory.
//
// A thread takes a tile of elements through every link of the chain before it starts on the next
// tile. What only later links read lives in the thread's scratch area, and never leaves its cache.
// It has its own dtype even there, so bfloat16 is rounded just as it would be without the chain.
#include <algorithm>
#include <string>
#include <tuple>

#include "bindings/bindings.h"
#include "bindings/formats.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace zgrad {
namespace {

// Too small for a link's kernel to share among threads.
constexpr int64_t kTileFloats = 2048;
constexpr int64_t kTilesPerTask = 8;

// An operand below the walk's count of them is the walk's. Any other is a temporary.
struct Link {
  HalfMapArgs map;
  void (*half_map)(const Walk&, const HalfMapArgs&);  // null if all operands are floats
  std::vector<int> operands;
};

struct Chain {
  std::vector<Link> links;
  int walked, temporaries;
};

// Tiles cut the walk's two innermost dimensions.
class Tiling {
 public:
  Tiling(const Walk& walk, const Chain& chain)
      : walk_(walk),
        chain_(chain),
        length_(std::min(walk.shape[0], kTileFloats)),
        rows_(kTileFloats / length_),
        across_((walk.shape[0] + length_ - 1) / length_),
        down_((walk.shape[1] + rows_ - 1) / rows_),
        tiles_(across_ * down_) {
    for (int d = 2; d < walk.dims; ++d) tiles_ *= walk.shape[d];
  }

  void run() const {
    const auto task = [](const void* context, int64_t number) {
      const Tiling& tiling = *static_cast<const Tiling*>(context);
      float* const scratch = thread_scratch(tiling.chain_.temporaries * kTileFloats);
      const int64_t end = std::min(tiling.tiles_, (number + 1) * kTilesPerTask);
      for (int64_t tile = number * kTilesPerTask; tile < end; ++tile) tiling.visit(tile, scratch);
    };
    run_tasks((tiles_ + kTilesPerTask - 1) / kTilesPerTask, task, this);
  }

 private:
  // `scratch` is (temporaries, kTileFloats).
  void visit(int64_t tile, float* scratch) const {
    int64_t first[kMaxDims];  // the tile's position
    first[0] = tile % across_ * length_;
    first[1] = tile / across_ % down_ * rows_;
    int64_t rest = tile / across_ / down_;
    for (int d = 2; d < walk_.dims; rest /= walk_.shape[d++]) first[d] = rest % walk_.shape[d];
    const int64_t length = std::min(length_, walk_.shape[0] - first[0]);

    Walk part;
    part.dims = 2;
    part.shape[0] = length;
    part.shape[1] = std::min(rows_, walk_.shape[1] - first[1]);
    for (const Link& link : chain_.links) {
      for (size_t i = 0; i < link.operands.size(); ++i) {
        const int operand = link.operands[i], temporary = operand - chain_.walked;
        const bool is_walked = temporary < 0;
        int64_t offset = 0;
        for (int d = 0; is_walked && d < walk_.dims; ++d)
          offset += first[d] * walk_.strides[d][operand];
        void* const start = is_walked ? walk_.data[operand] : scratch + temporary * kTileFloats;
        part.data[i] = static_cast<char*>(start) + offset * (link.map.is_half[i] ? 2 : 4);
        part.strides[0][i] = is_walked ? walk_.strides[0][operand] : 1;
        part.strides[1][i] = is_walked ? walk_.strides[1][operand] : length;
      }
      link.half_map ? link.half_map(part, link.map) : link.map.kernel.run(part);
    }
  }

  const Walk& walk_;
  const Chain& chain_;
  const int64_t length_, rows_;  // of a tile
  const int64_t across_, down_;
  int64_t tiles_;
};

// Each link is a map's name and its operands, which count through the inputs, the outputs and then
// the temporaries.
void run_chain(const std::vector<std::pair<std::string, std::vector<int>>>& links,
               const py::list& inputs, const std::vector<py::array>& outputs,
               const std::vector<py::dtype>& temporaries) {
  const int read_only = static_cast<int>(inputs.size());
  Chain chain{
      {}, read_only + static_cast<int>(outputs.size()), static_cast<int>(temporaries.size())};
  require(!outputs.empty() && chain.walked <= kMaxOperands,
          "an output, and no more operands than a walk takes");
  WalkBuilder walk;
  std::vector<bool> is_half;
  for (const py::handle input : inputs) is_half.push_back(add_number_or_items(walk, input));
  for (const py::array& output : outputs) {
    is_half.push_back(format_of(output) == Format::kBFloat16);
    walk.add_output(output);
  }
  for (const py::dtype& dtype : temporaries) is_half.push_back(dtype.itemsize() == 2);

  const MapKernel *const maps = kernels().maps, *const end = maps + kernels().map_count;
  for (const auto& link : links) {
    const auto& operands = link.second;
    const MapKernel* map =
        std::find_if(maps, end, [&](const MapKernel& each) { return link.first == each.name; });
    require(map != end && static_cast<int>(operands.size()) == map->inputs + map->outputs,
            "a known map with all its operands");
    Link& added = chain.links.emplace_back(Link{{*map, {}}, nullptr, operands});
    for (int i = 0; i < map->inputs + map->outputs; ++i) {
      require(operands[i] >= (i < map->inputs ? 0 : read_only) &&
                  operands[i] - chain.walked < chain.temporaries,
              "operands that exist, and outputs that may be written");
      added.map.is_half[i] = is_half[operands[i]];
      if (is_half[operands[i]]) added.half_map = kernels().half_map;
    }
  }
  walk.run([chain](const Walk& planned) { Tiling(planned, chain).run(); });
}

}  // namespace

void bind_chain(py::module_& module) {
  module.def("chain", run_chain);
  module.attr("CHAIN_OPERANDS") = kMaxOperands;
}

}  // namespace zgrad
