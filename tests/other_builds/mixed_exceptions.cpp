// Built twice, once without exceptions. The linker would keep that file's way of refusing for both.
#include <posenc/core/view.hpp>

#ifdef __cpp_exceptions
int main() {
  try {
    posenc::head_major<float>(nullptr, {.tokens = -1});
  } catch (const posenc::Error&) {
    return 0;
  }
  return 1;
}
#else
posenc::View<float> rows_of(float* data, posenc::Index tokens) {
  return posenc::head_major(data, {.tokens = tokens, .dim = 4});
}
#endif
