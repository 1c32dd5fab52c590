// fio has no option for encryption, so this loads librbd's own LUKS2 after each open.
#include <dlfcn.h>
#include <rbd/librbd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

[[gnu::visibility("default")]] int rbd_open(rados_ioctx_t io, const char* name, rbd_image_t* image,
                                            const char* snap_name) {
  static auto* const next = reinterpret_cast<decltype(rbd_open)*>(dlsym(RTLD_NEXT, "rbd_open"));
  const char* passphrase = std::getenv("BENCH_LUKS_PASSPHRASE");
  if (passphrase == nullptr) return -EINVAL;
  if (const int result = next(io, name, image, snap_name); result < 0) return result;
  rbd_encryption_luks2_format_options_t options{RBD_ENCRYPTION_ALGORITHM_AES256, passphrase,
                                                std::strlen(passphrase)};
  return rbd_encryption_load(*image, RBD_ENCRYPTION_FORMAT_LUKS2, &options, sizeof(options));
}
