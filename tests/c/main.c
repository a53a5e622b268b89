/* The tests of the C interface, in C99. */
#include "check.h"

int main(void) {
  test_encodings();
  test_options();
  test_caches();
  test_boundary();
  puts("The C interface passed");
  return 0;
}
