/* Horus for RBD: what librbd-horus adds to librbd's API. Everything else is <rbd/librbd.h>.
 *
 * Link with `pkg-config --libs librbd-horus`. The plugin must come before librbd on the link line.
 */
#ifndef HORUS_LIBRBD_H
#define HORUS_LIBRBD_H

#include <rbd/librbd.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rises when this header gains something. Nothing in it changes or goes away. */
#define LIBRBD_HORUS_API_VERSION 1

/* A format for rbd_encryption_format, rbd_encryption_load and rbd_encryption_load2, and for the
 * same methods of librbd::Image. Both APIs take the options below. */
#define RBD_ENCRYPTION_FORMAT_HORUS ((rbd_encryption_format_t)0x48525331)

enum {
  RBD_HORUS_CIPHER_DEFAULT = 0, /* from the client settings, else AES-256-GCM */
  RBD_HORUS_CIPHER_AES_256_GCM = 1,
  RBD_HORUS_CIPHER_AES_256_XTS = 2
};

enum {
  RBD_HORUS_FLAG_NO_RESCUE_COPY = 1 << 0, /* keep no copy of the header among the image's data */
  RBD_HORUS_FLAG_GUARD = 1 << 1           /* librbd without the plugin cannot open the image */
};

/* Zero the struct, set what you need, and pass its sizeof as `opts_size`. Fields left zero come
 * from the client settings. Later releases add fields only at the end, and accept this size. A
 * longer struct is accepted if the fields that this release does not know are zero.
 *
 * Loading uses the passphrase alone. */
typedef struct {
  const char* passphrase; /* NULL: the credentials in the client settings */
  size_t passphrase_size;
  uint32_t cipher;           /* RBD_HORUS_CIPHER_* */
  uint32_t flags;            /* RBD_HORUS_FLAG_* */
  uint64_t pbkdf_memory_kib; /* what Argon2id uses to open the passphrase */
  const char* tree;          /* the spans of the key tree, such as "1G,4M,64K,4K" */
  const char* kds_key_file;  /* the public key of the KDS that may serve the image */
} rbd_encryption_horus_format_options_t;

/* Sets `*cipher` to the RBD_HORUS_CIPHER_* of an open image, and returns 0. Needs no key.
 * Returns -ENODATA if the image is not Horus. */
CEPH_RBD_API int rbd_horus_get_cipher(rbd_image_t image, uint32_t* cipher);

#ifdef __cplusplus
}
#endif

#endif /* HORUS_LIBRBD_H */
