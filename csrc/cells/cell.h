// Every kind of cell. Each is torch's own when default-constructed.
#pragma once

#include <variant>

#include "cells/gru.h"
#include "cells/lstm.h"
#include "cells/rnn.h"

namespace pyrnn {

using Cell = std::variant<Lstm, Gru, Rnn>;

}  // namespace pyrnn
