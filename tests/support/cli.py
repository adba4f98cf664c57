"""Running the `frontalize` command, and reading its output."""

import json
import sys

from sdk.cli import main

# For a subprocess. It works without an installed console script.
FRONTALIZE_COMMAND = [sys.executable, "-c", "import sys, sdk.cli; sys.exit(sdk.cli.main())"]


def invoke_run_command(*arguments):
    """Call `frontalize run` in this process, and return its exit status."""
    return main(["run", *map(str, arguments)])


def read_face_records(output_directory):
    return [json.loads(line) for line in (output_directory / "faces.jsonl").read_text().splitlines()]
