"""Python runs this before the program. `vramplan` puts it beside its copy of the recorder, first on the path."""

import os
import traceback

try:
    from _vramplan_recorder.startup import start  # type: ignore[import-not-found]

    start()
except BaseException:
    # Python would print the error and go on to run the program, with nothing contained.
    traceback.print_exc()
    os._exit(70)
