#pragma once

#include "compiler/kernel/cores/Contraction.h"
