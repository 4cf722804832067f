#include "support/Files.h"

#include "support/Error.h"
#include "support/Machine.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <sys/mman.h>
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
  // The draft has no name until it is whole, so even a process that is killed leaves none. Where
  // the file system has no such files, signals wait for the whole write.
  std::string folder = std::filesystem::path(target).parent_path() / ".";
  int nameless = ::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  int fault = nameless < 0 ? 0 : writeAll(nameless, bytes);
  sigset_t all, before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  std::string link = "/proc/self/fd/" + std::to_string(nameless);
  if (fault == 0 &&
      ::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW) != 0)
    fault =
        writeAndClose(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode), bytes);
  if (nameless >= 0 && ::close(nameless) != 0 && fault == 0)
    fault = errno;
  if (fault == 0 && ::rename(draft.c_str(), target.c_str()) != 0)
    fault = errno;
  if (fault != 0)
    ::unlink(draft.c_str());
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return fault;
}

/// A file that is open for reading.
class Input {
public:
  explicit Input(const std::string &path)
      : path(path),
        descriptor(path == "-" ? STDIN_FILENO : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor < 0)
      fail();
    ::fstat(descriptor, &opened);
  }
  Input(const Input &) = delete;
  ~Input() {
    if (path != "-")
      ::close(descriptor);
  }

  /// Zero for a pipe or a device.
  size_t size() const { return S_ISREG(opened.st_mode) ? opened.st_size : 0; }

  std::string read() const {
    std::string bytes;
    reserve(bytes, size());
    char block[1 << 16];
    while (ssize_t count = ::read(descriptor, block, sizeof block)) {
      if (count < 0 && errno != EINTR)
        fail();
      if (count < 0)
        continue;
      if (bytes.size() + count > bytes.capacity())
        reserve(bytes, 2 * (bytes.size() + count));
      bytes.append(block, count);
    }
    if (size() != 0)
      checkUnchanged();
    return bytes;
  }

  void read(size_t offset, std::span<std::byte> to) const {
    while (!to.empty()) {
      ssize_t count = ::pread(descriptor, to.data(), to.size(), offset);
      if (count == 0)
        failAsChanged();
      if (count < 0 && errno != EINTR)
        fail();
      if (count < 0)
        continue;
      offset += count;
      to = to.subspan(count);
    }
    checkUnchanged();
  }

  /// Null if the file cannot be mapped.
  void *map() const {
    void *start = ::mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, descriptor, 0);
    return start == MAP_FAILED ? nullptr : start;
  }

  /// Puts a copy in the place of the first mapped pages. The kernel would take private pages of
  /// the mapping itself away with the file's end.
  void copyOver(void *start, size_t bytes) const {
    if (::mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0) == MAP_FAILED)
      fail();
    read(0, {static_cast<std::byte *>(start), bytes});
  }

private:
  [[noreturn]] void fail() const {
    throw Error(path, std::string("cannot read the file: ") + std::strerror(errno));
  }
  [[noreturn]] void failAsChanged() const {
    throw Error(path, "the file was changed while it was being read");
  }

  void checkUnchanged() const {
    struct stat now{};
    if (::fstat(descriptor, &now) != 0)
      fail();
    if (now.st_size != opened.st_size || now.st_mtim.tv_sec != opened.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened.st_mtim.tv_nsec)
      failAsChanged();
  }

  /// An endless stream must end in an error, not in the kernel's out-of-memory killer.
  void reserve(std::string &bytes, size_t count) const {
    constexpr size_t worthChecking = 64 << 20;
    if (count >= worthChecking && count > availableMemory())
      throw Error(path, "cannot read the file: it does not fit in memory");
    bytes.reserve(count);
  }

  std::string path;
  int descriptor;
  struct stat opened{};
};

/// The deleter of a MappedFile's owner, through which copyFromFile finds the file.
struct Mapping {
  void operator()(void *) const { ::munmap(start, input->size()); }

  std::shared_ptr<Input> input;
  void *start;
};

void checkWritten(const std::string &path, int fault) {
  if (fault != 0)
    throw Error(path == "-" ? "standard output" : path,
                std::string("cannot write the file: ") + std::strerror(fault));
}

} // namespace

std::string readFile(const std::string &path) { return Input(path).read(); }

void writeFile(const std::string &path, std::string_view bytes) {
  checkWritten(path, path == "-" ? writeAll(STDOUT_FILENO, bytes) : replace(path, bytes));
}

void appendFile(const std::string &path, std::string_view bytes) {
  int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor < 0)
    checkWritten(path, errno);
  off_t oldSize = ::lseek(descriptor, 0, SEEK_END);
  int fault = writeAndClose(descriptor, bytes);
  if (fault != 0 && oldSize >= 0)
    (void)::truncate(path.c_str(), oldSize);
  checkWritten(path, fault);
}

void makeFolder(const std::string &path) {
  std::error_code fault;
  if (std::filesystem::create_directories(path, fault); fault)
    throw Error(path, "cannot make the folder: " + fault.message());
}

MappedFile mapFile(const std::string &path) {
  constexpr size_t copiedBytes = 4 << 20;
  auto input = std::make_shared<Input>(path);
  void *start = path != "-" && input->size() > copiedBytes ? input->map() : nullptr;
  if (!start) {
    auto bytes = std::make_shared<std::string>(input->read());
    return {bytes, *bytes};
  }
  std::shared_ptr<void> owner(start, Mapping{input, start});
  input->copyOver(start, copiedBytes);
  return {owner, {static_cast<const char *>(start), input->size()}};
}

void copyFromFile(const std::shared_ptr<const void> &start, std::span<std::byte> to) {
  const auto *from = static_cast<const std::byte *>(start.get());
  if (const Mapping *mapping = std::get_deleter<Mapping>(start))
    mapping->input->read(from - static_cast<const std::byte *>(mapping->start), to);
  else
    std::copy_n(from, to.size(), to.begin());
}

} // namespace tw
