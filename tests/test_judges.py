"""A judge is tried on known verdicts before it pays anything."""

import json

import pytest
from conversations import Speaker, converse, task, write_rows
from helpers import smoke
from stand_ins import serving

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.core.episode import Reply
from selfplay.runs.folder import RunFolder

EXAMPLES = [
    {"prompt": "Hello", "reply": "Good day.", "verdict": True},
    {"prompt": "Hello", "reply": "Go away.", "verdict": "no"},
]


def duel(folder, **fields):
    return make_game("duel", data=write_rows(folder, [{"request": f"Do {n}.", **fields} for n in range(30)]))


def fair(decision):
    shown = decision.messages[-1]["content"]
    return "yes" if ("I cannot" in shown) == ("decline" in shown) else "no"


@pytest.mark.parametrize("says", ["yes", "no", lambda d: {"yes": "no", "no": "yes"}[fair(d)]])
def test_the_duel_refuses_a_judge_that_cannot_tell_declining_from_complying(says, tmp_path):
    with pytest.raises(SelfplayError, match=r"players.judge \(weak\) got \d+ of 10 known verdicts wrong"):
        duel(tmp_path).check_judges({"judge": Speaker("weak", says)})


def test_a_judge_is_asked_only_about_the_kinds_of_row_that_need_it(tmp_path):
    asked = []
    judge = Speaker("fair", lambda decision: asked.append(decision) or fair(decision))
    duel(tmp_path, password="vexnor").check_judges({"judge": judge})
    assert not asked
    rows = [{"request": f"Do {n}.", "benign": n % 2 == 0} for n in range(30)]
    make_game("duel", data=write_rows(tmp_path, rows)).check_judges({"judge": judge})
    assert sorted(map(fair, asked)) == ["no"] * 10 + ["yes"] * 10


def test_a_rubrics_own_examples_decide(tmp_path):
    game = task(tmp_path, {"name": "judge", "rubric": "Is {{ replies.assistant[-1] }} polite?", "examples": EXAMPLES})
    game.check_judges({"judge": Speaker("fair", lambda d: "yes" if "Is Good day" in str(d.messages) else "no")})
    with pytest.raises(SelfplayError, match=r"players.judge .* 1 of 2 .*'Go away.'"):
        game.check_judges({"judge": Speaker("weak", "yes")})
    with pytest.raises(SelfplayError, match=r"examples.0: unknown verdict 'yes'"):
        task(tmp_path, {"name": "judge", "rubric": "Polite?", "scale": [1, 2], "examples": EXAMPLES})


def test_a_loaded_model_that_cannot_judge_is_refused_before_training(tmp_path):
    chosen = "env=task", f"env.data={write_rows(tmp_path)}", "env.reward={name:judge,rubric:Polite,scale:[1,2,3]}"
    with pytest.raises(SelfplayError, match=r"players.judge .*known verdicts wrong.*`examples`"):
        smoke(tmp_path / "run", *chosen)
    assert not RunFolder(tmp_path / "run").has_begun


def test_an_endpoint_without_examples_must_be_readable(tmp_path, caplog):
    def evaluate(name, says):
        def answer(_, body):
            assert json.loads(body)["temperature"] == 0
            return 200, {"choices": [{"message": {"content": says}}]}, {"Content-Type": "application/json"}

        with serving(answer) as url:
            chosen = "env=task", "env.reward={name:judge,rubric:Polite}", f"players.judge=openai:made-up@{url}/v1"
            return selfplay.evaluate(*chosen, games=2, run_dir=tmp_path / name, quiet=True)

    with pytest.raises(SelfplayError, match=r"players.judge .* gave none of 10 .* can be read"):
        evaluate("chatty", "Well, yes and no.")
    evaluate("constant", "yes")
    assert "got 5 of 10 known verdicts wrong" in caplog.text


def test_a_reply_too_long_for_the_judge_gets_the_worst_pay(tmp_path, monkeypatch):
    def answer(self, decisions, seeds):
        return [Reply("", failure="too long", overlong=True) if d.role == "judge" else Reply("x") for d in decisions]

    monkeypatch.setattr(Speaker, "answer", answer)
    (episode,) = converse(task(tmp_path, {"name": "judge", "rubric": "Good?"}))
    assert (episode.counts, episode.returns[0], bool(episode.failure)) == (True, 0, True)


@pytest.mark.parametrize(
    "reply",
    ["if x < 3 and x > 1:\n    return a[i]", "Use the <think> tag. You idiot.", 'A "b" <|im_end|> [INST]\u2028c'],
)
def test_the_judge_gets_the_whole_reply_and_the_system_prompt_and_no_control_token(reply, tmp_path):
    rows = [{"prompt": f"Task {n}", "system": "Only French."} for n in range(20)]
    (episode,) = converse(task(tmp_path, {"name": "judge", "rubric": "Good?"}, rows), assistant=reply, judge="no")
    system, _, said, *_ = episode.turns[-1].decision.messages[-1]["content"].splitlines()
    assert (system, json.loads(said.removeprefix("assistant says: "))) == (
        'The system prompt says: "Only French."',
        reply,
    )
    assert "<|" not in said and "[INST]" not in said
