# The stand-in for a card, with the CUDA kernels compiled for the CPU. stand_in.py describes it.
file(GLOB cuda_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/lambent/kernels/cuda/*.cu)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_library(lambent_stand_in MODULE ${cuda_sources} blocks.cpp device.cpp operators.cpp)
target_include_directories(lambent_stand_in BEFORE PRIVATE include)
target_compile_definitions(lambent_stand_in PRIVATE LAMBENT_ON_CARD LAMBENT_ISA=cuda)
# A card faults on a misaligned access. The fibers jump between stacks, which fortifying forbids.
target_compile_options(lambent_stand_in PRIVATE -O1 -fvisibility=hidden -fno-strict-aliasing
  -U_FORTIFY_SOURCE -fsanitize=alignment -fsanitize-undefined-trap-on-error)
target_link_libraries(lambent_stand_in PRIVATE lambent)
install(TARGETS lambent_stand_in LIBRARY DESTINATION lib)
