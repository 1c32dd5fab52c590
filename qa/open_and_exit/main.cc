// open_and_exit POOL IMAGE. It closes nothing, so Ceph's static objects are destroyed under
// whatever the open has left running.
#include <rbd/librbd.h>

int main(int argc, char** argv) {
  rados_t cluster = nullptr;
  rados_ioctx_t pool = nullptr;
  rbd_image_t image = nullptr;
  const bool opened = argc == 3 && rados_create(&cluster, nullptr) == 0 &&
                      rados_conf_read_file(cluster, nullptr) == 0 && rados_connect(cluster) == 0 &&
                      rados_ioctx_create(cluster, argv[1], &pool) == 0 &&
                      rbd_open(pool, argv[2], &image, nullptr) == 0;
  return opened ? 0 : 1;
}
