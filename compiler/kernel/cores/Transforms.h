#pragma once

#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/transform/Transforms.h"
