#include "format/Module.h"
