# The core without Python, linked to each fuzz target. Sanitizer flags come in CMAKE_CXX_FLAGS.
cmake_minimum_required(VERSION 3.20)
project(hf_tokembed_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
option(LIBFUZZER "Let libFuzzer choose the inputs, in place of the seeded driver" OFF)

find_package(Threads REQUIRED)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ../../hf_tokembed/csrc/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/csrc/python/")
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC ../../hf_tokembed/csrc)
target_compile_options(core PUBLIC -Wall -Wextra -Wshadow -Wconversion -Werror)
target_compile_definitions(core PUBLIC _GLIBCXX_ASSERTIONS TOKEMBED_CACHE_BITS=4)
target_link_libraries(core PUBLIC Threads::Threads)

add_library(harness OBJECT cases.cpp results.cpp vocabularies.cpp)
target_link_libraries(harness PUBLIC core)
if(LIBFUZZER)
  # Only the core's coverage guides the search.
  target_compile_options(core PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
  target_link_options(harness PUBLIC -fsanitize=fuzzer)
else()
  target_sources(harness PRIVATE driver.cpp)
endif()

foreach(target text tags rows doors arrow pipelines)
  add_executable(${target} ${target}.cpp)
  target_link_libraries(${target} PRIVATE harness)
endforeach()
