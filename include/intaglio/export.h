#pragma once

#include "intaglio/model.h"
