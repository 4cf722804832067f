#include "compiler/link/Link.h"

#include "support/Error.h"
#include "support/Files.h"

#include "lld/Common/Driver.h"
#include "llvm/Support/FileSystem.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

namespace tw {
namespace {

/// lld works on files.
class ScratchFolder {
public:
  ScratchFolder() {
    if (std::error_code error = llvm::sys::fs::createUniqueDirectory("tilewright", path))
      throw Error("", "cannot make a temporary folder: " + error.message());
  }
  ~ScratchFolder() {
    llvm::consumeError(llvm::errorCodeToError(llvm::sys::fs::remove_directories(path)));
  }
  std::string file(const llvm::Twine &name) const { return (path + "/" + name).str(); }

private:
  llvm::SmallString<128> path;
};

} // namespace

std::string linkShared(llvm::ArrayRef<llvm::StringRef> objects) {
  ScratchFolder folder;
  std::string output = folder.file("linked");
  std::vector<std::string> words{"ld.lld", "-shared", "--threads=1", "-o", output};
  for (auto [i, object] : llvm::enumerate(objects))
    writeFile(words.emplace_back(folder.file(llvm::Twine(i) + ".o")), object);
  auto arguments = llvm::map_to_vector(words, [](const std::string &word) { return word.c_str(); });

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  std::string log;
  llvm::raw_string_ostream stream(log);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    throw InternalError("the kernels could not be linked: " + log.substr(0, log.find('\n')));
  return readFile(output);
}

} // namespace tw
