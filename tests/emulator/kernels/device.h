// What the test kernels need from HIP's headers, which the tests do without.
#pragma once

#define KERNEL extern "C" __attribute__((global))
#define DEVICE __attribute__((device))
#define SHARED __attribute__((shared))
#define GROUP_SIZE(n) __attribute__((amdgpu_flat_work_group_size(1, n)))

using half = _Float16;
using u32 = unsigned;
using u64 = unsigned long;

template <typename T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

#ifdef __HIP__
DEVICE inline int item() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE inline int group() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE inline int globalItem() { return group() * __builtin_amdgcn_workgroup_size_x() + item(); }

DEVICE inline void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
#endif
