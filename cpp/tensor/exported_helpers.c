// The one file whose object defines them.
#include "cpp/tensor/exported_helpers.h"
