cmake_minimum_required(VERSION 3.20)
project(hf_tokembed LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
if(CMAKE_CXX_BYTE_ORDER STREQUAL "BIG_ENDIAN")
  message(FATAL_ERROR "hf_tokembed needs a little-endian CPU.")
endif()

option(TOKEMBED_WERROR "Treat compiler warnings as errors" OFF)
if(MSVC)
  # In C++17 mode MSVC departs from the standard unless told not to, above all in generic lambdas.
  add_compile_options(/permissive- /Zc:lambda /utf-8)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS)  # getenv
  set(warnings /W3 $<$<BOOL:${TOKEMBED_WERROR}>:/WX>)
else()
  set(warnings -Wall -Wextra -Wshadow -Wconversion $<$<BOOL:${TOKEMBED_WERROR}>:-Werror>)
endif()

find_package(Threads REQUIRED)
file(GLOB core_sources CONFIGURE_DEPENDS *.cpp text/*.cpp pieces/*.cpp subwords/*.cpp rows/*.cpp)
add_library(tokembed STATIC ${core_sources})
set_target_properties(tokembed PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(tokembed PUBLIC .)
target_compile_options(tokembed PUBLIC ${warnings})
target_link_libraries(tokembed PUBLIC Threads::Threads)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS python/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE tokembed)

install(TARGETS _core LIBRARY DESTINATION hf_tokembed)
# Beside the package, so that `hf-tokembed --help` need not import torch.
install(FILES ../cli/_hf_tokembed_cli.py DESTINATION .)
