// mlir-opt with Tilewright's dialects and passes.
#include "compiler/driver/Pipeline.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  tw::driver::registerDialects(registry);
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::registerAllPasses();
  tw::driver::registerPasses();
  const char *overview = "MLIR's passes and Tilewright's, whose names start with tw-.\n\n"
                         "Examples:\n"
                         "  tilewright-opt --tw-set-target=target=gfx942 --tw-import model.mlir\n"
                         "  tilewright-opt --tw-lower-target-ops dump/*-tw-allocate-buffers.mlir\n";
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, overview, registry));
}
