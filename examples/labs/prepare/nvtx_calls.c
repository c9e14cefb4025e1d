// NVTX's functions are inline in its header. These give Fortran something to link to.
#include <nvtx3/nvToolsExt.h>

void push_range(const char* name) { nvtxRangePushA(name); }
void pop_range(void) { nvtxRangePop(); }
