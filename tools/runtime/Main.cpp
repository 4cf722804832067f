#include "tools/cli/Tool.h"

int main(int argc, char **argv) { return tw::tools::runTool({"tilewright-runtime"}, argc, argv); }
