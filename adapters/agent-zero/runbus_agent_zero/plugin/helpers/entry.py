"""Makes the packages that the installer put in `lib/` importable."""

import sys
from pathlib import Path

_LIB = Path(__file__).parents[1] / "lib"
if str(_LIB) not in sys.path:
    sys.path.insert(0, str(_LIB))
    # This goes last, so that the rest of Agent Zero keeps its own version of websockets.
    sys.path.append(str(_LIB / "spare"))

from runbus_agent_zero.extensions import on_hook  # noqa: E402
from runbus_agent_zero.service import service  # noqa: E402

__all__ = ["on_hook", "service"]
