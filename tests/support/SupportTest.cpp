#include "support/Files.h"
#include "support/Machine.h"
#include "support/Text.h"
#include "support/Threads.h"
#include "tests/support/Expectations.h"

namespace tw::test {
namespace {

TEST(Files, WritesAppendsAndMaps) {
  TemporaryFolder folder;
  std::string path = folder.path + "/file";
  writeFile(path, "one");
  MappedFile before = mapFile(path);
  writeFile(path, "two");
  appendFile(path, "three");
  EXPECT_EQ(readFile(path), "twothree");
  EXPECT_EQ(before.bytes, "one");
  EXPECT_EQ(mapFile(folder.write("empty", "")).bytes, "");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path), {}), 2);
}

TEST(Files, CopiesFromAFileThatMayChange) {
  TemporaryFolder folder;
  std::string path = folder.write("large", "head" + std::string(5 << 20, ' ') + "tail");
  MappedFile file = mapFile(path);
  std::shared_ptr<const void> end(file.owner, file.bytes.end() - 4);
  std::string copy = "....";
  auto take = [&] { copyFromFile(end, std::as_writable_bytes(std::span(copy))); };
  take();
  EXPECT_EQ(copy, "tail");

  appendFile(path, "more");
  EXPECT_TRUE(failsWith(take, path + ": error: the file was changed"));
  std::filesystem::resize_file(path, 0);
  EXPECT_TRUE(failsWith(take, path + ": error: the file was changed"));
  EXPECT_TRUE(file.bytes.starts_with("head"));
}

TEST(Files, ErrorsNameTheFileAndTheCause) {
  TemporaryFolder folder;
  std::string missing = folder.path + "/no/file";
  EXPECT_TRUE(failsWith([&] { mapFile(missing); }, missing + ": error: cannot read"));
  EXPECT_TRUE(failsWith([&] { readFile(folder.path); }, "Is a directory"));
  EXPECT_TRUE(failsWith([&] { writeFile(missing, "x"); }, "No such file"));
  EXPECT_TRUE(failsWith([&] { appendFile(missing, "x"); }, "No such file"));
}

TEST(Machine, ReadsTheTightestLimitOfVersion2Groups) {
  TemporaryFolder root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\nSwapFree: 1000 kB\n");
  EXPECT_EQ(availableMemory(root.path), 9000 * 1024);
  root.write("proc/self/cgroup", "0::/outer/inner\n");
  root.write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  root.write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/outer/memory.max", "5000\n");
  root.write("sys/fs/cgroup/outer/memory.stat", "anon 1000\nfile 3000\n");
  root.write("sys/fs/cgroup/outer/cpu.max", "50000 100000\n");
  EXPECT_EQ(availableMemory(root.path), 4000);
  EXPECT_EQ(usableCores(root.path), 1);
}

TEST(Machine, ReadsVersion1GroupsFromInsideAContainer) {
  TemporaryFolder root;
  root.write("proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss 500\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(availableMemory(root.path), 6500);
  EXPECT_EQ(usableCores(root.path), 1);
}

TEST(Text, KeepsMessagesOnOneShortLine) {
  EXPECT_EQ(oneLine("a\nb\x1b"), "a\\nb\\x1b");
  EXPECT_EQ(excerpt(std::string(59, 'a') + "\u00e9z"), std::string(59, 'a') + "...");
  EXPECT_EQ(bytesText(1), "1 byte");
  EXPECT_EQ(bytesText(3 << 29), "1.5 GiB");
  EXPECT_EQ(bytesText(UINT64_MAX), "16.0 EiB");
}

TEST(Text, SuggestsOnlyNearWords) {
  std::vector<std::string> words{"--input", "--output", "--target"};
  EXPECT_EQ(nearest("--inptu", words), "--input");
  EXPECT_EQ(nearest("--targt", words), "--target");
  EXPECT_EQ(nearest("--verbose", words), std::nullopt);
}

TEST(Threads, ALargeStackHoldsLargeFramesAndPassesErrorsOn) {
  EXPECT_TRUE(failsWith(
      [] {
        runOnLargeStack([] {
          volatile char frame[64 << 20];
          frame[0] = 'x';
          throw Error("place", std::string(1, frame[0]));
        });
      },
      "place: error: x"));
}

} // namespace
} // namespace tw::test
