import pytest

from gradgap._paper.data import locate


def test_folders_are_searched_nearest_first_and_two_levels_down(data):
    for name in ["b/c/too deep", "a", ".git", "__MACOSX/a"]:
        (data / name).mkdir(parents=True)
    assert list(locate.folders(data)) == [data, data / "a", data / "b", data / "b" / "c"]


def test_a_mistyped_data_dir_is_not_taken_for_absent_data(data, write, refusal):
    assert "does not exist" in refusal(list, locate.folders(data / "typo"))
    assert "is not a folder" in refusal(list, locate.folders(write(data / "cfq.tar", "")))


@pytest.mark.parametrize("saved_as", ["a.txt", "a.txt.gz", "a.TXT", "a.TXT.GZ", "a.txt/a.txt"])
def test_a_file_is_found_as_people_save_it(saved_as, data, write):
    path = write(data / saved_as, "")
    assert locate.find(data, "a.txt").samefile(path)
