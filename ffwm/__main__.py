"""Module entry point of `frontalize-train`, for `torchrun -m ffwm`."""

import sys

from ffwm.cli import main

sys.exit(main())
