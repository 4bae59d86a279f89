# It measures the machine that builds it, so unlike the library it is built for that machine alone.
add_executable(ceiling EXCLUDE_FROM_ALL ceiling.cpp)
target_compile_options(ceiling PRIVATE -march=native -ffp-contract=fast)
target_link_libraries(ceiling PRIVATE Threads::Threads)
