# cmake -S examples/native -B build/examples && cmake --build build/examples
cmake_minimum_required(VERSION 3.15)
project(otelprof_examples C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 11)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import otelprof; print(otelprof.get_include(), end='')"
  OUTPUT_VARIABLE OTELPROF_INCLUDE)
if(NOT OTELPROF_INCLUDE)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no otelprof; name a Python that has, with -DPython_EXECUTABLE=")
endif()

add_library(otelprof INTERFACE)
target_include_directories(otelprof INTERFACE ${OTELPROF_INCLUDE})
if(CMAKE_SYSTEM_NAME STREQUAL Linux) # only for glibc before 2.34
  target_link_libraries(otelprof INTERFACE -Wl,--push-state,--no-as-needed ${CMAKE_DL_LIBS} -Wl,--pop-state)
endif()

add_library(integrate SHARED integrate.c)
target_link_libraries(integrate PRIVATE otelprof)

find_package(OpenMP REQUIRED COMPONENTS CXX)
add_executable(threads threads.cpp)
target_link_libraries(threads PRIVATE otelprof OpenMP::OpenMP_CXX)

add_executable(standalone standalone.c)
target_link_libraries(standalone PRIVATE otelprof)
