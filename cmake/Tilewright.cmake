# Helpers that give each source folder one target.

find_program(TILEWRIGHT_LLD ld.lld HINTS ${LLVM_TOOLS_BINARY_DIR} NO_DEFAULT_PATH)
if(TILEWRIGHT_LLD AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_link_options(--ld-path=${TILEWRIGHT_LLD})
endif()

# tw_sources(VARIABLE): the sources of this folder and of those in it, but for folders that have a
# CMakeLists.txt of their own.
function(tw_sources variable)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp */*.cpp)
  file(GLOB lists */CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    file(GLOB others ${folder}/*.cpp)
    list(REMOVE_ITEM sources ${others})
  endforeach()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# tw_library(NAME [DEPENDENCY...]): a static library of this folder's sources, without LLVM.
function(tw_library name)
  tw_sources(sources)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# tw_use_mlir(TARGET): MLIR's libraries and the precompiled header.
function(tw_use_mlir name)
  target_link_libraries(${name} PUBLIC tw_mlir)
  target_precompile_headers(${name} REUSE_FROM tw_precompiled)
  set_target_properties(${name} PROPERTIES DEFINE_SYMBOL "")
  target_compile_options(${name} PRIVATE -fPIC)
endfunction()

# tw_mlir_library(NAME [DEPENDENCY...]): a shared library of this folder's sources. It may leave no
# symbol undefined, so using a folder that is not among its dependencies fails to link.
function(tw_mlir_library name)
  tw_sources(sources)
  add_library(${name} SHARED ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${name} PROPERTIES LINK_DEPENDS_NO_SHARED ON)
  tw_use_mlir(${name})
  install(TARGETS ${name} LIBRARY DESTINATION lib/tilewright)
endfunction()

# tw_dialect(TARGET STEM DIALECT): from STEM.td, generates STEMDialect, STEMOps, STEMTypes and
# STEMAttrs, each as .h.inc and .cpp.inc.
function(tw_dialect target stem dialect)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${stem}.td)
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  cmake_path(GET stem PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  set(outputs)
  foreach(part "Dialect;dialect;-dialect=${dialect}" "Ops;op"
               "Types;typedef;-typedefs-dialect=${dialect}"
               "Attrs;attrdef;-attrdefs-dialect=${dialect}")
    list(POP_FRONT part suffix generator)
    set(base ${CMAKE_CURRENT_BINARY_DIR}/${stem}${suffix})
    set(tblgen ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${source} ${includes} ${part})
    add_custom_command(OUTPUT ${base}.h.inc ${base}.cpp.inc DEPENDS ${source}
      COMMAND ${tblgen} -gen-${generator}-decls --write-if-changed -o ${base}.h.inc
      COMMAND ${tblgen} -gen-${generator}-defs --write-if-changed -o ${base}.cpp.inc)
    list(APPEND outputs ${base}.h.inc ${base}.cpp.inc)
  endforeach()
  add_custom_target(${target}_${dialect}_gen DEPENDS ${outputs})
  add_dependencies(${target} ${target}_${dialect}_gen)
endfunction()

# tw_unit_test(NAME [DEPENDENCY...]): a GoogleTest program of this folder's *Test.cpp files.
function(tw_unit_test name)
  file(GLOB sources CONFIGURE_DEPENDS *Test.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PUBLIC GTest::gtest_main ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME ${name} COMMAND ${name})
endfunction()
