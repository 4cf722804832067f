// The text form of plans, settings and forced choices: names with numbers or words. It is what the
// IR holds between passes, and what `--plan`, `explain` and tuning files show. Code works on
// structs, each of which names its members once, for both directions:
//
//   struct TilePlan {
//     int64_t rows = 1;
//     std::optional<int64_t> stages;
//
//     static void fields(auto &self, auto &&field) {
//       field("rows", self.rows);
//       field("stages", self.stages);
//     }
//   };
//
//   Fields::of(TilePlan{.rows = 8}).describe() == "rows=8"
//
// A member may be an integer, a bool, a string, an enum that has a `namesOf`, a class that has
// `toString` and `parse`, another such struct, Fields, or an optional or a vector of those.
// `field(name, member, usual)` leaves out the usual value.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/STLExtras.h"

#include <map>
#include <string>
#include <vector>

namespace tw::kernel {

class Fields {
public:
  Fields() = default;
  explicit Fields(mlir::DictionaryAttr attribute);
  mlir::DictionaryAttr toAttribute(mlir::MLIRContext *context) const;

  template <typename Struct>
  static Fields of(const Struct &value) {
    Fields text;
    Struct::fields(value, [&](llvm::StringRef name, const auto &member, const auto &...usual) {
      if (((member != usual) && ...))
        text.write(name, member);
    });
    return text;
  }

  /// Members that have no entry keep their defaults.
  template <typename Struct>
  Struct as() const {
    Struct value{};
    Struct::fields(
        value, [&](llvm::StringRef name, auto &member, const auto &...) { read(name, member); });
    return value;
  }

  Fields &set(llvm::StringRef name, int64_t value);
  Fields &set(llvm::StringRef name, const llvm::Twine &value);
  std::optional<int64_t> number(llvm::StringRef name) const;
  std::optional<llvm::StringRef> word(llvm::StringRef name) const;
  bool empty() const { return numbers.empty() && words.empty(); }
  /// Takes all of `other`'s entries, in place of any with the same names.
  Fields &update(const Fields &other);

  /// The entries of an inner struct are named `outer.inner`.
  Fields &nest(llvm::StringRef name, const Fields &inner);
  Fields nested(llvm::StringRef name) const;

  /// `name=value` for each entry but the nested ones.
  std::string describe(llvm::StringRef separator = " ") const;

private:
  template <typename Member>
  void write(llvm::StringRef name, const Member &member) {
    if constexpr (std::is_integral_v<Member>) {
      set(name, int64_t(member));
    } else if constexpr (std::is_same_v<Member, std::string>) {
      set(name, llvm::Twine(member));
    } else if constexpr (std::is_enum_v<Member>) {
      set(name, llvm::Twine(namesOf(member)[size_t(member)]));
    } else if constexpr (requires { member.toString(); }) {
      set(name, llvm::Twine(member.toString()));
    } else if constexpr (std::is_same_v<Member, Fields>) {
      nest(name, member);
    } else if constexpr (requires { member.has_value(); }) {
      if (member)
        write(name, *member);
    } else if constexpr (requires { member.size(); }) {
      for (size_t i = 0; i < member.size(); ++i)
        write(elementName(name, i), member[i]);
    } else {
      nest(name, of(member));
    }
  }

  template <typename Member>
  void read(llvm::StringRef name, Member &member) const {
    if constexpr (std::is_integral_v<Member>) {
      member = Member(number(name).value_or(member));
    } else if constexpr (std::is_same_v<Member, std::string>) {
      member = word(name).value_or(member).str();
    } else if constexpr (std::is_enum_v<Member>) {
      if (word(name))
        member = Member(positionOfWord(name, namesOf(member)));
    } else if constexpr (requires { member.toString(); }) {
      if (std::optional<llvm::StringRef> text = word(name))
        member = Member::parse(*text);
    } else if constexpr (std::is_same_v<Member, Fields>) {
      member = nested(name);
    } else if constexpr (requires { member.has_value(); }) {
      if (contains(name))
        read(name, member.emplace());
    } else if constexpr (requires { member.size(); }) {
      member.clear();
      for (size_t i = 0; contains(elementName(name, i)); ++i)
        read(elementName(name, i), member.emplace_back());
    } else {
      member = nested(name).template as<Member>();
    }
  }

  static std::string elementName(llvm::StringRef name, size_t position);
  /// Whether there is such an entry, or an inner struct of that name.
  bool contains(llvm::StringRef name) const;
  /// Throws an Error if the entry holds none of `known`.
  size_t positionOfWord(llvm::StringRef name, llvm::ArrayRef<llvm::StringLiteral> known) const;

  std::map<std::string, int64_t, std::less<>> numbers;
  std::map<std::string, std::string, std::less<>> words;
};

} // namespace tw::kernel
