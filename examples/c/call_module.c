// Calls the module of scale.mlir from four threads at once.
//
//   tilewright compile scale.mlir -o scale.twm && ./call_module scale.twm
#include <tilewright.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static tw_module *module;

static void require(tw_status status) {
  if (status != TW_OK) {
    fprintf(stderr, "%s\n", tw_last_error());
    exit(status);
  }
}

static void *scale(void *factor) {
  float x[] = {1, 2, 3};
  int64_t size = 3;
  tw_tensor arguments[] = {{TW_F32, 1, &size, x}, {TW_F32, 0, NULL, factor}};
  tw_results *results = NULL;
  require(tw_call(module, "main", arguments, 2, &results));
  return results;
}

int main(int argc, char **argv) {
  require(tw_module_open(argc > 1 ? argv[1] : "scale.twm", NULL, &module));
  printf("@%s on %s\n", tw_module_function(module, 0)->name, tw_module_device(module));

  float factors[] = {1, 2, 10, -1};
  pthread_t threads[4];
  for (int i = 0; i < 4; ++i)
    if (pthread_create(&threads[i], NULL, scale, &factors[i]) != 0)
      return 1;
  for (int i = 0; i < 4; ++i) {
    void *returned = NULL;
    pthread_join(threads[i], &returned);
    tw_results *results = returned;
    const float *y = results->tensors[0].data;
    printf("%g %g %g\n", y[0], y[1], y[2]);
    tw_results_free(results);
  }
  tw_module_close(module);
  return 0;
}
