#include "common/base/result.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace horus {
namespace {

ErrorKind kind_of(int code) {
  switch (code) {
    case EACCES:
    case EPERM:
      return ErrorKind::denied;
    case ENOENT:
      return ErrorKind::not_found;
    case EBUSY:
    case EAGAIN:
      return ErrorKind::busy;
    case ETIMEDOUT:
    case ECONNREFUSED:
    case ECONNRESET:
    case ENOTCONN:
    case EHOSTUNREACH:
    case ENETUNREACH:
    case ESHUTDOWN:  // what Ceph tells a blocklisted client
      return ErrorKind::unavailable;
    case EOPNOTSUPP:
      return ErrorKind::unsupported;
    default:
      return ErrorKind::io;
  }
}

}  // namespace

Error Error::within(std::string_view where) const {
  return Error{kind, fmt::format("{}: {}", where, message), os_error};
}

int Error::to_errno() const {
  if (os_error != 0) return os_error;
  switch (kind) {
    case ErrorKind::invalid:
      return EINVAL;
    case ErrorKind::denied:
      return EACCES;
    case ErrorKind::corrupt:
      return EILSEQ;
    case ErrorKind::unsupported:
      return EOPNOTSUPP;
    case ErrorKind::unavailable:
      return EHOSTUNREACH;
    case ErrorKind::busy:
      return EBUSY;
    case ErrorKind::not_found:
      return ENOENT;
    case ErrorKind::io:
      break;
  }
  return EIO;
}

Error os_failure(int code, std::string_view what) {
  code = std::abs(code);
  return Error{kind_of(code), fmt::format("{}: {}", what, std::generic_category().message(code)),
               code};
}

void panic(const char* what, const char* file, int line) {
  fmt::print(stderr, "horus: internal error at {}:{}: {} does not hold\n", file, line, what);
  std::abort();
}

}  // namespace horus
