// Prints a sentence's embedding: the mean of an encoder's last hidden states.
//
//   ./embed encoder.twm encoder.safetensors 101 7592 2088 102
#include <tilewright.h>

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TOKENS = 512 };

static void require(tw_status status) {
  if (status != TW_OK)
    errx(status, "%s", tw_last_error());
}

int main(int argc, char **argv) {
  if (argc < 4 || argc - 3 > MOST_TOKENS)
    errx(2, "usage: embed MODULE WEIGHTS TOKEN...");
  tw_parameter_file weights = {NULL, argv[2]};
  tw_options options = {sizeof options, .parameter_file_count = 1, .parameter_files = &weights};
  tw_module *module = NULL;
  require(tw_module_open(argv[1], &options, &module));

  int64_t sizes[] = {1, argc - 3}, ids[MOST_TOKENS], mask[MOST_TOKENS];
  for (int i = 0; i < sizes[1]; ++i) {
    ids[i] = strtoll(argv[3 + i], NULL, 10);
    mask[i] = 1;
  }
  const tw_function *function = tw_module_function(module, 0);
  tw_tensor arguments[2];
  for (size_t i = 0; i < 2; ++i) {
    const char *name = tw_function_argument_name(function, i);
    int is_mask = name && strcmp(name, "attention_mask") == 0;
    arguments[i] = (tw_tensor){TW_I64, 2, sizes, is_mask ? mask : ids};
  }
  tw_results *results = NULL;
  require(tw_call(module, "main", arguments, 2, &results));

  const float *states = results->tensors[0].data;
  int64_t width = results->tensors[0].sizes[2];
  printf("the mean of %s:\n", tw_function_result_name(function, 0));
  for (int64_t column = 0; column < width; ++column) {
    float sum = 0;
    for (int64_t token = 0; token < sizes[1]; ++token)
      sum += states[token * width + column];
    printf("%g\n", sum / (float)sizes[1]);
  }
  tw_results_free(results);
  tw_module_close(module);
  return 0;
}
