"""Golds as data sets store them, and replies as models write them, through the built-in graders."""

import json
import pickle
from contextlib import suppress
from copy import deepcopy
from random import Random

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay import SelfplayError
from selfplay.data.grading.golds import gold_column
from selfplay.data.readers.cells import structure_in
from selfplay.data.readers.files import read_table
from selfplay.data.readers.sources import read_tables
from selfplay.data.readers.typed import ClassLabel, typed_float
from selfplay.data.rows import Row, load_rows
from selfplay.games.conversation.graders import GRADERS
from selfplay.games.mutation.options import MutationOptions
from selfplay.games.mutation.task_files import read_tasks

seeded = settings(max_examples=100, derandomize=True, deadline=None)


def fitted(rows, name="answer", **options):
    rows = [row if isinstance(row, Row) else Row(row, f"a.jsonl, line {n}") for n, row in enumerate(rows)]
    grader = GRADERS[name](role="assistant", **options)
    grader.fit(rows)
    return grader, rows


def pays(grader, row, *replies):
    grader.check(row)
    return [grader(row, {"assistant": [reply]}) for reply in replies]


def column(golds, question="What is it?", **more):
    return [{"question": question, "answer": gold, **more} for gold in golds]


@pytest.mark.parametrize("name", ["answer", "exact", "contains"])
@pytest.mark.parametrize(
    "gold",
    [
        {"answer": ["Ada Byron", "Lovelace"]},
        {"answer": '["Ada Byron", "Lovelace"]'},
        {"Answers": "['Ada Byron' 'Lovelace']"},
        {"answers": {"text": ["Ada Byron", "Lovelace"], "answer_start": [3, 9]}},
        {"answers": "{'text': array(['Ada Byron', 'Lovelace'], dtype=object), 'start': array([3])}"},
        {"answers": [{"text": "Ada Byron", "answer_start": 3}, {"text": "Lovelace", "answer_start": 9}]},
        {"answer": {"value": "Ada Byron", "aliases": ["Lovelace"], "type": "WikipediaEntity"}},
        {"reward_model": {"style": "rule", "ground_truth": {"target": ["Ada Byron", "Lovelace"]}}},
        {"answer": None, "label": ["Ada Byron", "", "Lovelace"]},
    ],
)
def test_any_listed_answer_is_paid_however_the_list_is_stored(name, gold):
    grader, (row, *_) = fitted([{"question": "Who wrote it?", **gold}] * 3, name)
    assert pays(grader, row, "Ada Byron", "**lovelace**.", "Babbage", "rule", "Lovelace or Babbage") == [1, 1, 0, 0, 0]
    assert grader.example(row) == "The answer is Ada Byron"
    assert pays(GRADERS[name](role="assistant"), row, "Lovelace") == [1]


def test_squads_own_layout_gives_a_row_for_each_question(tmp_path):
    questions = [{"question": "Who?", "answers": [{"text": "Ada"}]}, {"question": "When?", "answers": []}]
    (tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": [{"context": "Once.", "qas": questions}]}]}))
    assert read_table(tmp_path / "a.json").rows == [{"context": "Once.", **question} for question in questions]


def test_a_dotted_field_reaches_inside_mappings_lists_and_cells():
    row = {"meta": json.dumps({"Results": [{"n": 4}, {"n": 7}]}), "flat.name": {"n": 9}}
    for field, gold in {"meta.results.1.n": 7, "flat.name.n": 9}.items():
        grader, (read,) = fitted([row], field=field)
        assert pays(grader, read, str(gold), "4") == [1, 0]
    for field, message in {"meta.nothing": "the answer is empty", "mete.n": "unknown field 'mete.n'"}.items():
        with pytest.raises(SelfplayError, match=message):
            fitted([row], field=field)[0].check(Row(row))


def test_the_gold_column_is_chosen_once_for_all_rows():
    rows = [{"answer": None, "label": "cat", "solution": "Look at it."} for _ in range(30)]
    grader, rows = fitted([{**rows[0], "answer": "stray"}, {**rows[0], "label": None}, *rows])
    assert pays(grader, rows[0], "cat", "stray") == [1, 0]
    with pytest.raises(SelfplayError, match="line 1: the answer is empty"):
        grader.check(rows[1])
    names = [gold_column(row) for row in ({"answerKey": "A"}, {"correct": True, "solution": "4"}, {"prompt": "Hi"})]
    assert names == ["answerKey", "solution", None]


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        (
            "Find the roots.",
            [2, -3],
            ["-3, 2", "x = 2 or x = -3", "The roots are 2 and -3.", r"\boxed{\{2, -3\}}"],
            ["2"],
        ),
        ("Solve it.", '["1/2", "3"]', ["[3, 0.5]"], ["3", "0.5, 3, 4", "3 or 0.5", "They are not 3 and 0.5"]),
        ("Sort 3 1 2.", "[1, 2, 3]", ["[1,2,3]", "1 2 3", "```\n1, 2, 3\n```", "Answer: 1, 2, 3"], ["3, 1, 2", "1"]),
        ("pear fig, a to z", ["fig", "pear"], ["fig, pear", '["fig", "pear"]'], ["fig", "pear, fig"]),
        ("Transpose it.", [[1, 3], [2, 4]], ["[[1, 3], [2, 4]]"], ["[[1, 2], [3, 4]]"]),
        ("As JSON?", {"city": "Oslo", "n": 2}, ['```json\n{"n": 2, "city": "Oslo"}\n```'], ["Oslo", '{"n": 2}']),
        ("What share?", ["0.5", "1/2"], ["0.5"], ["2"]),
    ],
)
def test_a_list_that_is_the_answer_is_needed_whole(question, gold, right, wrong):
    grader, (row, *_) = fitted(column([gold] * 3, question))
    assert pays(grader, row, grader.example(row), *right, *wrong) == [1] * (1 + len(right)) + [0] * len(wrong)


def test_what_lists_mean_is_decided_by_the_column_or_by_the_user():
    years = ["1939", "1940"]
    grader, rows = fitted(column([years, ["Rome", "Roma"], ["Oslo", "Kristiania"]]))
    assert pays(grader, rows[0], "1940", "1939, 1940", "1939, 1941", "1939 or 1940") == [1, 1, 0, 0]
    grader, rows = fitted(column([years]), lists="any")
    assert pays(grader, rows[0], "1940") == [1]
    grader, rows = fitted(column(["[0, 1]", "5", "7"]))
    assert pays(grader, rows[0], "[0,1]", "(0, 1)") == [1, 0]


@seeded
@given(st.lists(st.text(max_size=6), max_size=4))
def test_a_list_in_a_cell_is_read_as_it_was_written(items):
    assert structure_in(json.dumps(items)) == items == structure_in(repr(items))


@seeded
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,5})(\.[0-9]{1,4})?", fullmatch=True))
def test_a_typed_number_is_a_plain_one_but_for_its_text(text):
    for number in (typed_float(text), deepcopy(typed_float(text)), pickle.loads(pickle.dumps(typed_float(text)))):
        assert (str(number), f"{number}", number + 1) == (text, text, float(text) + 1)
        assert json.dumps(number) == json.dumps(float(text))
        assert Row({"n": number}).id == Row({"n": float(text)}).id


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "question,answer\nq,1.50\nr,5\n"), ("a.jsonl", '{"answer": 1.50}\n{"answer": 5.0}\n')],
)
def test_a_number_is_graded_as_it_was_typed(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    grader, rows = fitted(read_table(tmp_path / name).rows, "exact")
    assert pays(grader, rows[0], "1.50", "1.5") + pays(grader, rows[1], "5") == [1, 0, 1]


def test_class_labels_are_named_and_the_mutation_game_still_reads_their_numbers(tmp_path):
    import datasets

    kind = datasets.ClassLabel(names=["spam", "ham"])
    features = datasets.Features(question=datasets.Value("string"), label=kind, tags=datasets.List(kind))
    data = datasets.Dataset.from_dict({"question": [*"abc"], "label": [1, 0, -1], "tags": [[0]] * 3}, features)
    data.to_parquet(tmp_path / "a.parquet")
    data.save_to_disk(tmp_path / "saved")
    for source in (tmp_path / "a.parquet", tmp_path / "saved"):
        grader, rows = fitted(pickle.loads(pickle.dumps(read_tables(str(source))["train"][0].rows)))
        assert [row.id for row in rows] == [Row(row).id for row in data.to_list()]
        assert pays(grader, deepcopy(rows[0]), "It is ham.", "1", "spam", "0") == [1, 1, 0, 0]
        assert (grader.example(rows[0]), str(rows[0]["tags"][0])) == ("The answer is ham", "spam")
        with pytest.raises(SelfplayError, match="empty"):
            grader.check(rows[2])
        tasks = read_tasks(source, MutationOptions(answer="label"))
        assert [found.task.solution for found in tasks.values()] == ["1", "0", "-1"]


def test_a_comma_between_digits_lists_values_among_formulas():
    grader, rows = fitted(column(["1,8", r"\sqrt{2}"]))
    assert pays(grader, rows[0], "It was 1,8.", "1, 8", "1.8", "8") == [1, 1, 0, 0]


def test_a_placeholder_is_no_gold():
    parts = {"train.csv": [0, 1, 1], "test.csv": [-1, -1]}
    grader, rows = fitted([Row({"label": n}, f"{file}, line 2") for file, labels in parts.items() for n in labels])
    numbers, more = fitted(column(["1", "2", "3", "N/A", float("nan"), [], {"text": []}]))
    for check, row in [(grader.check, rows[-1]), *((numbers.check, row) for row in more[3:])]:
        with pytest.raises(SelfplayError, match=r"missing|empty"):
            check(row)
    grader, rows = fitted(column([-1, 1, 0]))
    assert pays(grader, rows[0], "-1") == [1]


@pytest.mark.parametrize(
    ("question", "golds", "paid"),
    [
        ("Find n.", ["033", "540"], 1),
        ("Which area code?", ["033", "540"], 0),
        ("Where?", ["02134", "90210"], 0),
        ("Flip it.", ["011", "110"], 0),
    ],
)
def test_leading_zeros_count_in_a_code_and_not_in_a_number(question, golds, paid):
    grader, rows = fitted(column(golds, question))
    assert pays(grader, rows[0], f"It is {golds[0]}.", str(int(golds[0]))) == [1, paid]


NAMINGS = {
    "text": lambda options, index: options[index],
    "letter": lambda options, index: "ABCD"[index],
    "cyrillic": lambda options, index: "АБВГ"[index],
    "from 0": lambda options, index: index,
    "from 1": lambda options, index: str(index + 1),
    "class": lambda options, index: ClassLabel(index, "1234"),
    "column": lambda options, index: f"option_{'abcd'[index]}",
}


@pytest.mark.parametrize("odd", [0, 4, 77, "Z", None])
@pytest.mark.parametrize("naming", NAMINGS)
def test_a_column_names_its_choices_in_one_way_whatever_an_odd_row_says(naming, odd):
    rng = Random(0)
    questions = [(rng.sample(range(9), 4), rng.randrange(4)) for _ in range(40)]
    rows = [{"choices": options, "answer": NAMINGS[naming](options, index)} for options, index in questions]
    grader, rows = fitted([*rows, {"choices": [5, 6, 7, 8], "answer": odd}])
    assert [grader.example(row)[-1] for row in rows[:-1]] == ["ABCD"[index] for _, index in questions]


def test_choices_with_labels_of_their_own_or_several_right_ones():
    own = {"choices": {"label": ["1", "2", "3"], "text": ["ice", "air", "mud"]}, "answerKey": "1"}
    grader, rows = fitted([own, *({"choices": ["x", "y", "z"], "answerKey": key} for key in ("B", "C", "AC"))])
    assert pays(grader, rows[0], "A", "It was ice.", "B") == [1, 1, 0]
    assert pays(grader, rows[3], "The answer is A and C.", "A", "A or C", "A, B, C") == [1, 0, 0, 0]


def test_a_column_that_fits_two_readings_alike_is_refused_until_one_is_named():
    rows = column([0, 1, 2], choices=[2, 0, 1])
    with pytest.raises(SelfplayError, match="both a choice's text and an index"):
        fitted(rows)
    grader, rows = fitted(rows, choices="text")
    assert pays(grader, rows[0], "B", "A") == [1, 0]


@pytest.mark.parametrize(
    "solution",
    [
        "3 + 4 = 7\n#### 7",
        r"Add them to get $\boxed{7}$, as asked.",
        "Add 3 and 4. The answer is 7.",
        "She had 3 + 4 = 7 pens. So she has 7 pens now.",
    ],
)
def test_a_worked_solution_is_graded_by_its_result_and_taught_whole(solution):
    grader, (row,) = fitted([{"solution": solution}])
    assert pays(grader, row, "7", "3") == [1, 0] and grader.example(row) == solution


@pytest.mark.parametrize(
    ("task", "example"),
    [
        (r"Add. Put it in \boxed{}.", r"\boxed{7}"),
        ([{"role": "user", "content": 'Add. Give the final answer after "####".'}], "#### 7"),
        ("Add. Reply with only the number.", "7"),
        ("Add. Use <answer> tags.", "<answer>7</answer>"),
    ],
)
def test_a_task_that_says_how_to_mark_its_answer_is_followed(task, example):
    grader, (row,) = fitted([{"whole_task": task, "answer": 7}])
    assert (grader.instruction(row), grader.example(row)) == ("", example)


def test_the_instruction_is_the_same_for_every_gold_and_repeating_it_does_no_harm():
    grader, rows = fitted([{"whole_task": "Question: what?\nAnswer:", "answer": gold} for gold in (7, "Oslo", [1, 2])])
    (instruction,) = {grader.instruction(row) for row in rows}
    assert pays(grader, rows[1], f"{instruction}\nThe answer is Oslo", instruction) == [1, 0]
    assert GRADERS["regex"](pattern="a").instruction(rows[0]) == ""


def test_a_pattern_looks_past_reasoning_and_a_fence_unless_it_asks_for_them():
    reply, row = "<think>b</think>\n```\na\n```\n", Row({})
    paid = [
        pays(GRADERS["regex"](role="assistant", pattern=p), row, reply)[0] for p in ("^a$", "b", "^<think>", "```$")
    ]
    assert paid == [1, 0, 1, 1]


@pytest.mark.parametrize(
    "top", ["Bank,\nExported,2026-01-01", "Quiz, May, 2026\n", "Author:,Kim", "Question,,", "# note"]
)
@pytest.mark.parametrize("header", ["prompt,answer", "frage,answer", "frage,antwort"])
def test_lines_above_the_header_change_nothing(top, header, tmp_path):
    (tmp_path / "a.csv").write_text(f"{top}\n{header}\n" + "".join(f"Twice {n}?,{2 * n}\n" for n in range(9)))
    rows = read_table(tmp_path / "a.csv").rows
    assert (",".join(rows[0]), len(rows)) == (header, 9)


@pytest.mark.parametrize(
    "table",
    [
        {"wort": ["Haus", "text", "Maus"], "art": ["a", "b", "c"]},
        {"land": ["x", "y"], "2019": ["a", "b"]},
        {"q": [*"abc"]},
    ],
)
def test_a_first_line_that_is_the_header_stays_it(table, tmp_path):
    pandas.DataFrame(table).to_csv(tmp_path / "a.csv", index=False)
    assert read_table(tmp_path / "a.csv").rows == pandas.DataFrame(table).to_dict("records")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["graph_color", "propositional_logic", "rubiks_cube", "spiral_matrix", "ab"])
def test_a_generators_own_answer_earns_full_pay(name):
    pytest.importorskip("reasoning_gym")
    grader = GRADERS["reasoning_gym"](role="assistant")
    for row in load_rows(f"reasoning-gym:{name}").held_out("test", 3):
        own, wrong = pays(grader, row, f"<think>Hm.</think>\n{grader.example(row)}", "<answer>None</answer>")
        assert own == 1 and wrong < 0.5


SCALARS = st.sampled_from(
    [
        None,
        True,
        0,
        -1,
        2,
        1.5,
        float("inf"),
        10**30,
        b"x",
        "",
        "A",
        "AB",
        "007",
        "1,5",
        "1/0",
        "####",
        "[",
        "[]",
        "{}",
        "十",
    ]
)
KEYS = st.sampled_from(["text", "aliases", "ground_truth", "target", "label", "n"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2))


@seeded
@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from([None, ["x", "y", "z"]]))
def test_any_gold_is_either_set_aside_or_has_a_reply_that_earns_full_pay(golds, choices):
    grader, rows = fitted(column(golds, choices=choices))
    for row in rows:
        with suppress(SelfplayError):
            grader.check(row)
            assert pays(grader, row, grader.example(row) or "", "Zanzibar") == [1, 0]
