find_program(TILEWRIGHT_FLATC flatc REQUIRED)
add_custom_command(OUTPUT Module_generated.h DEPENDS Module.fbs
  COMMAND ${TILEWRIGHT_FLATC} --cpp --cpp-std c++17 --scoped-enums --gen-object-api
          -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/Module.fbs)

tw_library(tw_format tw_support)
target_sources(tw_format PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/Module_generated.h)
