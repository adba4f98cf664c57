"""The LFW and CFP list readers, on clean, re-saved and inconsistent files."""

import re

import pytest

from ffwm.evaluation.pair_lists import read_cfp_pairs, read_lfw_pairs
from sdk.errors import Error

LFW_ROWS = ["2 1", "a 1 2", "a 1 O'c 2", "b 1 2", "O'c 1 b 2"]
CFP_ROWS_BY_PATH = {
    "Pair_list_F.txt": ["1 ../F1.jpg", "2 ../F2.jpg"],
    "Pair_list_P.txt": ["1 ../P1.jpg", "2 ../P2.jpg"],
    "Split/FP/01/same.txt": ["1 1"],
    "Split/FP/01/diff.txt": ["1 2"],
    "Split/FP/02/same.txt": ["2 2"],
    "Split/FP/02/diff.txt": ["2 1"],
}
# The templates of a field and of a line, the separator and the encoding.
DIALECTS = {
    "tabs": ("{}", "{}\n", "\t", "utf-8"),
    "commas": ("{}", "{}\n", ", ", "utf-8"),
    "quoted": ('"{}"', "{}\n", ",", "utf-8"),
    "padded semicolons": ("{}", '{};"";\n;;\n', ";", "utf-8"),
    "windows": ("{}", "{}\r\n\r\n", " ", "utf-8-sig"),
}


def write_rows(path, rows, dialect="tabs"):
    field_template, line_template, separator, encoding = DIALECTS[dialect]
    lines = (line_template.format(separator.join(map(field_template.format, row.split()))) for row in rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(lines).encode(encoding))


def write_lfw(directory, rows=LFW_ROWS, dialect="tabs"):
    for person in ("a", "b", "O'c"):
        for number in (1, 2):
            (directory / f"{person}_{number:04}.jpg").touch()
    write_rows(directory / "pairs.txt", rows, dialect)
    return directory


def write_cfp(directory, rows_by_path=CFP_ROWS_BY_PATH, dialect="tabs"):
    for stem in ("F1", "F2", "P1", "P2"):
        (directory / f"{stem}.jpg").touch()
    for path, rows in rows_by_path.items():
        write_rows(directory / "Protocol" / path, rows, dialect)
    return directory


def summarize_pairs(pairs):
    return [(pair.first_path.stem, pair.second_path.stem, pair.is_same_person, pair.fold_index) for pair in pairs]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_lfw_pairs_reads_each_dialect(tmp_path, dialect):
    assert summarize_pairs(read_lfw_pairs(write_lfw(tmp_path, dialect=dialect))) == [
        ("a_0001", "a_0002", True, 0),
        ("a_0001", "O'c_0002", False, 0),
        ("b_0001", "b_0002", True, 1),
        ("O'c_0001", "b_0002", False, 1),
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_cfp_pairs_reads_each_dialect(tmp_path, dialect):
    expected = [("F1", "P1", True, 0), ("F1", "P2", False, 0), ("F2", "P2", True, 1), ("F2", "P1", False, 1)]
    assert summarize_pairs(read_cfp_pairs(write_cfp(tmp_path, dialect=dialect))) == expected


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([], "pairs.txt is empty"),
        (LFW_ROWS[:-1], "pairs.txt, line 1: the header declares 2 folds .* 4 in all, but the file has 3"),
        (LFW_ROWS + LFW_ROWS[1:3], "4 in all, but the file has 6"),
        (["0 0"], "0 in all, but the file has 0"),
        (LFW_ROWS[1:], "line 1: expected the fields FOLD_COUNT PAIRS_PER_CLASS"),
        ([*LFW_ROWS[:4], "a 2 1"], "line 4: the fold that starts here has 2 matched pairs, but the header declares 1"),
        ([*LFW_ROWS[:4], "a 2"], "line 5: expected the fields NAME NUMBER NUMBER or"),
        ([*LFW_ROWS[:4], "a 1 b 2.5"], "line 5: expected an unsigned integer in field 4, not '2.5'"),
        ([*LFW_ROWS[:4], '"a 1 b 2'], "line 5: a quotation mark is not closed"),
    ],
)
def test_read_lfw_pairs_rejects_inconsistent_list(tmp_path, rows, expected_message):
    with pytest.raises(Error, match=expected_message):
        read_lfw_pairs(write_lfw(tmp_path, rows))


def test_read_lfw_pairs_rejects_two_copies_of_an_image(tmp_path):
    (tmp_path / "funneled").mkdir()
    (tmp_path / "funneled" / "b_0001.jpg").touch()
    with pytest.raises(Error, match="line 4 lists the image b_0001, which is ambiguous"):
        read_lfw_pairs(write_lfw(tmp_path))


def test_read_lfw_pairs_reports_line_that_is_not_utf_8(tmp_path):
    (tmp_path / "pairs.txt").write_bytes("2 1\nJosé 1 2\n".encode("cp1252"))
    with pytest.raises(Error, match="line 2: the text is not UTF-8"):
        read_lfw_pairs(tmp_path)


@pytest.mark.parametrize(
    ("path", "rows", "expected_message"),
    [
        *((path, [""], " is empty") for path in CFP_ROWS_BY_PATH),
        ("Split/FP/02/diff.txt", ["2 1", "2 3"], ", line 2 lists the image 3, which is not in .*Pair_list_P.txt"),
        ("Split/FP/01/same.txt", ["1 1 1"], ", line 1: expected the fields FRONTAL_NUMBER PROFILE_NUMBER"),
        ("Pair_list_F.txt", ["1 ../F1.jpg", "1 ../F2.jpg"], ", line 2 repeats the number 1"),
        ("Pair_list_F.txt", ["1 ../F1.jpg", "2 ../F3.jpg"], ", line 2 lists the image .*F3.jpg, which does not exist"),
    ],
)
def test_read_cfp_pairs_rejects_inconsistent_list(tmp_path, path, rows, expected_message):
    with pytest.raises(Error, match=re.escape(path) + expected_message):
        read_cfp_pairs(write_cfp(tmp_path, CFP_ROWS_BY_PATH | {path: rows}))


def test_read_cfp_pairs_rejects_protocol_without_folds(tmp_path):
    image_lists = {path: rows for path, rows in CFP_ROWS_BY_PATH.items() if path.startswith("Pair_list")}
    with pytest.raises(Error, match="FP has no folds"):
        read_cfp_pairs(write_cfp(tmp_path, image_lists))
