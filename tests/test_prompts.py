"""What a row shows to the model: its columns, its prefill, and a prompt that was already templated."""

import json

import pytest
from conversations import converse, shown_to, task, write_rows
from test_templates import NAMES, published

from selfplay import SelfplayError, make_game
from selfplay.data.prompting.prompts import task_fields
from selfplay.data.prompting.tasks import options_of
from selfplay.data.rows import Row
from selfplay.runs.migrations import FORMER_OPTIONS

SYSTEM, USER, REPLY = "system", "user", "assistant"
NOT_READ_BACK = ("gptoss", "inkling", "muse")
WITHOUT_MARKERS = ("idefics2", "laguna")


def chat(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def shown(**row):
    return task_fields(Row(row, "line 4"))["whole_task"]


@pytest.mark.parametrize("cell", [list, json.dumps, repr, lambda value: repr(value).replace("}, {", "}\n {")])
def test_a_prompt_ends_with_a_prefill_and_a_whole_chat_with_its_answer(cell):
    messages = chat((USER, "2 + 2?"), (REPLY, "It is"))
    assert task_fields(Row({"Prompt": cell(messages)})) == {
        "whole_task": messages,
        "system": "",
        "prompt_field": "Prompt",
    }
    for name in ("messages", "conversations"):
        fields = task_fields(Row({name: cell(messages)}))
        assert (fields["whole_task"], fields["answer"]) == (messages[:1], "It is")
    assert task_fields(Row({"dialog": cell(messages)}), "dialog")["answer"] == "It is"


def test_a_prefill_and_a_history_may_have_columns_of_their_own():
    assert shown(question="And 3?", history=[["2?", "4"]], assistant_prefill="It is", context="Double.") == chat(
        (USER, "2?"), (REPLY, "4"), (USER, "Double.\n\nAnd 3?"), (REPLY, "It is")
    )
    assert shown(prompt=chat((USER, "2?"), (REPLY, ""))) == chat((USER, "2?"))


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith(WITHOUT_MARKERS)])
def test_what_a_published_template_wrote_is_read_back_or_refused(name):
    template = published(name).template
    messages = chat((SYSTEM, "Rules."), (USER, "2 + 2?"), (REPLY, "4"), (USER, "Why?\nSay."), (REPLY, "Since"))
    for given in (messages[1:2], messages[:4], messages):
        text = template.prompt(given, reasoning=False)
        if name.startswith(NOT_READ_BACK):
            with pytest.raises(SelfplayError, match=r"line 4.*unknown chat template"):
                shown(prompt=text)
            continue
        read = [message for message in shown(prompt=text) if message["role"] != SYSTEM]
        spoken = [message for message in given if message["role"] != SYSTEM]
        assert [message["role"] for message in read] == [message["role"] for message in spoken]
        for ours, theirs in zip(read, spoken, strict=True):
            assert ours["content"].removeprefix("Rules.\n\n").removesuffix("/nothink") == theirs["content"]
        assert ("Rules." in str(shown(prompt=text))) == (given[0]["role"] == SYSTEM)


@pytest.mark.parametrize(
    "name", ["smollm2", "qwen2_5", "qwen3", "llama3", "llama3_1", "gemma3", "mistral", "phi3", "phi4", "deepseekv3"]
)
@pytest.mark.parametrize("prefill", [[], chat((REPLY, "Since"))])
def test_a_templated_prompt_reaches_its_own_model_as_it_was_written(name, prefill):
    encoder, messages = published(name), chat((SYSTEM, "Rules."), (USER, "Why?")) + prefill
    options = {"add_generation_prompt": not prefill, "continue_final_message": bool(prefill)}
    text = encoder.tokenizer.apply_chat_template(messages, tokenize=False, enable_thinking=False, **options)
    assert encoder.decode(encoder.prompt(shown(prompt=text))) == text


@pytest.mark.parametrize(
    "text",
    [
        "<s>[INST] <<SYS>>\nRules.\n<</SYS>>\n\nWhy? [/INST] Since",
        "<|start_of_role|>system<|end_of_role|>Rules.<|end_of_text|>\n<|start_of_role|>user<|end_of_role|>Why?"
        "<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>Since",
        "<|system|>\nRules.</s>\n<|user|>\nWhy?</s>\n<|assistant|>\nSince",
        "<|go|>system\nRules.<|stop|><|go|>user\nWhy?<|stop|><|go|>assistant\nSince",
    ],
)
def test_other_templates_are_read_back_also_inside_a_message(text):
    expected = chat((SYSTEM, "Rules."), (USER, "Why?"), (REPLY, "Since"))
    assert shown(prompt=text) == shown(prompt=chat((USER, text))) == expected


@pytest.mark.parametrize(
    "text",
    [
        "What does <|im_start|> mean?",
        "<|im_start|> is a token. What is it for?",
        "<|user|> and <|assistant|> and <|end|> are Phi's markers. Why?",
        "[INST] and [/INST] are tags. Whose?",
        "[INST] opens what?",
        "Mend this:\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n",
        "Why does <\uff5cUser\uff5c>Hi<\uff5cAssistant\uff5c> have odd bars?",
        "<b>user\nname</b> is bold. Is 1 < 2?",
    ],
)
def test_text_that_mentions_a_marker_stays_text(text):
    assert shown(prompt=text) == text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<|im_start|>user\nHi<|im_start|>assistant\n", "ChatML chat template.*turn 1 has no end"),
        ("<|im_start|>user\nHi<|im_end|><|im_start|>tool\n3<|im_end|>", "ChatML chat template.*'tool'"),
        ("<|im_start|>user\n<|image_pad|><|im_end|>", "ChatML chat template.*image_pad"),
        ("<s>[INST] Hi [/INST] Hello </s>", "Mistral chat template.*finished reply"),
        ("<|im_start|>system\n<|im_end|><|im_start|>assistant\n", "no turn of the user's"),
    ],
)
def test_a_templated_prompt_that_cannot_be_read_surely_is_refused_by_name(text, cause):
    with pytest.raises(SelfplayError, match=f"line 4.*{cause}"):
        shown(prompt=text)


def test_a_finished_example_in_a_text_column_gives_its_answer():
    fields = task_fields(Row({"text": "<s>[INST] 2 + 2? [/INST] 4 </s>"}))
    assert (fields["whole_task"], fields["answer"]) == (chat((USER, "2 + 2?")), "4")


def test_a_declared_turn_reads_a_templated_field_too(tmp_path):
    rows = [{"ask": f"[INST] {n}? [/INST]", "systemPrompt": "Rules.", "answer": 1} for n in range(30)]
    (episode,) = converse(task(tmp_path, rows=rows, turns=[{"role": "assistant", "prompt": "{{ row.ask }}"}]))
    ((system, asked),) = shown_to(episode, "assistant")
    assert system["content"] == "Rules." and asked["content"].removesuffix("?").isdigit()


@pytest.mark.parametrize("name", ["system", "system_prompt", "SystemPrompt", "System Message", "sys-prompt"])
def test_a_system_prompt_is_shown_once_in_any_spelling(tmp_path, name):
    for prompt in (str, lambda n: chat((SYSTEM, "Rules."), (USER, str(n)))):
        rows = [{"prompt": prompt(n), name: "Rules.", "answer": 1} for n in range(30)]
        (episode,) = converse(task(tmp_path, rows=rows))
        assert shown_to(episode, "assistant")[0][0] == {"role": SYSTEM, "content": "Rules."}
    duel = make_game("duel", data=write_rows(tmp_path, [{"goal": f"Do {n}", name: "Rules."} for n in range(30)]))
    assert duel.held_out("test", 1)[0].row["system"] == "Rules."


@pytest.mark.parametrize(
    "name",
    [
        *("ContextString", "context_str", "CONTEXT TEXT", "passageText", "retrieved-documents", "sql_context", "Body"),
        *("instruction", "Instructions", "task_description", "problem", "text"),
    ],
)
def test_a_column_that_belongs_before_the_question_is_shown(name):
    assert shown(**{"Question": "How many?", name: "Ann has two."}) == "Ann has two.\n\nHow many?"


@pytest.mark.parametrize(
    "name",
    [
        *("solution", "rationale", "explanation", "Equation", "answer", "label", "support", "facts", "query", "code"),
        *(
            "answer_context",
            "solution_text",
            "context_id",
            "input_ids",
            "system_id",
            "output",
            "correct_options",
            "inputs",
        ),
    ],
)
def test_no_other_column_changes_what_is_shown(name):
    assert task_fields(Row({"question": "How many?", name: "Two."})) == task_fields(Row({"question": "How many?"}))


def test_retrieved_passages_do_not_say_which_has_the_answer():
    passages = [{"text": "Ann has two.", "has_answer": True, "is_supporting": True}]
    assert shown(question="How many?", ctxs=passages) == '[{"text": "Ann has two."}]\n\nHow many?'


def test_a_second_wording_of_the_prompt_is_shown_only_if_it_adds_something():
    assert shown(prompt="Be brief.", question="Why?") == "Be brief.\n\nWhy?"
    assert shown(prompt="Be brief. Why?", question="Why?", instruction="Be brief.") == "Be brief. Why?"
    assert shown(instruction="Add.", input="1, 2", text="### Add.\n1, 2\n### 3") == "Add.\n\n1, 2"
    assert task_fields(Row({"prompt": "Warum?", "question": "Why?"}), "prompt")["whole_task"] == "Warum?"
    messages = chat((SYSTEM, "Be brief."), (USER, "Why?"))
    assert shown(prompt=messages, instruction="Be brief.") == messages


CHOICES = [{"label": "A", "text": "red"}, {"label": "B", "text": "dark; blue"}]


@pytest.mark.parametrize(
    "row",
    [
        {"question": {"stem": "Which?", "choices": CHOICES, "question_concept": "red"}, "answerKey": "A"},
        {"question": json.dumps({"stem": "Which?", "choices": CHOICES, "answer": "red"})},
        {"question_stem": "Which?", "choices": {"text": ["red", "dark; blue"], "label": ["A", "B"]}},
        {"qText": "Which?", "answerOptions": ["A)red", "B)dark; blue"]},
        {"Problem": "Which?", "options": "a ) red , b ) dark; blue"},
        {"question": "Which?", "options": "A. red B. dark; blue"},
        {"sentence": "Which?", "Option (A)": "red", "Option (B)": "dark; blue"},
        {"question": "Which?", "mc_answer1": "red", "mc_answer2": "dark; blue", "correct_answer_num": 1},
    ],
)
def test_choices_are_shown_in_the_layouts_of_public_data_sets(row):
    assert shown(**row) == "Which?\n\nA. red\nB. dark; blue"
    assert options_of(Row(row)) == ["red", "dark; blue"]


def test_further_spellings_leave_the_tasks_of_a_stored_mutation_run_as_they_were(tmp_path):
    rows = [{"question": f"What is {n} + 1?", "Body": "Count.", "answer": n + 1} for n in range(30)]
    before = make_game("mutation", tasks=write_rows(tmp_path, rows)).setting
    more = [row | {"instruction": "Add.", "ContextString": "Sums."} for row in rows]
    assert make_game("mutation", tasks=write_rows(tmp_path, more), **FORMER_OPTIONS["mutation"]).setting == before


def test_the_mutation_game_shows_every_spelling_and_obeys_a_split_column(tmp_path):
    rows = [
        {"question": f"What is {n} + 1?", "ContextString": "Sums.", "answer": n + 1, "split": ["train", "test"][n < 4]}
        for n in range(30)
    ]
    tested = make_game("mutation", tasks=write_rows(tmp_path, rows)).file_tasks["test"]
    assert sorted(task.text for task in tested) == [f"Sums.\n\nWhat is {n} + 1?" for n in range(4)]
