import csv
import io
import json
from random import Random

import pandas
import pytest
from helpers import play_bots, smoke

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.core.game import Lesson, Outcome
from selfplay.data.readers.text import MAX_BYTES
from selfplay.games.mutation.grading import solves
from selfplay.games.mutation.moves import verify
from selfplay.games.mutation.operators import Draft, Void
from selfplay.games.mutation.options import MutationOptions
from selfplay.games.mutation.task_files import read_tasks

ROWS = [
    ("Zoë’s café sells 12 buns; each costs $1,250.50. How much is that?", "12 * 1250.5\n#### 15,006"),  # noqa: RUF001
    ('Mr. Lee said "down 5",\nthen 5 more. What is the change?', "#### -10"),
    ("What is the capital of France?", "Paris"),
]
LINES = [json.dumps({"question": q, "answer": a}, ensure_ascii=False) for q, a in ROWS]


def table(delimiter=",", header=("question", "answer"), rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def read(tmp_path, name, content, encoding=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    tasks = read_tasks(tmp_path / name, MutationOptions(encoding=encoding))
    return [(task.text, task.answer) for task, _, _ in tasks.values()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\n\n".join(LINES)),
        ("a.json", f"[\n{','.join(LINES)}\n]"),
        ("a.json", f'{{"data": [{",".join(LINES)}]}}'),
        ("a.csv", table()),
        ("a.CSV", "My tasks;\n\n" + table(";", (" Question", "ANSWER"), [("", ""), *ROWS, *ROWS]) + "\n;\n"),
        ("a.tsv", table("\t", ("id", "answer", "question"), [(1, a, q) for q, a in ROWS])),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_files_as_people_save_them(tmp_path, name, text, newline, encoding):
    expected = [(question, gold) for (question, _), gold in zip(ROWS, ("15,006", "-10", "Paris"), strict=True)]
    content = text.replace("\n", newline).encode(encoding)
    assert read(tmp_path, name, content, None if "utf-8" in encoding else encoding) == expected
    if "utf-8" not in encoding:
        with pytest.raises(SelfplayError, match=r"line \d: this is not utf-8 text.* env.encoding=utf-16"):
            read(tmp_path, name, content)


def test_bare_quotes_in_tabs_and_lone_special_characters(tmp_path):
    assert read(tmp_path, "a.tsv", 'question\tanswer\n"Hi, Tom\t1\nIs it 5"\t2') == [
        ('"Hi, Tom', "1"),
        ('Is it 5"', "2"),
    ]
    for text, encoding in (("\N{RED APPLE}?", "utf-8"), ("\u201cCAF\xc9\u201d?", "cp1252"), ("\u0142?", "utf-8")):
        assert read(tmp_path, "a.csv", f"question,answer\n{text},1".encode(encoding), encoding) == [(text, "1")]
    with pytest.raises(SelfplayError, match=r"line 2: .*name its encoding"):
        read(tmp_path, "a.csv", "question,answer\n\u044f\u0431\u043b\u043e\u043a?,1".encode("cp1251"))


def test_a_windows_1250_file_is_read_once_its_encoding_is_named(tmp_path):
    question = "Pawe\u0142 ma \u017c\u00f3\u0142wia?"
    assert read(tmp_path, "a.csv", f"question,answer\n{question},1".encode("cp1250"), "cp1250") == [(question, "1")]


@pytest.mark.parametrize(
    ("name", "content", "right", "wrong"),
    [
        ("a.csv", "question,answer\nq?,1e-05", "0.00001", "1"),
        ("a.jsonl", '{"question": "q?", "answer": 1e-05}', "0.00001", "0"),
        ("a.csv", "question,answer\nq?,1\u00bd", "1.5", "5.5"),
    ],
)
def test_a_files_gold_keeps_its_value(tmp_path, name, content, right, wrong):
    (tmp_path / name).write_text(content, encoding="utf-8")
    ((task, _, _),) = read_tasks(tmp_path / name, MutationOptions()).values()
    assert solves(right, task) and not solves(wrong, task)


def test_nan_is_an_answer_among_other_words(tmp_path):
    assert read(tmp_path, "a.csv", "question,answer\nq?,Paris\nr?,NaN") == [("q?", "Paris"), ("r?", "NaN")]


def test_a_line_separator_character_and_a_json_number_are_kept(tmp_path):
    assert read(tmp_path, "a.jsonl", '{"question": "One\u2028two?", "answer": 0.10}') == [("One\u2028two?", "0.10")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", f"{LINES[0]}\n{LINES[1][:-1]}\n{LINES[2]}", "line 2: this is not valid JSON"),
        ("a.jsonl", f'{LINES[0]}\n{{"question": "q"}}', "line 2: the field 'answer' is missing"),
        ("a.jsonl", '{"question": "q", "answer": 1, "Answer": 2}', "line 1: the field 'answer' appears twice"),
        ("a.jsonl", '\n{"question": "q", "answer": [1]}', "line 2: 'answer' must be text"),
        ("a.jsonl", '{"question": ' + "[" * 99_999, "line 1: this is nested too deeply"),
        ("a.json", f"[{LINES[0]},\n", "line 2: this is not valid JSON"),
        ("a.csv", table() + "one, two?,3\n", "line 7: more cells"),
        ("a.csv", table() + '"open,3\nmore,4\n', "line 7: .*quotation marks"),
        ("a.csv", table() + "no answer?\n", "line 7: 'answer' must be"),
        ("a.csv", "question;answer\nHalf of 3?;1,5\n", "line 2: the answer 1,5 is ambiguous"),
        ("a.csv", "question,answer\nq?,1\nq?,2\n", "line 3: .*another answer at .*line 2"),
        ("a.csv", "question,answer\n" + "word " * 700 + ",1\n", "line 2: .*env.max_task_tokens"),
        ("a.csv", "task,gold\nq,1\n", "no header with question and answer"),
        ("a.csv", "question,answer\nZoë?,1\n".encode() + b"caf\xe9?,2\n", "line 3: this is not utf-8"),
        ("a.xlsx", b"PK\x03\x04\x14\x00" + b"abc" * 99, "line 1: this is not utf-8 text.*Excel workbook as CSV UTF-8"),
        ("a.csv", "question,answer\nPawe\u0142?,1\n".encode("cp1250"), "line 2: this is not utf-8 .*cp1250"),
        ("a.csv", "question;answer\nq?;2,50 \u20ac\n", "line 2: the answer 2,50 . is ambiguous"),
        ("a.csv", "question;answer\nq?;1.234,50\n", "line 2: the answer 1.234,50 is ambiguous"),
        ("a.csv", "question,answer\nq?,#N/A\n", "line 2: the answer #N/A is a spreadsheet's error"),
        ("a.csv", "question,answer\nq?,1\nr?,NaN\n", "line 3: the answer NaN marks a missing number"),
        ("a.jsonl", '{"question": "q", "choices": ["x", "y"], "answer": "z"}', "line 1: .*none of the 2 choices"),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_a_broken_file_is_named_by_its_line(tmp_path, name, content, message):
    with pytest.raises(SelfplayError, match=message):
        read(tmp_path, name, content)


def test_missing_huge_and_tiny_files_are_refused(tmp_path):
    with (tmp_path / "huge.jsonl").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    (tmp_path / "one.jsonl").write_text(LINES[2])
    for name, message in {
        "none.csv": "is not a file",
        "huge.jsonl": "limit of 1,024 MiB",
        "one.jsonl": "too few",
    }.items():
        with pytest.raises(SelfplayError, match=message):
            make_game("mutation", tasks=tmp_path / name)


@pytest.fixture
def sums(tmp_path):
    rows = [(f"Al has {n} cats. He gets 2 more. How many does he have?", f"{n} + 2 #### {n + 2}") for n in range(40)]
    (tmp_path / "sums.csv").write_text(table(rows=rows))
    return tmp_path / "sums.csv"


def test_edits_of_a_files_tasks_are_reversible_and_few_operators_apply(sums):
    game = make_game("mutation", tasks=sums)
    assert (*game.editor.operators, *game.held_out_operators) == ("distract", "number", "typo", "quote", "split")
    task = game.file_tasks["train"][0]
    assert all(game.editor.play(task, line).turns != (task.text,) for line in game.editor.menu(task, Random(0)))
    with pytest.raises(Void, match="does not restore"):
        verify(Draft.of(task)._replace(sentences=task.sentences[1:]))


@pytest.mark.slow
def test_evaluation_plays_no_task_twice_and_an_edited_file_is_another_experiment(sums, tmp_path):
    tasks = ("env=mutation", f"env.tasks={sums}")
    run = selfplay.evaluate(*tasks, "games=500", f"run_dir={tmp_path / 'test'}")
    assert max(row["games"] for row in run.metrics) == len(make_game("mutation", tasks=sums).file_tasks["test"]) < 20
    small = (*tasks, "sampling.max_tokens=4", "env.attempts=2", "evaluation.games=1")
    assert "reversible" in smoke(tmp_path / "run", *small).info()["setting"]
    sums.write_text(sums.read_text().replace("Al has 7", "Al owns 7"))
    with pytest.raises(SelfplayError, match="a different experiment"):
        smoke(tmp_path / "run", *small, "rounds=2")


def jsonl(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def all_tasks(game):
    return [task for tasks in game.file_tasks.values() for task in tasks]


def test_a_file_keeps_the_splits_and_fingerprint_that_stored_runs_hold(sums):
    game = make_game("mutation", tasks=sums)
    assert game.setting == "mutation, 40 tasks from a file (a1c635), menu mode, written answers, reversible"
    assert (game.version, make_game("mutation").version) == (4, 2)
    table = pandas.read_csv(sums)
    table.to_parquet(sums.with_name("a.parquet"))
    table.to_json(sums.with_name("a.json"))
    table.to_csv(sums.with_name("a.csv.gz"))
    table.to_csv(sums.with_name("a.tsv"), sep="\t", encoding="utf-16")
    for name, encoding in {"a.parquet": None, "a.json": None, "a.csv.gz": None, "a.tsv": "utf-16"}.items():
        assert make_game("mutation", tasks=sums.with_name(name), encoding=encoding).setting == game.setting


def test_a_folders_test_file_is_the_test_split_and_none_of_it_is_trained_on(tmp_path):
    rows = [{"question": f"What is {n} and one?", "answer": n + 1} for n in range(60)]
    jsonl(tmp_path / "train.jsonl", rows[:55])
    jsonl(tmp_path / "test.jsonl", rows[50:])
    splits = {
        name: {int(t.answer) for t in tasks} for name, tasks in make_game("mutation", tasks=tmp_path).file_tasks.items()
    }
    assert splits["test"] == set(range(51, 61))
    assert splits["validation"] and splits["train"] ^ splits["validation"] == set(range(1, 51))


def test_a_boxed_solution_gives_its_gold_and_the_solver_is_paid_for_repeating_it(tmp_path):
    rows = [{"question": f"Halve {n}.", "answer": rf"Of {n}, half is $\boxed{{{n / 2}}}$."} for n in range(30)]
    game = make_game("mutation", tasks=jsonl(tmp_path / "a.jsonl", rows))
    assert all(float(task.answer) * 2 == int(task.text[6:-1]) for task in all_tasks(game))
    state = game.begin(game.deal_lesson(Random(0), "train", Lesson(learner="user", warm_start=True)), 0)
    while not state.done:
        state.apply({asked.seat: game.bot("solver")(asked, 0) for asked in state.decisions()})
    assert state.returns()[1] == 1


def test_choices_and_a_body_are_shown_or_named(tmp_path, caplog):
    rows = [
        {"Body": f"A box has {n} pens.", "Question": "How many?", "choices": [n, n + 1, n + 2], "answer": 0, "id": n}
        for n in range(30)
    ]
    file = jsonl(tmp_path / "a.jsonl", rows)
    game = make_game("mutation", tasks=file)
    (task,) = (task for task in all_tasks(game) if "has 7 " in task.text)
    assert task.text.startswith("A box has 7 pens.\n\nHow many?\n\nA. 7\nB. 8\nC. 9\n")
    assert [game.grade(reply, task) for reply in ("#### A", "#### 7", "(a) 7", "B", "A or B", "0")] == [
        1,
        1,
        1,
        0,
        0,
        0,
    ]
    with pytest.raises(Void, match="choices differ"):
        game.editor.rewrite(task, task.text.replace("A. 7\nB. 8", "A. 8\nB. 7"))
    assert not caplog.text
    with pytest.raises(SelfplayError, match="too few"):
        make_game("mutation", tasks=file, whole_task=False)
    assert "leave out Body, choices; env.whole_task=true" in caplog.text


GRADERS = """
def near(reply, answer, row, slack=1):
    return 0.5 * (abs(len(reply) - row["Length"]) <= slack)
def shared(row, replies):
    return replies["user"][-1] == row["answer"]
def broken(reply, answer):
    return 1 / 0
def lavish(reply, answer):
    return 7
def lonely(reply):
    return 1
"""


def test_a_users_grader_pays_the_user_also_on_remembered_edits(tmp_path):
    (tmp_path / "grade.py").write_text(GRADERS)
    rows = [{"question": f"Write many letters, {n} in all.", "answer": "1,5", "length": n} for n in range(1, 30)]
    near = {"name": f"{tmp_path}/grade.py:near", "slack": 0}
    game = make_game("mutation", tasks=jsonl(tmp_path / "a.jsonl", rows), grader=near)
    assert game.plugins["grader"].keywords == {"slack": 0}
    deal = game.deal(Random(0), "train")
    length = int(deal.task.text.split()[3])
    state = game.begin(deal, 0)
    state.apply({0: "A"})
    state.apply({asked.seat: "x" * (length + asked.seat - 1) for asked in state.decisions()})
    assert state.returns()[1:3] == [0.5, 0.0]
    memory = json.loads(json.dumps(game.remember(None, [Outcome(0, state.returns(), state.details())])))
    earlier = game.deal_lesson(Random(0), "train", Lesson(learner="user", place=3, memory=memory))
    assert "earlier" in earlier.suites and game.grade("x" * length, earlier.task) == 0.5


def test_a_grader_serves_generated_tasks_and_its_mistakes_are_named(tmp_path):
    (tmp_path / "grade.py").write_text(GRADERS)

    def play(name):
        return play_bots(make_game("mutation", grader=f"{tmp_path}/grade.py:{name}"), 1, user="solver")

    assert play("shared")[0].metrics[1]["accuracy"] == 1
    for name, message in {
        "broken": r"grade.py, line 7",
        "lavish": "returned 7",
        "lonely": r"\(reply, answer\)",
    }.items():
        with pytest.raises(SelfplayError, match=message):
            play(name)
