#include "support/Files.h"

#include "support/Error.h"

#include <atomic>
#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>
#include <unistd.h>

namespace tw {
namespace {

/// Returns 0 or an errno value.
int writeAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR)
      return errno;
    if (count > 0)
      bytes.remove_prefix(count);
  }
  return 0;
}

int writeAndClose(int descriptor, std::string_view bytes) {
  if (descriptor < 0)
    return errno;
  int fault = writeAll(descriptor, bytes);
  return ::close(descriptor) != 0 && fault == 0 ? errno : fault;
}

int replace(const std::string &path, std::string_view bytes) {
  struct stat old{};
  bool exists = ::stat(path.c_str(), &old) == 0;
  // A device or a pipe cannot be renamed over.
  if (exists && !S_ISREG(old.st_mode))
    return writeAndClose(::open(path.c_str(), O_WRONLY | O_CLOEXEC), bytes);

  static std::atomic<int> serial;
  std::error_code ignored;
  std::string target = exists ? std::filesystem::canonical(path, ignored).string() : path;
  std::string draft = target + ".tmp" + std::to_string(::getpid()) + "-" + std::to_string(serial++);
  mode_t mode = exists ? old.st_mode & 0777 : 0666;
  int fault =
      writeAndClose(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode), bytes);
  if (fault == 0 && ::rename(draft.c_str(), target.c_str()) != 0)
    fault = errno;
  if (fault != 0)
    ::unlink(draft.c_str());
  return fault;
}

} // namespace

std::string readFile(const std::string &path) {
  int descriptor = path == "-" ? STDIN_FILENO : ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  int fault = descriptor < 0 ? errno : 0;
  std::string bytes;
  if (struct stat status{}; fault == 0 && ::fstat(descriptor, &status) == 0)
    bytes.reserve(status.st_size);
  char block[1 << 16];
  while (fault == 0) {
    ssize_t count = ::read(descriptor, block, sizeof block);
    if (count == 0)
      break;
    if (count > 0)
      bytes.append(block, count);
    else if (errno != EINTR)
      fault = errno;
  }
  if (descriptor > STDIN_FILENO)
    ::close(descriptor);
  if (fault != 0)
    throw Error(path, std::string("cannot read the file: ") + std::strerror(fault));
  return bytes;
}

void writeFile(const std::string &path, std::string_view bytes) {
  if (int fault = path == "-" ? writeAll(STDOUT_FILENO, bytes) : replace(path, bytes))
    throw Error(path, std::string("cannot write the file: ") + std::strerror(fault));
}

} // namespace tw
