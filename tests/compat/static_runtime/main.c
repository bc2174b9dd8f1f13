/* Calls the Work that it is linked with, if any. It then loads each library that it is given, calls
 * that library's Work, and unloads it. */

#include <dlfcn.h>
#include <stddef.h>

__attribute__((weak)) void Work(void);

int main(int argc, char** argv) {
  if (Work != NULL) Work();
  for (int i = 1; i < argc; ++i) {
    void* const library = dlopen(argv[i], RTLD_NOW);
    if (library == NULL) return 1;
    void (*work)(void) = NULL;
    *(void**)&work = dlsym(library, "Work");
    work();
    dlclose(library);
  }
  return 0;
}
