cmake_minimum_required(VERSION 3.18...4.0)
project(zgrad LANGUAGES CXX)

option(ZGRAD_WERROR "Treat compiler warnings as errors" OFF)
set(ZGRAD_SANITIZE "" CACHE STRING "Build under ASan and UBSan, with these builds of the kernels")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation could move one ISA's instructions into another's code.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc)
add_compile_options(-Wall -Wextra $<$<BOOL:${ZGRAD_WERROR}>:-Werror>)
if(ZGRAD_SANITIZE)
  add_compile_options(-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined
    -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# The module and the simulators share this library, and so one thread pool and one allocator.
set(CMAKE_INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
add_library(zgrad_core SHARED csrc/runtime/isa.cpp csrc/runtime/memory.cpp csrc/runtime/threads.cpp
  csrc/nnpa/sticks/select.cpp)
target_link_libraries(zgrad_core PUBLIC Threads::Threads)

# Compiles a source over csrc/simd/<isa>.h, to export `table`. The other arguments are its flags.
function(zgrad_add_build table source isa name)
  add_library(${table} OBJECT ${source})
  target_compile_definitions(${table} PRIVATE
    ZGRAD_ISA_NAME="${name}" ZGRAD_ISA_HEADER="simd/${isa}.h" ZGRAD_ISA_TABLE=${table})
  # Only an explicit fma() fuses, so a value never depends on how the compiler arranged a loop.
  target_compile_options(${table} PRIVATE -ffp-contract=off -fno-math-errno ${ARGN})
  target_sources(zgrad_core PRIVATE $<TARGET_OBJECTS:${table}>)
endfunction()

# Builds the kernels for an ISA, given its flags. One called <name>_<extension> answers to <name>.
function(zgrad_add_isa isa)
  string(REGEX REPLACE "_.*" "" name ${isa})
  zgrad_add_build(${isa}_kernels csrc/kernels/build.cpp ${isa} ${name} ${ARGN})
  if(ZGRAD_SANITIZE AND NOT isa IN_LIST ZGRAD_SANITIZE)  # it only has to link
    target_compile_options(${isa}_kernels PRIVATE -O0 -g0 -fno-sanitize=all)
  endif()
  if(isa STREQUAL name)
    zgrad_add_int8(${isa} ${ARGN})
    zgrad_add_build(${isa}_sticks csrc/nnpa/sticks/build.cpp ${isa} ${name} ${ARGN})
  endif()
endfunction()

# Builds the 8-bit products alone, for <isa> or <isa>_<extension>.
function(zgrad_add_int8 name)
  string(REGEX REPLACE "_.*" "" isa ${name})
  zgrad_add_build(${name}_int8 csrc/kernels/int8/build.cpp ${isa} ${name} ${ARGN})
endfunction()

zgrad_add_isa(scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  zgrad_add_isa(avx2 -mavx2 -mfma)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-mavxvnni knows_avx_vnni)  # GCC 10 does not, and builds plain AVX2 again
  zgrad_add_int8(avx2_vnni -mavx2 -mfma $<$<BOOL:${knows_avx_vnni}>:-mavxvnni>)
  set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  zgrad_add_isa(avx512 ${avx512_flags})
  zgrad_add_isa(avx512_bf16 ${avx512_flags} -mavx512bf16)
  zgrad_add_int8(avx512_vnni ${avx512_flags} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  zgrad_add_isa(neon)
  zgrad_add_int8(neon_dotprod -march=armv8.2-a+dotprod)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "s390x")
  zgrad_add_isa(vxe -march=z14 -mzvector)
  zgrad_add_isa(vxe2 -march=z15 -mzvector)
endif()

# What drives the NNPA, which knows nothing of Python.
file(GLOB nnpa_sources CONFIGURE_DEPENDS csrc/nnpa/*.cpp csrc/nnpa/routines/*.cpp)
add_library(zgrad_nnpa OBJECT ${nnpa_sources})
set_target_properties(zgrad_nnpa PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

file(GLOB_RECURSE bindings CONFIGURE_DEPENDS csrc/bindings/*.cpp)
pybind11_add_module(_native NO_EXTRAS ${bindings})
# One unit, so that pybind11's headers are compiled once, and another for the NNPA's.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(csrc/bindings/nnpa.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(_native PRIVATE zgrad_core zgrad_nnpa)
install(TARGETS _native zgrad_core DESTINATION zgrad/backends)

# A stand-in for one version of libzdnn on one generation of IBM Z.
function(zgrad_add_simulator generation library)
  set(target zdnn_sim_z${generation})
  file(GLOB sources CONFIGURE_DEPENDS csrc/zdnn_sim/*.cpp)
  add_library(${target} MODULE ${sources})
  target_compile_definitions(${target} PRIVATE
    ZDNN_SIM_GENERATION=${generation} ZDNN_SIM_LIBRARY=${library} ZGRAD_ISA_HEADER="simd/scalar.h")
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-trapping-math)
  target_link_libraries(${target} PRIVATE zgrad_core)
  install(TARGETS ${target} DESTINATION zgrad/backends)
endfunction()

zgrad_add_simulator(16 0x010001)
zgrad_add_simulator(17 0x010102)
