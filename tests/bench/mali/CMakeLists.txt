add_library(mock_mali MODULE EXCLUDE_FROM_ALL mock_mali.cc)
target_link_libraries(mock_mali PRIVATE ${CMAKE_DL_LIBS})
