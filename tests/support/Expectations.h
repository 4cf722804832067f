// Helpers for unit tests of errors and files.
#pragma once

#include "support/Error.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <unistd.h>

namespace tw::test {

/// Whether `work` throws a tw::Error whose text has `part` in it.
inline testing::AssertionResult failsWith(const std::function<void()> &work,
                                          std::string_view part) {
  try {
    work();
  } catch (const Error &error) {
    if (std::string_view(error.what()).find(part) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the error was: " << error.what();
  }
  return testing::AssertionFailure() << "there was no error";
}

class TemporaryFolder {
public:
  TemporaryFolder() : path(testing::TempDir() + "tilewright-test-XXXXXX") {
    EXPECT_NE(::mkdtemp(path.data()), nullptr);
  }
  TemporaryFolder(const TemporaryFolder &) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  /// Returns the file's path.
  std::string write(const std::string &name, std::string_view bytes) const {
    std::filesystem::path file = path + "/" + name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
  }

  std::string path;
};

} // namespace tw::test
