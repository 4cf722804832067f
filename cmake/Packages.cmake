# The licences that every installed tree carries, and the Debian package.

install(FILES LICENSE DESTINATION share/doc/tilewright RENAME copyright)
# The notices of the libraries that are compiled in, where Debian supplies them.
foreach(package libcli11-dev libeigen3-dev libflatbuffers-dev liblld-22-dev libstdc++6
                libxxhash-dev nlohmann-json3-dev zlib1g-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION share/doc/tilewright/licences RENAME ${package} OPTIONAL)
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME tilewright)
set(CPACK_PACKAGE_CONTACT Tilewright)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiler for MLIR tensor programs on CPUs and GPUs")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "The compiler's commands, the runtime with its C API, and an emulator of AMD GPUs.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps may find this library through a link of llvm-22-dev's, and then omits its package.
if(LLVM_LIBRARY_DIR STREQUAL /usr/lib/llvm-22/lib)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libllvm22)
endif()
# CPack would also list the private libraries, with a warning for each.
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/shlibs)
file(CONFIGURE OUTPUT shlibs CONTENT "libtilewright 1 tilewright (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_STRIP_FILES ON)
include(CPack)
