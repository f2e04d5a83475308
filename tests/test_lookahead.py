"""Look-ahead credit, mirror descent, teachers, the loss on facts, and the lookup table."""

import shutil
from random import Random
from types import SimpleNamespace

import pytest
from helpers import ROOT, assert_same_run, function_player, play_bots, smoke, trainer_for
from transformers import AutoTokenizer

import selfplay
from selfplay import SelfplayError, make_game
from selfplay.arena.arena import play, replayed
from selfplay.arena.playouts import option_values
from selfplay.arena.seating import deal_group
from selfplay.cluster.ranks import Ranks
from selfplay.commands.compose.composition import compose_config
from selfplay.core.game import Outcome
from selfplay.league.schedule import Phase
from selfplay.learn.facts import with_facts
from selfplay.players.bot import BotPlayer
from selfplay.training.experiment import Experiment
from selfplay.training.trainer import Trainer

NIM = f"env={ROOT / 'examples/own_game/nim.py'}"
ALONE = ("warm_start.max_steps=0", "league.latest=0", "league.bots=1")


def figures(run, metric, policy="player"):
    return [row["mean"] for row in run.metrics if (row.get("metric"), row["policy"]) == (metric, policy)]


def kuhn_values(deal, playouts, seed=0):
    game = make_game("kuhn")
    bot = BotPlayer(game, "random")
    (episode,) = play(deal_group(game, {"player": bot}, "train", 0, 0, deal=deal))
    return option_values(episode, {0: episode.turns[0].decision.form}, [bot, bot], playouts, seed)[0]


def test_playouts_give_each_options_true_value_from_the_true_state():
    assert kuhn_values((2, 0), 3000) == pytest.approx([0.75, 1.5], abs=0.06)
    assert kuhn_values((0, 2), 3000) == pytest.approx([-1.25, -0.5], abs=0.08)


def test_options_that_lead_to_the_same_play_have_the_same_value_since_they_share_their_luck():
    game, compared = make_game("avalon", view="compact"), 0
    for episode in play_bots(game, 6):
        for state, places in replayed(episode):
            others = [episode.turns[place].reply.text for place in places[1:]]
            if state.board.phase == "vote" and others.count("yes") > 2:  # the first seat's ballot changes nothing
                options = {places[0]: episode.turns[places[0]].decision.form}
                ((first, second),) = option_values(episode, options, episode.origin.players, 3, 0).values()
                assert first == second
                compared += 1
    assert compared > 3


def test_a_fork_leaves_its_match_as_it_was():
    game, rng = make_game("avalon"), Random(0)
    state, twin = game.start(3), game.start(3)
    while not state.done:
        fork = state.fork(1)
        while not fork.done:
            fork.apply({d.seat: rng.choice(d.form.options) for d in fork.decisions()})
        replies = {d.seat: rng.choice(d.form.options) for d in state.decisions()}
        for own in (state, twin):
            own.apply(replies)
        assert (state.board, state.narration, state.answered) == (twin.board, twin.narration, twin.answered)


def test_lookahead_solves_a_users_game_from_a_few_matches_and_counts_its_playouts(tmp_path):
    sizes = ("schedule.steps=12", "schedule.groups=4", "schedule.group_size=1", "evaluation.games=300")
    run = smoke(tmp_path, NIM, "model=lookup", "algo=lookahead", "algorithm.learning_rate=3e-3", *sizes, *ALONE)
    (found,) = selfplay.compare(run, metric="return")
    assert found.verdict == "better" and found.difference > 0.4
    steps = [row for row in run.metrics if "phase" in row]
    assert all(row["playouts"] >= 8 * row["valued_decisions"] for row in steps) and steps[0]["playouts"]


def test_playouts_keep_within_their_budget():
    trainer = trainer_for("algo=lookahead", "algorithm.budget=24", "schedule.group_size=1")
    metrics = trainer.step(Phase(("good",), 1), 0)[1]["good"]
    assert 0 < metrics["playouts"] <= 24 * metrics["matches"]
    with pytest.raises(SelfplayError, match="budget=1 is too small"):
        trainer_for("algo=lookahead", "algorithm.budget=1").step(Phase(("good",), 1), 0)


@pytest.mark.slow
def test_a_language_model_learns_by_lookahead(tmp_path):
    sizes = ("schedule.steps=50", "schedule.groups=12", "schedule.group_size=1", "evaluation.games=600")
    rates = ("algorithm.learning_rate=3e-3", "algorithm.anneal.steps=0", "algorithm.entropy=0")
    run = smoke(tmp_path, "env=kuhn", "algo=lookahead", *sizes, *rates, *ALONE)
    assert selfplay.compare(run, metric="return")[0].verdict == "better"


@pytest.mark.slow
def test_a_moving_magnet_ends_nearer_the_equilibrium_than_a_fixed_one(tmp_path):
    ends = {}
    for steps in (10, 1000):
        own = ("algorithm.learning_rate=3e-3", "algorithm.anneal.steps=100", f"algorithm.magnet_steps={steps}")
        sizes = ("schedule.steps=100", "schedule.groups=24", "schedule.group_size=16", "league.bots=0")
        fixed = ("algorithm.kl=0.5", "algorithm.betas=[0,0.99]", "algorithm.anneal.learning_rate=0.05")
        run = smoke(tmp_path / str(steps), "env=kuhn", "algo=mmd", "model=lookup", *own, *fixed, *sizes)
        ends[steps] = figures(run, "exploitability")[-1]
    assert ends[10] < 0.1 < ends[1000]


def test_dagger_learns_its_teacher_on_the_learners_own_matches(tmp_path):
    own = ("algorithm.teacher=equilibrium", "algorithm.labels=8", "algorithm.entropy=0", "algorithm.learning_rate=2e-3")
    sizes = ("schedule.steps=60", "schedule.groups=36", "schedule.group_size=1", "league.bots=0")
    before, *_, after = figures(
        smoke(tmp_path, "env=kuhn", "algo=dagger", "model=lookup", *own, *sizes), "exploitability"
    )
    assert after < 0.05 < 0.4 < before


@pytest.mark.slow
def test_distillation_lowers_the_kl_to_another_model(model_folder):
    student, teacher = model_folder(), model_folder(num_hidden_layers=3)
    own = (f"model.name={student}", f"algorithm.teacher=hf:{teacher}", "algorithm.learning_rate=2e-3")
    trainer = trainer_for("env=kuhn", "algo=distill", "algorithm.entropy=0", "schedule.groups=24", *own)
    kl = [trainer.step(Phase(("player",), 1), seed)[1]["player"]["kl"] for seed in range(30)]
    assert sum(kl[-3:]) < sum(kl[:3]) / 3


@pytest.mark.slow
def test_facts_are_learnt_and_never_shown_in_play():
    own = ("env.view=compact", "algorithm.auxiliary=1", "algorithm.kl=0", "algorithm.learning_rate=5e-3")
    trainer = trainer_for(*own, "league.latest=0", "schedule.groups=1", "schedule.group_size=2")
    steps = [trainer.step(Phase(("evil",), 1), 0) for _ in range(6)]
    assert steps[-1][1]["evil"]["target_loss"] < steps[0][1]["evil"]["target_loss"]
    assert not any("Who is" in str(turn.decision.messages) for episode in steps[0][0] for turn in episode.turns)


def fooled_by_quotes(game):
    solver = game.bot("solver")
    return function_player(game, lambda asked, seed: "0" if '"' in asked.knowledge.turns[0] else solver(asked, seed))


def test_every_edit_of_a_menu_is_valued_by_the_user_that_plays():
    game = make_game("mutation", level=0, attempts=2)
    lineup = {"mutator": BotPlayer(game, "random_edits"), "user": fooled_by_quotes(game)}
    for episode in (play(deal_group(game, lineup, "train", seed, 0))[0] for seed in range(5)):
        menu = episode.turns[0].decision
        values = option_values(episode, {0: menu.form}, [lineup[role] for role in game.roles], 1, 0)[0]
        assert values == [0.25 * line.startswith("quote") for line in menu.knowledge.menu]
        assert any(values)


def test_a_playout_is_settled_in_its_matchs_place_among_the_steps_others():
    game = make_game("mutation", level=0, attempts=2)
    lineup = {"mutator": BotPlayer(game, "random_edits"), "user": fooled_by_quotes(game)}
    (episode,) = play(deal_group(game, lineup, "train", 0, 0))
    menu, players = episode.turns[0].decision, [lineup[role] for role in game.roles]
    operators = ["quote", "quote", "other"]
    step = [Outcome(group, [0.0], {"move": "", "operators": [name]}) for group, name in enumerate(operators)]
    values = option_values(episode, {0: menu.form}, players, 1, 0, step, index=0)[0]
    assert max(values) == 0.25 * (1 - 0.5 * 1 / 2)  # one of the two other moves has its operator


def test_lookahead_learns_from_the_penalty_for_common_operators():
    def value_spread(penalty):
        sizes = ("env.level=0", "env.attempts=2", "algorithm.playouts=1", "schedule.groups=8", "schedule.group_size=1")
        weight = f"+env.weights.common_operator={penalty}"
        trainer = trainer_for(
            "env=mutation", "model=lookup", "algo=lookahead", "algorithm.playout_player=self", weight, *sizes
        )
        trainer.step(Phase(("mutator",), 1), 0)
        prompts = trainer.policies["mutator"].learner.algorithm.state["prompts"]
        return sum(max(sums) - min(sums) for _, sums in prompts.values())

    # The untrained user guesses alike after every edit, so only the penalty can tell the edits apart.
    assert value_spread(0) == 0 < value_spread(-0.5)


def test_playouts_do_not_count_as_training_steps_of_a_task():
    turns = "env.turns=[{role:assistant,prompt:Guess.,choices:['1','2']}]"
    trainer = trainer_for("env=task", turns, "~env.roles.simulated_user", "model=lookup", "algo=lookahead")
    (name,) = trainer.policies
    assert trainer.step(Phase((name,), 1), 0)[1][name]["playouts"]
    assert trainer.experiment.game.training_steps == 1


def test_the_mutator_looks_ahead_while_the_user_learns_from_rewards():
    sizes = ["model=tiny", "env.attempts=8", "logger=none", "threads=1"]
    trainer = Trainer(Experiment.read(compose_config("train", ["experiment=mutation_lookahead", *sizes])))
    mutator, user = (trainer.step(Phase((name,), 1, 2, 1), 0)[1][name] for name in ("mutator", "user"))
    assert (mutator["valued_decisions"], mutator["playouts"]) == (2, 16)
    assert user["decisions"] == 16
    assert "playouts" not in user


@pytest.mark.parametrize(("mode", "warned"), [("menu", False), ("typed", True)])
def test_a_policy_that_looks_ahead_is_named_and_told_when_it_has_no_choices(tmp_path, caplog, mode, warned):
    own = ("+policies.mutator.algorithm.name=lookahead", "warm_start.max_steps=0", "evaluation.games=0")
    sizes = ("schedule.phases=[{learners:[mutator],steps:1,groups:1,group_size:1}]", "env.attempts=1")
    run = smoke(tmp_path, "env=mutation", f"env.mode={mode}", *own, *sizes)
    assert ("lookahead had nothing to train on" in caplog.text) == warned
    assert "tiny with grpo (mutator: lookahead) in" in (run.path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("decisions", [1, 3, 1000])
def test_facts_asked_at_several_decisions_share_their_weight(decisions):
    (episode,) = play_bots(make_game("avalon", view="compact"), 1)
    seat = episode.roles.index("servant")
    turns = [place for place, turn in enumerate(episode.turns) if turn.decision.seat == seat]
    student = SimpleNamespace(trace_of=lambda decision, answer: (decision.messages[-1]["content"], answer))
    context = SimpleNamespace(student=student, episodes=[episode], seed=0, ranks=Ranks())
    targets = with_facts({}, [SimpleNamespace(match=0, seat=seat, turns=turns)], context, 2.0, decisions)
    prompts = {f"{episode.turns[place].decision.messages[-1]['content']}\nWho is Evil?" for place in turns}
    count = min(decisions, len(turns))
    assert list(targets.values()) == pytest.approx([2.0 / count] * count)
    assert {prompt for prompt, _ in targets} <= prompts
    evil = [other for other, role in enumerate(episode.roles) if role in ("assassin", "minion")]
    named = " ".join(sorted("ABCD"[(other - seat) % 5 - 1] for other in evil))
    assert {answer for _, answer in targets} == {named}


@pytest.mark.parametrize(
    "overrides",
    [
        ["algo=lookahead", "schedule.group_size=1", "algorithm.playouts=1", "env=kuhn"],
        ["algo=mmd", "algorithm.magnet_steps=1", "env=kuhn"],
        ["algo=mmd", "algorithm.magnet_steps=1", "env=kuhn", "model=lookup"],
    ],
)
@pytest.mark.slow
def test_a_continued_run_equals_an_unbroken_one(tmp_path, overrides):
    smoke(tmp_path / "parts", *overrides)
    runs = (smoke(tmp_path / name, *overrides, "rounds=2") for name in ("parts", "whole"))
    assert_same_run(*runs, weights="lookup.json" if "model=lookup" in overrides else "*.safetensors")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algo=dagger", "algorithm.teacher=niave"], "Did you mean 'naive'"),
        (["algo=lookahead", "env=alignment", "model=mlp"], "needs a language model or model=lookup"),
        (["algo=lookahead", "sampling.reasoning_tokens=4"], "reasoning_tokens=0"),
        (["algorithm.auxiliary=1"], "has none"),
        (["algo=distill", "algorithm.teacher=random", "env=kuhn"], "use algo=dagger"),
        (["model=lookup", "env=task"], "only chooses among options"),
        (["model=lookup", "algo=ppo"], "no value head"),
    ],
)
def test_what_cannot_work_is_named(tmp_path, overrides, message):
    with pytest.raises(SelfplayError, match=message):
        smoke(tmp_path, *overrides)


@pytest.mark.parametrize("pair", [["algorithm.teacher=random"], ["algorithm.teacher=hf:tiny", "model=lookup"]])
def test_distillation_between_others_than_language_models_is_refused_before_the_run_begins(tmp_path, pair):
    with pytest.raises(SelfplayError, match="needs two local language models"):
        smoke(tmp_path, "env=kuhn", "algo=distill", *pair)
    assert not any(tmp_path.iterdir())


def test_a_teacher_with_another_tokenizer_is_refused_before_the_warm_start(tmp_path, model_folder):
    teacher = shutil.copytree(model_folder(), tmp_path / "teacher")
    tokenizer = AutoTokenizer.from_pretrained(teacher)
    tokenizer.add_tokens(["<other>"])
    tokenizer.save_pretrained(teacher)
    with pytest.raises(SelfplayError, match="another tokenizer"):
        smoke(tmp_path / "run", "env=kuhn", "algo=distill", f"algorithm.teacher=hf:{teacher}")
    assert not (tmp_path / "run" / "metrics.jsonl").exists()
