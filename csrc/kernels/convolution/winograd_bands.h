// How images are cut into bands of Winograd's squares, and how a band is read.
#pragma once

#include "kernels/convolution/winograd.h"

namespace zgrad {
namespace {

// A rectangle of one item's squares.
struct Patch {
  int64_t item, top, left;  // the last two in pixels of the output
  int64_t rows, columns;    // in squares
  int64_t first;            // the number of its first square within its band

  // Calls body(number, y, x), with each square's place in pixels from the corner.
  template <class Body>
  ZGRAD_INLINE void for_each_square(Body body) const {
    for (int64_t i = 0; i < rows; ++i)
      for (int64_t j = 0; j < columns; ++j) body(first + i * columns + j, 2 * i, 2 * j);
  }
};

// Cuts the output into bands, whose transformed input stays in the second-level cache. A band is a
// patch of a large image, or several small images.
class Bands {
 public:
  Bands(int64_t batch, const Axis* axes, int64_t channels)
      : batch_(batch), down_(squares_along(axes[1])), across_(squares_along(axes[2])) {
    constexpr int64_t kBandFloats = 96 * 1024;
    const int64_t aim = max(24, min(kBandFloats / kPoints / channels, 64));  // in squares
    columns_ = even_piece(across_, aim / 4);
    rows_ = even_piece(down_, (aim + aim / 4) / columns_);  // rather a little over than half empty
    patches_each_ = max(1, aim / (rows_ * columns_));
  }

  int64_t count() const { return divide_up(patches(), patches_each_); }
  int64_t most_squares() const { return patches_each_ * rows_ * columns_; }

  // Room for a vector of channels at each pixel of a patch's input.
  int64_t pixel_floats() const { return (2 * rows_ + 2) * (2 * columns_ + 2) * kLanes; }
  Lattice pixels(float* room) const { return {room, (2 * columns_ + 2) * kLanes, kLanes}; }

  // Returns the band's number of squares.
  template <class Body>
  int64_t for_each_patch(int64_t band, Body body) const {
    const int64_t down = divide_up(down_, rows_), across = divide_up(across_, columns_);
    int64_t squares = 0;
    for (int64_t i = band * patches_each_; i < min(patches(), (band + 1) * patches_each_); ++i) {
      const int64_t row = i / across % down * rows_, column = i % across * columns_;
      const int64_t rows = min(rows_, down_ - row), columns = min(columns_, across_ - column);
      body(Patch{i / across / down, 2 * row, 2 * column, rows, columns, squares});
      squares += rows * columns;
    }
    return squares;
  }

 private:
  int64_t patches() const {
    return batch_ * divide_up(down_, rows_) * divide_up(across_, columns_);
  }

  int64_t batch_, down_, across_;  // the last two count an image's squares
  int64_t rows_, columns_, patches_each_;
};

// The pixels from `first` up to `end` along an axis. The first `skipped` of a window are padding.
struct Extent {
  int64_t first, end, skipped;
  int64_t size() const { return max(end - first, 0); }
};

// Some channels of images (batch, all_channels, height, width), as a square's window sees them.
struct Windows {
  Items images;
  int64_t all_channels, height, width;
  int64_t side, above, before;  // a window's size, and how far it starts from its square
  int64_t first = 0, count = all_channels;

  static Windows of_input(const Items& images, int64_t channels, const Axis* axes) {
    return {images, channels, axes[1].input, axes[2].input, 4, axes[1].before, axes[2].before};
  }
  static Windows of_output(const Items& images, int64_t channels, const Axis* axes) {
    return {images, channels, axes[1].output, axes[2].output, 2, 0, 0};
  }

  // At most `most` of the channels, from `channel` on.
  Windows from(int64_t channel, int64_t most) const {
    Windows some = *this;
    some.first += channel;
    some.count = min(most, count - channel);
    return some;
  }

  int64_t area() const { return height * width; }
  Extent rows(const Patch& patch) const { return extent(patch.top - above, patch.rows, height); }
  Extent columns(const Patch& patch) const {
    return extent(patch.left - before, patch.columns, width);
  }

  // Where the patch's pixels start in row `y` of the first channel.
  int64_t offset(const Patch& patch, int64_t y) const {
    return (patch.item * all_channels + first) * area() + y * width + columns(patch).first;
  }

  // Has `lookahead` fetch a band's pixels, if there is such a band.
  void foresee(Lookahead& lookahead, const Bands& bands, int64_t band) const {
    bands.for_each_patch(band, [&](const Patch& patch) {
      const Extent down = rows(patch), across = columns(patch);
      const int64_t adjoining = across.size() == width ? down.size() : 1;  // rows
      for (int64_t y = down.first; y < down.end; y += adjoining)
        lookahead.add({images.data, area(), 1, images.format, nullptr, offset(patch, y)}, count,
                      adjoining * across.size());
    });
  }

 private:
  Extent extent(int64_t start, int64_t squares, int64_t length) const {
    return {max(start, 0), min(start + 2 * squares + side - 2, length), max(-start, 0)};
  }
};

// points (squares, channels) = the transforms of a band's windows. Returns the number of squares.
template <auto Along>
int64_t transform_band(const Points& points, const Bands& bands, int64_t band, const Windows& x,
                       float* room) {
  const Lattice pixels = bands.pixels(room);
  return bands.for_each_patch(band, [&](const Patch& patch) {
    const Extent down = x.rows(patch), across = x.columns(patch);
    fill_row(room, bands.pixel_floats(), 0);
    for (int64_t c = 0; c < x.count; c += kLanes) {
      const Windows some = x.from(c, kLanes);
      for (int64_t i = 0; across.size() > 0 && i < down.size(); ++i)
        spread_lanes(pixels.at(down.skipped + i, across.skipped),
                     x.images + some.offset(patch, down.first + i), x.area(), some.count,
                     across.size());
      patch.for_each_square([=](int64_t square, int64_t i, int64_t j) {
        transform(*Along, points.at(square, c), pixels.from(i, j));
      });
    }
  });
}

}  // namespace
}  // namespace zgrad
