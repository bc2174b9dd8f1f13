#include "client/cli/compile/compile.h"
