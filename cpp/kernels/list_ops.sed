# Turns the includes of ops.h into op_list.inc, which has NBK_OP(cast) for .../cast.h.
s|^#include <.*/\(.*\)\.h>$|NBK_OP(\1)|p
