// A plugin that keeps clang-tidy's matchers to the project's own declarations. Without it they map
// the parents of every node in MLIR's headers, which takes ten seconds for each file.
#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

using namespace clang;

namespace {

class Scope : public ASTConsumer {
  bool HandleTopLevelDecl(DeclGroupRef group) override {
    for (Decl *decl : group)
      if (!decl->getASTContext().getSourceManager().isInSystemHeader(decl->getLocation()))
        own.push_back(decl);
    return true;
  }
  void HandleTranslationUnit(ASTContext &context) override { context.setTraversalScope(own); }

  std::vector<Decl *> own;
};

class Action : public PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &, StringRef) override {
    return std::make_unique<Scope>();
  }
  bool ParseArgs(const CompilerInstance &, const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const FrontendPluginRegistry::Add<Action> registration("tidy-scope", "Skips system headers");

} // namespace
