"""Measure the latency of each stage inside your own loop, and write a trace for ui.perfetto.dev.

python samples/profiling.py SOURCE
"""

import itertools
import json
import sys
from pathlib import Path

import sdk

MAX_FRAME_COUNT = 300

with sdk.Frontalizer() as frontalizer, sdk.Profiler(warm_up=5) as profiler:
    for _frame, _faces in itertools.islice(frontalizer.stream(sys.argv[1]), MAX_FRAME_COUNT):
        pass  # Your own processing goes here.

print(profiler)
print(f"{profiler.frames_per_second or 0:.0f} frames per second")
Path("trace.json").write_text(json.dumps(profiler.trace()))
