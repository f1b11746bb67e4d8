// Descriptors, buffers, and conversion to and from the device's layout.
#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>

#include "simd/half.h"
#include "zdnn_sim/machine.h"
#include "zdnn_sim/sticks.h"

namespace zdnn {
namespace {

std::mutex buffers_mutex;
std::set<void*> buffers;  // those that the library allocated, and has not yet freed

int rank_of(Layout layout) {
  switch (layout) {
    case k1D: return 1;
    case k2D:
    case k2DS: return 2;
    case k3D:
    case k3DS: return 3;
    default: return 4;
  }
}

Descriptor transformed_of(const Descriptor& d) {
  switch (d.layout) {
    case k1D: return {kNHWC, kFeature, kDLFloat16, 1, 1, 1, d.dim1};
    case k2D: return {kNHWC, kFeature, kDLFloat16, 1, 1, d.dim2, d.dim1};
    case k2DS: return {kNHWC, kFeature, kDLFloat16, d.dim2, 1, 1, d.dim1};
    case k3D: return {kNHWC, kFeature, kDLFloat16, 1, d.dim3, d.dim2, d.dim1};
    case k3DS: return {kNHWC, kFeature, kDLFloat16, d.dim3, 1, d.dim2, d.dim1};
    case k4D:
    case kNHWC: return {kNHWC, kFeature, kDLFloat16, d.dim4, d.dim3, d.dim2, d.dim1};
    case kHWCK: return {kHWCK, kKernel, kDLFloat16, d.dim4, d.dim3, d.dim2, d.dim1};
  }
  throw kInvalidLayout;
}

void check_transformed(const Descriptor& d) {
  check(d.format == kFeature || d.format == kKernel, kInvalidFormat);
  check(d.layout == (d.format == kKernel ? kHWCK : kNHWC), kInvalidLayout);
  check(d.type == kDLFloat16, kInvalidType);
  const uint32_t dims[] = {d.dim1, d.dim2, d.dim3, d.dim4};
  for (int i = 0; i < 4; ++i) check(dims[i] > 0 && dims[i] <= machine().max_dims[i], kInvalidShape);
  check(stick_bytes(d) <= machine().max_bytes, kInvalidShape);
}

// The library checks the descriptors first, then the buffer, then the state.
void check_convertible(const ZTensor& tensor, const void* host, bool sticking) {
  const Descriptor &before = *tensor.pre_transformed_desc, &after = *tensor.transformed_desc;
  check_fatal(machine().generation >= 16, "a conversion on a machine without the NNPA facility");
  const Descriptor implied = transformed_of(before);
  check(before.type == kFP32 || before.type == kFP16 || before.type == kBFloat, kInvalidType);
  check_transformed(after);
  check(sticking || after.layout != kHWCK, kInvalidLayout);
  const bool aligned =
      tensor.buffer && reinterpret_cast<uintptr_t>(tensor.buffer) % kPageBytes == 0;
  const bool large_enough = tensor.buffer_size >= stick_bytes(after);
  check(aligned && (large_enough || !sticking), kInvalidBuffer);
  check(tensor.is_transformed != sticking, kInvalidState);
  check_fatal(host && large_enough && std::memcmp(&implied, &after, sizeof after) == 0,
              "a conversion whose host data, buffer and two descriptors do not agree");
}

// The accelerator reports NINF as a warning; the CPU's instructions report it as a failure.
bool converts_on_accelerator(const ZTensor& tensor) {
  const Descriptor& d = *tensor.transformed_desc;
  return ZDNN_HAS_1_1 && machine().has_function(kTransform) && d.format == kFeature &&
         tensor.pre_transformed_desc->type == kFP32 && element_count(d) / d.dim4 > 2048 &&
         d.dim1 > 2;
}

bool write_from_host(ZTensor& tensor, const void* host, bool saturate) {
  const Type type = tensor.pre_transformed_desc->type;
  if (type == kFP32) return write_sticks(tensor, static_cast<const float*>(host), saturate);
  const Values wide(*tensor.transformed_desc);
  const auto* halves = static_cast<const uint16_t*>(host);
  std::transform(halves, halves + wide.count, wide.data, [=](uint16_t half) {
    return type == kFP16 ? zgrad::Float16::widen(half) : zgrad::BFloat16::widen(half);
  });
  return write_sticks(tensor, wide.data, saturate);
}

bool read_to_host(const ZTensor& tensor, void* host) {
  const Type type = tensor.pre_transformed_desc->type;
  if (type == kFP32) return read_sticks(tensor, static_cast<float*>(host));
  const Values wide(*tensor.transformed_desc);
  bool out_of_range = read_sticks(tensor, wide.data);
  std::transform(wide.data, wide.data + wide.count, static_cast<uint16_t*>(host), [&](float x) {
    out_of_range |= type == kFP16 && zgrad::abs(x) >= 65520;
    return type == kFP16 ? zgrad::Float16::narrow(x) : zgrad::BFloat16::narrow(x);
  });
  return out_of_range;
}

Status stick(ZTensor& tensor, va_list arguments, bool saturate) {
  const void* host = va_arg(arguments, const void*);
  return call([&] {
    check_convertible(tensor, host, true);
    const bool ninf = write_from_host(tensor, host, saturate);
    check(!ninf || saturate || converts_on_accelerator(tensor), kConvertFailure);
    tensor.is_transformed = true;
    return ninf ? kRangeViolation : kOk;
  });
}

}  // namespace

ZDNN_API void zdnn_init_pre_transformed_desc(Layout layout, Type type, Descriptor* d, ...) {
  *d = {layout, kFeature, type, 0, 0, 0, 0};
  uint32_t* const dims[] = {&d->dim4, &d->dim3, &d->dim2, &d->dim1};
  va_list sizes;
  va_start(sizes, d);
  for (int i = 4 - rank_of(layout); i < 4; ++i) *dims[i] = va_arg(sizes, uint32_t);
  va_end(sizes);
}

ZDNN_API Status zdnn_generate_transformed_desc(const Descriptor* before, Descriptor* after) {
  try {
    *after = transformed_of(*before);
    return kOk;
  } catch (Status status) {
    return status;
  }
}

ZDNN_API uint64_t zdnn_getsize_ztensor(const Descriptor* transformed) {
  return stick_bytes(*transformed);
}

// Leaves the buffer and its size as they were.
ZDNN_API void zdnn_init_ztensor(Descriptor* before, Descriptor* after, ZTensor* tensor) {
  *tensor = {before, after, tensor->buffer_size, tensor->buffer, false, {}, 0, 0, {}};
}

ZDNN_API void zdnn_reset_ztensor(ZTensor* tensor) { tensor->is_transformed = false; }

ZDNN_API Status zdnn_allochelper_ztensor(ZTensor* tensor) {
  return call([&] {
    check_transformed(*tensor->transformed_desc);
    const uint64_t bytes = stick_bytes(*tensor->transformed_desc);
    void* buffer = std::aligned_alloc(kPageBytes, bytes);
    check(buffer, kAllocationFailure);
    tensor->buffer = std::memset(buffer, 0xff, bytes);
    tensor->buffer_size = bytes;
    const std::lock_guard lock(buffers_mutex);
    buffers.insert(buffer);
    return kOk;
  });
}

ZDNN_API Status zdnn_init_ztensor_with_malloc(Descriptor* before, Descriptor* after,
                                              ZTensor* tensor) {
  zdnn_init_ztensor(before, after, tensor);
  return zdnn_allochelper_ztensor(tensor);
}

// Leaves the tensor's pointer dangling.
ZDNN_API Status zdnn_free_ztensor_buffer(const ZTensor* tensor) {
  return call([&] {
    check(tensor->buffer, kInvalidBuffer);
    const std::lock_guard lock(buffers_mutex);
    check_fatal(buffers.erase(tensor->buffer),
                "freeing a buffer twice, or one of the caller's own");
    std::free(tensor->buffer);
    return kOk;
  });
}

ZDNN_API Status zdnn_transform_ztensor(ZTensor* tensor, ...) {
  va_list arguments;
  va_start(arguments, tensor);
  const Status status = stick(*tensor, arguments, false);
  va_end(arguments);
  return status;
}

#if ZDNN_HAS_1_1
ZDNN_API Status zdnn_transform_ztensor_with_saturation(ZTensor* tensor, ...) {
  va_list arguments;
  va_start(arguments, tensor);
  const Status status = stick(*tensor, arguments, true);
  va_end(arguments);
  return status;
}
#endif

ZDNN_API Status zdnn_transform_origtensor(const ZTensor* tensor, void* host) {
  return call([&] {
    check_convertible(*tensor, host, false);
    if (!read_to_host(*tensor, host)) return kOk;
    return converts_on_accelerator(*tensor) ? kRangeViolation : kConvertFailure;
  });
}

}  // namespace zdnn
