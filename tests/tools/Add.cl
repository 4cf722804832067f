// The kernel `add` of tests/runtime/Kernels.cpp for AMD GPUs: a workgroup for each element.
kernel void add(global const float *a, global const float *b, global float *sum) {
  unsigned task = __builtin_amdgcn_workgroup_id_x();
  sum[task] = a[task] + b[task];
}
