"""Readers for the verification pair lists of LFW and CFP."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sdk.errors import Error
from sdk.media.discovery import find_images
from sdk.media.read_errors import create_read_error

_FIELD_SEPARATORS = " \t,;"
_LFW_SAME_PERSON_FORMAT = "NAME NUMBER NUMBER"
_LFW_DIFFERENT_PEOPLE_FORMAT = "NAME NUMBER NAME NUMBER"


class VerificationPair(NamedTuple):
    first_path: Path
    second_path: Path
    is_same_person: bool
    fold_index: int


class _Row(NamedTuple):
    location: str
    """The file and the line number, for error messages."""
    fields: list[str]

    def validate_format(self, *formats: str) -> None:
        """Each of `formats` is the names of the fields, separated by spaces."""
        if all(len(self.fields) != len(names.split()) for names in formats):
            raise Error(f"{self.location}: expected the fields {' or '.join(formats)}, but found {self.fields}.")

    def parse_number(self, field_index: int) -> int:
        if not (field := self.fields[field_index]).isdecimal():
            raise Error(f"{self.location}: expected an unsigned integer in field {field_index + 1}, not {field!r}.")
        return int(field)


def read_lfw_pairs(directory: Path) -> list[VerificationPair]:
    """Read `directory`/pairs.txt. The images may be at any depth below `directory`."""
    paths_by_stem = defaultdict(list)
    for path in find_images(directory):
        paths_by_stem[path.stem].append(path)
    header, *rows = _read_rows(directory / "pairs.txt")
    pairs_per_fold = _validate_lfw_header(header, rows)

    def find_image(row: _Row, name_index: int, number_index: int) -> Path:
        stem = f"{row.fields[name_index]}_{row.parse_number(number_index):04}"
        if not (paths := paths_by_stem[stem]):
            raise Error(f"{row.location} lists the image {stem}, which is not in {directory}.")
        if len(paths) > 1:
            raise Error(f"{row.location} lists the image {stem}, which is ambiguous: {paths[0]} or {paths[1]}.")
        return paths[0]

    pairs = []
    for index, row in enumerate(rows):
        is_same_person = _is_lfw_same_person(row)
        first_path = find_image(row, 0, 1)
        second_path = find_image(row, 0, 2) if is_same_person else find_image(row, 2, 3)
        pairs.append(VerificationPair(first_path, second_path, is_same_person, index // pairs_per_fold))
    return pairs


def read_cfp_pairs(directory: Path) -> list[VerificationPair]:
    """Read the frontal-profile folds that exist in `directory`/Protocol."""
    protocol_directory = directory / "Protocol"
    list_paths = [protocol_directory / f"Pair_list_{view}.txt" for view in "FP"]
    image_lists = [_read_cfp_image_list(list_path) for list_path in list_paths]
    if not (fold_directories := sorted(protocol_directory.glob("Split/FP/[0-9]*"))):
        raise Error(f"{protocol_directory / 'Split' / 'FP'} has no folds. Expected the directories 01, 02 and so on.")

    def find_image(row: _Row, field_index: int) -> Path:
        number = row.parse_number(field_index)
        if (image_row := image_lists[field_index].get(number)) is None:
            raise Error(f"{row.location} lists the image {number}, which is not in {list_paths[field_index]}.")
        if not (path := protocol_directory / image_row.fields[1]).is_file():
            raise Error(f"{image_row.location} lists the image {path}, which does not exist.")
        return path.resolve()

    pairs = []
    for fold_index, fold_directory in enumerate(fold_directories):
        for label in ("same", "diff"):
            for row in _read_rows(fold_directory / f"{label}.txt"):
                row.validate_format("FRONTAL_NUMBER PROFILE_NUMBER")
                pairs.append(VerificationPair(find_image(row, 0), find_image(row, 1), label == "same", fold_index))
    return pairs


def _validate_lfw_header(header: _Row, rows: list[_Row]) -> int:
    """Check that `rows` have the folds and classes that `header` declares, and return the number of pairs per fold."""
    header.validate_format("FOLD_COUNT PAIRS_PER_CLASS")
    fold_count, pairs_per_class = header.parse_number(0), header.parse_number(1)
    pairs_per_fold = 2 * pairs_per_class
    same_person_flags = [_is_lfw_same_person(row) for row in rows]
    if not rows or len(rows) != fold_count * pairs_per_fold:
        raise Error(
            f"{header.location}: the header declares {fold_count} folds of {pairs_per_class} matched and "
            f"{pairs_per_class} mismatched pairs, {fold_count * pairs_per_fold} in all, but the file has {len(rows)}."
        )
    for start in range(0, len(rows), pairs_per_fold):
        if (matched_count := sum(same_person_flags[start : start + pairs_per_fold])) != pairs_per_class:
            raise Error(
                f"{rows[start].location}: the fold that starts here has {matched_count} matched pairs, "
                f"but the header declares {pairs_per_class}."
            )
    return pairs_per_fold


def _is_lfw_same_person(row: _Row) -> bool:
    row.validate_format(_LFW_SAME_PERSON_FORMAT, _LFW_DIFFERENT_PEOPLE_FORMAT)
    return len(row.fields) == len(_LFW_SAME_PERSON_FORMAT.split())


def _read_cfp_image_list(list_path: Path) -> dict[int, _Row]:
    rows_by_number: dict[int, _Row] = {}
    for row in _read_rows(list_path):
        row.validate_format("NUMBER PATH")
        if (number := row.parse_number(0)) in rows_by_number:
            raise Error(f"{row.location} repeats the number {number} of {rows_by_number[number].location}.")
        rows_by_number[number] = row
    return rows_by_number


def _read_rows(path: Path) -> list[_Row]:
    """Return the rows that have a field; there is at least one. Empty fields, a spreadsheet's padding, are dropped."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise create_read_error(path, error) from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise Error(f"{path}, line {line_number}: the text is not UTF-8. Save the file as UTF-8.") from error
    rows = []
    for line_number, line in enumerate(lines, 1):
        location = f"{path}, line {line_number}"
        lexer = shlex.shlex(line, posix=True)
        lexer.whitespace, lexer.whitespace_split = _FIELD_SEPARATORS, True
        # An apostrophe, a backslash or a hash may be part of a name.
        lexer.quotes, lexer.escape, lexer.commenters = '"', "", ""
        try:
            fields = [field.strip() for field in lexer if field.strip()]
        except ValueError as error:
            raise Error(f"{location}: a quotation mark is not closed in {line!r}.") from error
        if fields:
            rows.append(_Row(location, fields))
    if not rows:
        raise Error(f"{path} is empty. Expected one entry on each line.")
    return rows
