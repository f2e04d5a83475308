"""Rows from every kind of source: their values, splits and limits."""

import csv
import gzip
import json
from random import Random

import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfplay import SelfplayError
from selfplay.data.gym import score_reasoning_gym
from selfplay.data.prompting.tasks import options_of, unshown_fields, whole_task
from selfplay.data.readers import files
from selfplay.data.readers.text import read_text
from selfplay.data.rows import SPLITS, Row, load_rows

ROWS = [
    {
        "prompt": f'Zoë says "{n}",\nthen; stops',
        "count": n,
        "share": n / 4,
        "code": f"{n:03}",
        "land": "NA",
        "ok": n > 3,
    }
    for n in range(40)
]


def jsonl(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def everything(dataset):
    return [row for split in SPLITS for row in dataset.rows(split)]


WRITERS = {
    "a.csv": lambda table, file: table.to_csv(file, index=False),
    "indexed.csv.gz": lambda table, file: table.to_csv(file, sep=";"),
    "a.tsv": lambda table, file: table.to_csv(file, sep="\t", index=False, encoding="utf-8-sig"),
    "title.csv": lambda table, file: file.write_text("Exported rows,,\n\n" + table.to_csv(index=False)),
    "a.parquet": lambda table, file: table.to_parquet(file),
    "a.jsonl.gz": lambda table, file: table.to_json(file, orient="records", lines=True),
    "lists.json": lambda table, file: file.write_text(json.dumps(table.to_dict("list"))),
    **{
        f"{layout}.json": lambda table, file, layout=layout: table.to_json(file, orient=layout)
        for layout in ("columns", "records", "index", "split", "table")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_values_and_splits(name, tmp_path):
    WRITERS[name](pandas.DataFrame(ROWS), tmp_path / name)
    dataset = load_rows(str(tmp_path / name))
    values = sorted(
        ({key: row[key.upper()] for key in ROWS[0]} for row in everything(dataset)), key=lambda row: row["count"]
    )
    assert repr(values) == repr(ROWS)
    assert dataset.description == load_rows(jsonl(tmp_path / "plain.jsonl", ROWS)).description


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text('ab,;|\t"\n é', max_size=8), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_a_table(tmp_path_factory, texts, delimiter):
    if delimiter == "\t":  # a quoted tab and line break look just like two rows with stray quotation marks
        texts = [text.replace("\t", "") if "\n" in text else text for text in texts]
    file, rows = tmp_path_factory.mktemp("table") / "a.csv", [[f"<{text}>", "x"] for text in texts]
    with file.open("w", newline="") as table:
        csv.writer(table, delimiter=delimiter).writerows([["prompt", "kind"], *rows])
    assert [list(row.values()) for row in files.read_table(file).rows] == rows


def test_a_row_knows_its_line_and_lacks_no_field(tmp_path):
    rows = [{"Prompt": [{"role": "user", "content": "Hi"}], "n": 1}, {"prompt": "b"}, {"prompt": "c", "x": [1]}]
    dataset = load_rows(jsonl(tmp_path / "a.jsonl", rows))
    found = {row.where.rpartition("/")[2]: dict(row) for row in everything(dataset)}
    assert dataset.fields == ("Prompt", "n", "x")
    assert found["a.jsonl, line 1"] == rows[0] | {"x": None}
    assert found["a.jsonl, line 2"] == {"Prompt": "b", "n": None, "x": None}


def test_splits_follow_content_and_held_out_rows_are_distinct(tmp_path):
    rows = [{"id": number, "prompt": f"Say {number % 500}"} for number in range(1000)]
    dataset, backwards = (load_rows(jsonl(tmp_path / "a.jsonl", order)) for order in (rows, rows[::-1]))
    prompts = {split: {row["prompt"] for row in dataset.rows(split)} for split in SPLITS}
    assert [len(found) for found in prompts.values()] == pytest.approx([350, 50, 100], abs=25)
    assert sum(map(len, prompts.values())) == 500
    assert sorted(row["prompt"] for row in dataset.held_out("test", 1000)) == sorted(prompts["test"])
    assert [row.id for row in dataset.held_out("test", 9)] == [row.id for row in backwards.held_out("test", 20)[:9]]
    assert {dataset.draw(Random(seed), "validation")["prompt"] for seed in range(50)} <= prompts["validation"]
    assert load_rows(jsonl(tmp_path / "a.jsonl", rows[1:])).description != dataset.description


def test_given_splits_are_kept_and_a_test_row_leaves_training(tmp_path, caplog):
    pandas.DataFrame(ROWS[:15]).to_parquet(tmp_path / "train-00000-of-00002.parquet")
    pandas.DataFrame(ROWS[15:32]).to_parquet(tmp_path / "train-00001-of-00002.parquet")
    jsonl(tmp_path / "my_test.jsonl", ROWS[30:])
    dataset = load_rows(str(tmp_path))
    train, validation, test = ({row["count"] for row in dataset.rows(split)} for split in SPLITS)
    assert test == set(range(30, 40)) and validation and train ^ validation == set(range(30))
    assert "2 rows of train are left out" in caplog.text
    jsonl(tmp_path / "more.jsonl", ROWS)
    with pytest.raises(SelfplayError, match=r"which split more\.jsonl"):
        load_rows(str(tmp_path))


@pytest.mark.slow
def test_hugging_face_datasets_keep_their_splits_and_values(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    rows = [row | {"chat": [{"role": "user", "content": "Hi"}]} for row in ROWS]
    parts = {"train": rows[:20], "dev": rows[20:30], "test": rows[30:]}
    given_splits = datasets.DatasetDict({name: datasets.Dataset.from_list(part) for name, part in parts.items()})
    given_splits.save_to_disk(tmp_path / "saved")
    for name, part in given_splits.items():
        part.to_parquet(tmp_path / "repository" / "data" / f"{name}-00000-of-00001.parquet")
    for source in (f"{tmp_path}/saved", f"hf:{tmp_path}/repository", f"hf:{tmp_path}/repository:default"):
        dataset = load_rows(source)
        assert [list(map(dict, dataset.rows(split))) for split in SPLITS] == list(parts.values())
    assert len(everything(load_rows(f"hf:{tmp_path}/repository", options={"split": "train[:7]"}))) == 7
    for options, message in (({"name": "other"}, "'other' not found"), ({"token": "x"}, "no option token")):
        with pytest.raises(SelfplayError, match=message):
            load_rows(f"hf:{tmp_path}/repository", options=options)
    if hasattr(datasets, "Json"):
        mixed = [{"value": value} for value in ("text", [1], {"a": 2})]
        datasets.Dataset.from_list(mixed, datasets.Features(value=datasets.Json())).to_parquet(tmp_path / "m.parquet")
        assert files.read_table(tmp_path / "m.parquet").rows == mixed


MAKERS = """import random
def sums(seed, most=30):
    return {"id": seed, "prompt": f"Double {random.Random(seed).randrange(most)}"}
def restless(seed):
    return {"prompt": random.random()}
def broken(seed):
    return {}["prompt"]
def bare(seed):
    return "Hello"
"""


def test_generated_rows_are_disjoint_by_content_and_mistakes_are_named(tmp_path):
    (tmp_path / "make.py").write_text(MAKERS)
    dataset = load_rows(f"{tmp_path}/make.py:sums", options={"most": 40})
    held_out = {split: [row["prompt"] for row in dataset.held_out(split, 100)] for split in SPLITS}
    assert sorted(prompt for found in held_out.values() for prompt in found) == sorted(f"Double {n}" for n in range(40))
    assert {dataset.draw(Random(seed), "test")["prompt"] for seed in range(30)} <= set(held_out["test"])
    assert dataset.rows("train") is None
    for name, message in {"restless": "two different rows", "broken": "make.py, line 7", "bare": "a dict"}.items():
        with pytest.raises(SelfplayError, match=message):
            load_rows(f"{tmp_path}/make.py:{name}")


@pytest.mark.slow
def test_reasoning_gym_pays_one_right_answer_and_runs_no_reply(tmp_path):
    pytest.importorskip("reasoning_gym")
    small = {"min_numbers": 3, "max_numbers": 3}
    for name, options in {"gsm_symbolic": {}, "spiral_matrix": {}, "word_sorting": {}, "countdown": small}.items():
        row = load_rows(f"reasoning-gym:{name}", options=options).draw(Random(0), "test")
        assert score_reasoning_gym(row, f"Let me see. <answer>{row['answer']}</answer>") == 1
        assert score_reasoning_gym(row, f"<answer>{row['answer']}</answer><answer>0</answer>") == 0
        assert score_reasoning_gym(row, f"{row['answer']} or 123456") == 0
        assert score_reasoning_gym(row, f"open('{tmp_path}/ran', 'w').close()") == 0
    assert score_reasoning_gym(row, f"(({row['answer']}))") == 1
    assert not list(tmp_path.iterdir())
    with pytest.raises(SelfplayError, match="Did you mean 'countdown'"):
        load_rows("reasoning-gym:count_down")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"a": 1}\n{"a": 1, "A": 2}', "line 2: the field 'a' appears twice"),
        ("a.jsonl", b'{"a": 1}\n{"a": "\\ud83d"}', "line 2: this holds half of a character"),
        ("a.jsonl", b'{"a": ' + b"[" * 70 + b"]" * 70 + b"}\n{}", "line 1: this is nested more than 64"),
        ("a.json", b'[{"a": 1},\n{"a": "\\ud83d"}]', "item 2: this holds half of a character"),
        ("a.json", b'[{"a": 1},\n{"a": 2, "a": 3}]', "the field 'a' appears twice, once as 3"),
        ("a.json", b'[{"a": 1},\n{"a": 2},\n{"a" 3}]', "line 3: this is not valid JSON"),
        ("a.json", b'[{"a": 1},\n]', "line 2: .*no comma before"),
        ("a.json", b'[{"a": 1}]\n{"a": 2}', "line 1: expected an object"),
        ("a.jsonl", b'{"a": 1}\n"text"', "line 2: expected an object"),
        ("a.jsonl", b'{"a": 1}\n{"a": 1}\n{"a": 2}', "2 distinct prompts"),
        ("a.csv", b"prompt\nHello\nHello, you", "line 3: more cells"),
        ("a.csv", b"", "no header"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.csv.gz", gzip.compress(b"prompt\nHello")[:-9], "not a whole gzip file"),
        ("a.csv", gzip.compress(b"prompt\nHello"), r"line 1: this is not utf-8 text.*gzip.*end in .*\.gz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SelfplayError, match=message):
        load_rows(str(tmp_path / name))


def test_limits_count_rows_and_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROWS", 39)
    for name in ("a.csv", "a.parquet", "a.jsonl.gz", "records.json"):
        WRITERS[name](pandas.DataFrame(ROWS), tmp_path / name)
        with pytest.raises(SelfplayError, match="limit of 39 rows"):
            load_rows(str(tmp_path / name))
    (tmp_path / "small.gz").write_bytes(gzip.compress(b"a" * (2**20 + 1)))
    with pytest.raises(SelfplayError, match="limit of 1 MiB"):
        read_text(tmp_path / "small.gz", limit=2**20)


@pytest.mark.parametrize(
    "choices",
    [
        {"choices": ["red", "blue"]},
        {"choices": {"label": ["A", "B"], "text": ["red", "blue"]}},
        {"choices": [{"label": "A", "text": "red"}, {"label": "B", "text": "blue"}]},
        {"Options": ["A)red", "B)blue"]},
        {"options": {"B": "blue", "A": "red", "C": None}},
        {"options": "['red' 'blue']"},
        {"options": "red | blue"},
        {"option_1": "red", "option_2": "blue", "option_3": None},
    ],
)
def test_a_task_is_shown_whole(choices):
    row = Row({"Question": "Which?", "passage": "Roses.", "answer": "secret", "subject": "art", **choices})
    assert whole_task(row, "question") == "Roses.\n\nWhich?\n\nA. red\nB. blue"
    assert unshown_fields(row, ["question", "PASSAGE"]) == list(choices)


def test_a_task_repeats_nothing_and_shows_no_operand_or_second_answer():
    assert whole_task(Row({"prompt": "Which? A) red B) blue", "choices": ["red", "blue"]}), "prompt").count("red") == 1
    assert whole_task(Row({"prompt": "Add.", "a": 1, "b": 2, "answer1": 3, "answer2": 3}), "prompt") == "Add."
    with pytest.raises(SelfplayError, match="line 4: 'choices' must be a list"):
        options_of(Row({"choices": "red, or blue"}, "line 4"))


def test_what_a_spreadsheet_or_a_chat_adds_is_left_out_or_named(tmp_path, caplog):
    lines = [
        "```csv",
        "prompt;price;count",
        *(f"q{n};{n},5;{n}" for n in range(5)),
        "q5;5;1.200",
        "Total;17,5;1210",
        "```",
    ]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    rows = files.read_table(tmp_path / "a.csv").rows
    assert len(rows) == 6 and rows[1] == {"prompt": "q1", "price": "1,5", "count": 1}
    for said in (
        "line 3: '0,5' is not a plain number",
        "line 8: in numbers such as 1.200",
        "line 9: this row of totals",
    ):
        assert said in caplog.text


def test_a_rows_id_is_that_of_its_meaning():
    plain = Row({"prompt": "Zo\xeb has 2", "answer": 2})
    assert Row({"ANSWER": 2.0, "id": 7, "note": None, "Prompt": " Zoe\u0308 has\xa02"}).id == plain.id
    assert Row({**plain, "answer": 3}).id != plain.id
