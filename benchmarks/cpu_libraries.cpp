// Times one operation of OpenBLAS or oneDNN for cpu_peers.py, from C++, as a Python call would cost
// more than a small matmul does.
//
//   cpu_libraries OPERATION SECONDS A.npy B.npy RESULT.bin SIZE...
//
// It tries each way that the library offers, and prints the best median in milliseconds.
#include <cblas.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <functional>
#include <string>
#include <sys/mman.h>
#include <vector>

namespace {

using dnnl::memory;
using Tag = memory::format_tag;
using Type = memory::data_type;

/// On huge pages, as Tilewright's large buffers are.
char *allocate(size_t bytes) {
  constexpr size_t page = 2 << 20;
  bytes = (bytes / page + 1) * page;
  auto *data = static_cast<char *>(std::aligned_alloc(page, bytes));
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

char *readNpy(const char *path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  std::streamsize bytes = file.tellg();
  std::string header;
  std::getline(file.seekg(10), header);
  bytes -= file.tellg();
  char *data = allocate(bytes);
  file.read(data, bytes);
  return data;
}

struct Trial {
  double seconds;
  char *a, *b, *result = nullptr;
  std::vector<int64_t> sizes;
  double best = 1e30;
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};

  void time(const std::function<void()> &work) {
    auto sample = [&](int calls) {
      auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call)
        work();
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    int calls = 1;
    for (double spent = sample(1); spent < seconds / 4;) {
      double last = sample(calls);
      spent += last;
      calls *= last < 1e-4 ? 2 : 1;
    }
    std::vector<double> times;
    for (double spent = 0; spent < seconds; spent += times.back() * calls)
      times.push_back(sample(calls) / calls);
    std::ranges::sort(times);
    best = std::min(best, times[times.size() / 2] * 1000);
  }

  memory relaid(memory from, const memory::desc &layout) {
    if (from.get_desc() == layout)
      return from;
    memory to(layout, engine, allocate(layout.get_size()));
    dnnl::reorder(from, to).execute(stream, from, to);
    return to;
  }

  /// Operands get the layouts that the primitive asks for before the clock starts.
  template <typename Primitive>
  void timePrimitive(const typename Primitive::primitive_desc &plan, const memory::desc &source,
                     const memory::desc &weights, const memory::desc &destination) {
    memory out(destination, engine, result), own = relaid(out, plan.dst_desc());
    std::unordered_map<int, memory> arguments{
        {DNNL_ARG_SRC, relaid({source, engine, a}, plan.src_desc())},
        {DNNL_ARG_WEIGHTS, relaid({weights, engine, b}, plan.weights_desc())},
        {DNNL_ARG_DST, own}};
    Primitive primitive(plan);
    time([&] { primitive.execute(stream, arguments); });
    if (own.get_data_handle() != result)
      dnnl::reorder(own, out).execute(stream, own, out);
  }
};

/// The sizes are M, N, K and whether B is transposed. Integer weights are laid out beforehand.
size_t multiply(Trial &t, const std::string &operation) {
  int64_t m = t.sizes[0], n = t.sizes[1], k = t.sizes[2], isTransposed = t.sizes[3];
  int64_t stride = isTransposed ? k : n;
  t.result = allocate(m * n * 4);
  auto *a = reinterpret_cast<float *>(t.a), *b = reinterpret_cast<float *>(t.b);
  auto *c = reinterpret_cast<float *>(t.result);
  CBLAS_TRANSPOSE order = isTransposed ? CblasTrans : CblasNoTrans;
  if (operation == "openblas" && m == 1) {
    t.time([&] {
      cblas_sgemv(CblasRowMajor, isTransposed ? CblasNoTrans : CblasTrans, isTransposed ? n : k,
                  stride, 1, b, stride, a, 1, 0, c, 1);
    });
  } else if (operation == "openblas") {
    t.time([&] {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, order, m, n, k, 1, a, k, b, stride, 0, c, n);
    });
  } else {
    bool isInteger = operation == "onednn_i8";
    Type type = isInteger ? Type::s8 : Type::f32;
    memory::desc source({m, k}, type, Tag::ab);
    memory::desc weights({k, n}, type, isTransposed ? Tag::ba : Tag::ab);
    memory::desc result({m, n}, isInteger ? Type::s32 : Type::f32, Tag::ab);
    memory::desc wanted = isInteger ? memory::desc({k, n}, type, Tag::any) : weights;
    t.timePrimitive<dnnl::matmul>({t.engine, source, wanted, result}, source, weights, result);
    if (!isInteger)
      t.time([&] {
        dnnl::sgemm('N', isTransposed ? 'T' : 'N', m, n, k, 1, a, k, b, stride, 0, c, n);
      });
  }
  return m * n * 4;
}

/// The sizes are channels, image side, filters, filter side, stride and padding; NHWC and HWCF.
size_t convolve(Trial &t) {
  int64_t c = t.sizes[0], h = t.sizes[1], k = t.sizes[2], r = t.sizes[3];
  int64_t stride = t.sizes[4], pad = t.sizes[5], side = (h + 2 * pad - r) / stride + 1;
  t.result = allocate(side * side * k * 4);
  auto image = [&](Tag tag) { return memory::desc({1, c, h, h}, Type::f32, tag); };
  auto filter = [&](Tag tag) { return memory::desc({k, c, r, r}, Type::f32, tag); };
  auto features = [&](Tag tag) { return memory::desc({1, k, side, side}, Type::f32, tag); };
  for (Tag tag : {Tag::nhwc, Tag::any})
    t.timePrimitive<dnnl::convolution_forward>({t.engine,
                                                dnnl::prop_kind::forward_inference,
                                                dnnl::algorithm::convolution_auto,
                                                image(tag),
                                                filter(Tag::any),
                                                features(tag),
                                                {stride, stride},
                                                {pad, pad},
                                                {pad, pad}},
                                               image(Tag::nhwc), filter(Tag::hwio),
                                               features(Tag::nhwc));
  return side * side * k * 4;
}

} // namespace

int main(int count, char **words) {
  if (count == 1) {
    const dnnl::version_t *version = dnnl::version();
    std::printf("%s\noneDNN %d.%d.%d\n", openblas_get_config(), version->major, version->minor,
                version->patch);
    return 0;
  }
  Trial trial{std::stod(words[2]), readNpy(words[3]), readNpy(words[4])};
  for (int i = 6; i < count; ++i)
    trial.sizes.push_back(std::stoll(words[i]));
  std::string operation = words[1];
  size_t bytes = operation == "onednn_conv" ? convolve(trial) : multiply(trial, operation);
  std::ofstream(words[5], std::ios::binary).write(trial.result, std::streamsize(bytes));
  std::printf("%g\n", trial.best);
}
