from pathlib import Path

import pytest

from benchmarks.datasets import (
    find_cfp_images,
    find_london_images,
    find_pointing_images,
    read_cfp_fiducials,
    read_fairface_labels,
    read_wider_face_boxes,
)


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("name_format", ["{view}/{person}_01.jpg", "{person}/{view}.jpg"])
def test_find_london_images_filters_by_view_and_person(tmp_path, name_format):
    for person in ("001", "005"):
        for view in ("neutral_front", "smiling_left_profile"):
            write_file(tmp_path / name_format.format(person=person, view=view))
    expected_path = tmp_path / name_format.format(person="005", view="smiling_left_profile")
    assert find_london_images(tmp_path, "profile", {"005"}) == [("005", expected_path)]
    assert [image.person for image in find_london_images(tmp_path, "front")] == ["001", "005"]


@pytest.mark.parametrize("prefix", ["person", "personne"])
def test_find_pointing_images_parses_file_name(tmp_path, prefix):
    path = write_file(tmp_path / "Person07" / f"{prefix}07228-15+75.jpg")
    assert find_pointing_images(tmp_path) == [("07", 2, -15, 75, path)]


def test_read_cfp_fiducials_reads_file_of_image(tmp_path):
    write_file(tmp_path / "Data/Images/003/profile/02.jpg")
    write_file(tmp_path / "Data/Fiducials/003/profile/02.txt", "1.5,2\n3,4\n")
    ((person, path),) = find_cfp_images(tmp_path, "profile/*")
    assert person == "003"
    assert read_cfp_fiducials(path).tolist() == [[1.5, 2], [3, 4]]


def test_find_cfp_images_rejects_directory_without_images(tmp_path):
    with pytest.raises(SystemExit, match="has no CFP image"):
        find_cfp_images(tmp_path, "profile/*")


def test_read_fairface_labels_returns_path_race_and_gender(tmp_path):
    label_path = write_file(tmp_path / "labels.csv", "file,age,gender,race\nval/1.jpg,3-9,Male,East Asian\n")
    assert read_fairface_labels(label_path) == [(Path("val/1.jpg"), "East Asian", "Male")]


def test_read_wider_face_boxes_handles_empty_record_and_invalid_face(tmp_path):
    text = "0--A/a.jpg\n0\n0 0 0 0 0 0 0 0 0 0 \n0--A/b.jpg\n2\n10 20 30 40 0 0 0 0 2 1 \n1 2 3 4 2 0 0 1 0 0 \n"
    annotations = read_wider_face_boxes(write_file(tmp_path / "boxes.txt", text))
    assert annotations["0--A/a.jpg"][0].shape == (0, 4)
    boxes, is_valid = annotations["0--A/b.jpg"]
    assert boxes.tolist() == [[10, 20, 40, 60], [1, 2, 4, 6]]
    assert is_valid.tolist() == [True, False]
