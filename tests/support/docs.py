"""Extracting the examples from README.md and docs/."""

import re
import shlex

from tests.support.samples import REPOSITORY_ROOT

DOC_PATHS = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
# The text of each page, by file name.
DOC_PAGES = {path.name: path.read_text() for path in DOC_PATHS}
# A URL, or camera 0 as the first source of `frontalize run`.
CAMERA_SOURCE_PATTERN = r"""\w+://[^\s'"]*|(?<=run )0(?= )"""


def extract_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", DOC_PAGES[page], re.DOTALL)


def extract_shell_commands(page, program):
    """Return the arguments of each call of `program` in the shell blocks of `page`, with clip.mp4 for each camera."""
    script = re.sub(CAMERA_SOURCE_PATTERN, "clip.mp4", "".join(extract_code_blocks(page, "sh")).replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in re.findall(rf"(?m)(?:^|&& ){program} (.*)", script)]
