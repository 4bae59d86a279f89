# Usage: cmake -DURL=... -DFILE=... -P download.cmake
# FILE appears only once it is whole.
file(DOWNLOAD ${URL} ${FILE}.part STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
list(GET status 0 failed)
if(failed)
  message(FATAL_ERROR "Cannot download ${URL}: ${status}")
endif()
file(RENAME ${FILE}.part ${FILE})
