// Moves fio's requests to the stored extents that GCM would use, with no cryptography and no
// plugin. What this costs against a plain image is the OSD's share. The bytes are meaningless.
#include "librbd-horus/io/layout.h"

#include <rbd/librbd.h>

#include <random>
#include <vector>

namespace horus {
namespace {

StoredExtent extent_of(uint64_t offset, size_t length) {
  static const Layout layout(Cipher::gcm, *Layout::choose(Cipher::gcm, {}));
  return layout.extent({offset, offset + length});
}

// Room for the extent of any request of up to 4 MiB.
char* shared_buffer(StoredExtent extent) {
  static std::vector<char> bytes = [] {
    std::vector<char> noise(5 * kMiB);
    std::minstd_rand random(std::random_device{}());
    for (char& byte : noise) byte = static_cast<char>(random());
    return noise;
  }();
  HORUS_CHECK(extent.length <= bytes.size());
  return bytes.data();
}

}  // namespace
}  // namespace horus

[[gnu::visibility("default")]] int rbd_aio_write(rbd_image_t image, uint64_t off, size_t len,
                                                 const char* /*buf*/, rbd_completion_t c) {
  const horus::StoredExtent extent = horus::extent_of(off, len);
  return rbd_aio_write2(image, to_bytes(extent.offset), extent.length, horus::shared_buffer(extent),
                        c, 0);
}

[[gnu::visibility("default")]] int rbd_aio_read(rbd_image_t image, uint64_t off, size_t len,
                                                char* /*buf*/, rbd_completion_t c) {
  const horus::StoredExtent extent = horus::extent_of(off, len);
  return rbd_aio_read2(image, to_bytes(extent.offset), extent.length, horus::shared_buffer(extent),
                       c, 0);
}
