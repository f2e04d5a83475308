"""A table that pandas has written again reads like its original, and one without a header is refused."""

import pandas
import pytest

import selfplay
from selfplay.data.readers.cells import literal_in
from selfplay.data.readers.files import read_table


def shown(path):
    game = selfplay.make_game("task", data=str(path))
    return {
        split: [(deal.row["whole_task"], deal.row["right_reply"]) for deal in game.held_out(split, 99)]
        for split in ("train", "validation", "test")
    }


@pytest.mark.parametrize("nested", [True, False])
def test_arrays_in_cells_give_the_same_prompts_and_splits(nested, tmp_path):
    labels, texts = ["A", "B", "C"], ["it's red", "array([1], dtype=object)", "} {"]
    choices = [{"label": label, "text": text} for label, text in zip(labels, texts, strict=True)]
    rows = [
        {"question": {"stem": f"Which is {n}?", "choices": choices}, "answerKey": labels[n % 3]}
        if nested
        else {"question": f"Which is {n}?", "choices": {"label": labels, "text": texts}, "answerKey": labels[n % 3]}
        for n in range(30)
    ]
    pandas.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    pandas.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "a.csv", index=False)
    assert shown(tmp_path / "a.csv") == shown(tmp_path / "a.parquet")


def test_a_cell_is_read_as_numpy_prints_it_and_never_run():
    assert literal_in("[{'a': array(['x', 'y'], dtype='<U1')}\n {'a': array([1])}]") == [{"a": ["x", "y"]}, {"a": [1]}]
    assert literal_in("['x' 'y']") == ["x", "y"]
    assert literal_in("[len('x')]") is None


@pytest.mark.parametrize(
    ("name", "line"),
    [("a.tsv", "Ann has {0}, Bo has 2, and Cy has 3. How many?\t{0}"), ("a.csv", "Is {0} red?,a{0},b{0},A")],
)
def test_a_table_without_a_header_is_refused(name, line, tmp_path):
    (tmp_path / name).write_text("".join(line.format(n) + "\n" for n in range(9)))
    with pytest.raises(selfplay.SelfplayError, match=r"line 1: the first line seems to be .* no header; add a line"):
        read_table(tmp_path / name)


def test_a_header_may_be_a_question(tmp_path):
    (tmp_path / "a.csv").write_text("What did you ask?,score\nWhy?,1\nHow?,2\n")
    assert list(read_table(tmp_path / "a.csv").rows[0]) == ["What did you ask?", "score"]
