# The base needs no torch, so that the command line can read its options without loading it.
file(GLOB_RECURSE base_sources CONFIGURE_DEPENDS base/*.cpp)
add_library(lambent_base OBJECT ${base_sources})
target_include_directories(lambent_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(lambent_base SYSTEM PUBLIC ${json_include})

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
list(REMOVE_ITEM sources ${base_sources})
add_library(lambent SHARED ${sources})
add_library(Lambent::Lambent ALIAS lambent)
target_compile_features(lambent PUBLIC cxx_std_20)
target_compile_options(lambent PRIVATE -fno-semantic-interposition)
target_include_directories(lambent PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src> $<INSTALL_INTERFACE:include>)
target_link_libraries(lambent PUBLIC Lambent::Torch PRIVATE lambent_base OpenMP::OpenMP_CXX)
target_link_options(lambent PRIVATE -Wl,--no-undefined)
set_target_properties(lambent PROPERTIES EXPORT_NAME Lambent INSTALL_RPATH $ORIGIN/../../torch/lib)

# Parsing torch's headers takes most of a file's time, so each folder is compiled as one unit.
set_target_properties(lambent lambent_base PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources base_sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/cpu/*.cpp)
function(add_kernels name)
  add_library(lambent_${name} OBJECT ${kernel_sources})
  target_include_directories(lambent_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(lambent_${name} PRIVATE LAMBENT_ISA=${name})
  target_compile_options(lambent_${name} PRIVATE
    -O2 -ffp-contract=fast -fno-math-errno -fno-trapping-math -fvisibility=hidden ${ARGN})
  target_sources(lambent PRIVATE $<TARGET_OBJECTS:lambent_${name}>)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_kernels(avx2 -mfma -mavx2 -mtune=skylake)
  add_kernels(avx512 ${avx512})
  add_kernels(avx512_bf16 ${avx512} -mavx512bf16)
endif()

if(with_cuda)
  file(GLOB cuda_sources CONFIGURE_DEPENDS kernels/cuda/*.cu)
  add_library(lambent_cuda OBJECT ${cuda_sources} kernels/cuda/runtime.cpp)
  target_include_directories(lambent_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(lambent_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(lambent_cuda PRIVATE LAMBENT_ON_CARD LAMBENT_ISA=cuda)
  target_compile_options(lambent_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:\
--expt-relaxed-constexpr;-prec-div=false;-prec-sqrt=false;\
-Xptxas=--warn-on-spills,--warn-on-local-memory-usage>")
  target_link_libraries(lambent_cuda PRIVATE Lambent::Torch)
  target_link_libraries(lambent PRIVATE lambent_cuda ${torch_c10_cuda})
  # The static CUDA runtime is ours alone: torch has another version.
  target_link_options(lambent PRIVATE -Wl,--exclude-libs,libcudart_static.a)
else()
  target_sources(lambent PRIVATE kernels/cuda/absent.cpp)
endif()

install(TARGETS lambent EXPORT LambentTargets LIBRARY DESTINATION lib)
install(DIRECTORY ./ DESTINATION include/lambent FILES_MATCHING PATTERN *.h 
        REGEX "/kernels/(cpu|cuda|formulas)" EXCLUDE)
