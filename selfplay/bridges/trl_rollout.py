"""A seat of a game as a `rollout_func` for TRL's `GRPOTrainer`. The other seats are bots."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from datasets import Dataset
from transformers import GenerationConfig
from trl.models.utils import unwrap_model_for_generation

from selfplay.arena.seat import Seat, check_seat
from selfplay.core.decision import Decision, Messages
from selfplay.core.episode import Ids
from selfplay.core.game import Game
from selfplay.core.seeds import derive
from selfplay.core.tools import Tools
from selfplay.lm.chat import ChatEncoder, stop_tokens_of
from selfplay.players.bot import bots_in_all_seats
from selfplay.support.errors import SelfplayError

_PROBES = 20


@dataclass
class _Rollout:
    """One match as one sequence: the sampled tokens, with the game's tokens masked in between."""

    seat: Seat
    prompt: Ids = ()
    completion: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    turns_ended: int = 0
    """How many end-of-turn tokens the template has written up to the model's last reply."""

    def add(self, ids: Sequence[int], logprobs: Sequence[float] | None = None) -> None:
        self.completion += ids
        self.logprobs += [0.0] * len(ids) if logprobs is None else logprobs
        self.mask += [int(logprobs is not None)] * len(ids)

    def new_tokens(self, prompt: Ids, end_of_turn: int) -> Ids:
        """Return what `prompt` holds after the last reply. Counting is safe: content never yields `end_of_turn`."""
        ends = [index for index, token in enumerate(prompt) if token == end_of_turn]
        start = ends[self.turns_ended - 1] + 1 if self.turns_ended else 0
        self.turns_ended = len(ends) + 1
        return prompt[start:]


class SeatRollout:
    """Pass it as `rollout_func`, with its `dataset` and `reward`.

    TRL's loss is over the whole vocabulary, so replies are sampled freely and then parsed.
    """

    def __init__(self, game: Game, seat: str | None = None, bot: str | None = None, reply_tokens: int = 64) -> None:
        self._game, self._key, self._reply_tokens = game, check_seat(game, seat), reply_tokens
        self._others, self._attempts = bots_in_all_seats(game, bot), count()
        self._chat: ChatEncoder | None = None
        for seed in range(_PROBES):
            self._probe(seed)

    def _probe(self, seed: int) -> None:
        seat, bot = Seat(self._game, self._others, self._key, seed), self._game.bot(self._game.reference_bot)
        before: Messages = []
        while decision := self._asked(seat):
            now = decision.messages
            if before and (now[: len(before)] != before or len(now) < len(before) + 2):
                raise SelfplayError(
                    f"TRL trains a match as one sequence, but in '{self._game.setting}' the prompts of {self._key} do "
                    "not extend one another. Use view='transcript' if the game has one, or selfplay's own trainer."
                )
            before = now
            seat.reply(bot(decision, derive(seed, len(now))))

    def _asked(self, seat: Seat) -> Decision | None:
        if (decision := seat.decision) and isinstance(decision.form, Tools):
            raise SelfplayError(
                f"in '{self._game.setting}', {self._key} calls tools, which SeatRollout cannot offer. Give them to TRL "
                "as `tools` or `environment_factory`, or use selfplay's own trainer."
            )
        return decision

    @staticmethod
    def dataset(deals: int, first: int = 0) -> Dataset:
        """Return prompts that hold only a seed, so that a group's rollouts start from the same state."""
        return Dataset.from_dict({"prompt": [str(seed) for seed in range(first, first + deals)]})

    @staticmethod
    def reward(game_return: list[float], **_: Any) -> list[float]:
        return game_return

    def __call__(self, prompts: Sequence[str], trainer: Any) -> dict[str, list[Any]]:
        """Reward functions also get `game_metrics`, `game_ending` and `game_unreadable`."""
        if not all(isinstance(prompt, str) and prompt.isdecimal() for prompt in prompts):
            raise SelfplayError("the prompts must be those of SeatRollout.dataset")
        stops = stop_tokens_of(trainer.model.generation_config)
        chat = self._chat = self._chat or ChatEncoder(trainer.processing_class, stop_tokens=stops)
        rollouts = []
        for seed in map(int, prompts):
            attempt = derive(trainer.accelerator.process_index, next(self._attempts))
            rollouts.append(_Rollout(Seat(self._game, self._others, self._key, seed, attempt)))
        active, limit = rollouts, trainer.max_completion_length
        with torch.no_grad(), unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as model:
            while active := [rollout for rollout in active if self._add_prompt(rollout, chat, limit)]:
                completions = self._sample(model, active, chat, trainer.temperature)
                for rollout, (ids, logprobs) in zip(active, completions, strict=True):
                    rollout.add(ids, logprobs)
                    if ids[-1] not in chat.stop_tokens:
                        rollout.add([chat.end_of_turn])
                    rollout.seat.reply(chat.decode([token for token in ids if token not in chat.stop_tokens]))
        for rollout in rollouts:
            if not rollout.completion:  # the seat was never asked, and TRL needs a token
                rollout.prompt = rollout.prompt or (chat.end_of_turn,)
                rollout.add([chat.end_of_turn])
        seats = [rollout.seat for rollout in rollouts]
        return {
            "prompt_ids": [list(rollout.prompt) for rollout in rollouts],
            "completion_ids": [rollout.completion for rollout in rollouts],
            "logprobs": [rollout.logprobs for rollout in rollouts],
            "env_mask": [rollout.mask for rollout in rollouts],
            "game_return": [seat.reward if seat.state.done else self._game.return_range[0] for seat in seats],
            "game_metrics": [seat.metrics for seat in seats],
            "game_ending": [seat.state.ending.reason if seat.state.ending else "out_of_tokens" for seat in seats],
            "game_unreadable": [seat.state.unreadable[seat.number] for seat in seats],
        }

    def _add_prompt(self, rollout: _Rollout, chat: ChatEncoder, limit: int | None) -> bool:
        if (decision := self._asked(rollout.seat)) is None:
            return False
        new_tokens = rollout.new_tokens(chat.prompt(decision.messages), chat.end_of_past_turn)
        if not rollout.prompt:
            rollout.prompt = new_tokens
        elif limit and len(rollout.completion) + len(new_tokens) + self._reply_tokens >= limit:
            return False
        else:
            rollout.add(new_tokens)
        return True

    def _sample(
        self, model: Any, rollouts: Sequence[_Rollout], chat: ChatEncoder, temperature: float
    ) -> list[tuple[list[int], list[float]]]:
        contexts, end = [[*rollout.prompt, *rollout.completion] for rollout in rollouts], chat.end_of_turn
        width = max(map(len, contexts))
        ids = torch.tensor([[end] * (width - len(row)) + row for row in contexts], device=model.device)
        mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in contexts], device=model.device)
        settings = GenerationConfig(
            do_sample=True,
            temperature=temperature,
            top_k=0,
            top_p=1.0,
            repetition_penalty=1.0,
            max_new_tokens=self._reply_tokens,
            eos_token_id=sorted(chat.stop_tokens),
            pad_token_id=end,
            return_dict_in_generate=True,
            output_logits=True,
        )
        training = model.training
        output = model.eval().generate(input_ids=ids, attention_mask=mask, generation_config=settings)
        model.train(training)
        generated = output.sequences[:, width:]
        scores = [
            (logits.float() / temperature).log_softmax(-1).gather(1, generated[:, [step]])
            for step, logits in enumerate(output.logits)
        ]
        replies = []
        for tokens, logprobs in zip(generated.tolist(), torch.cat(scores, 1).tolist(), strict=True):
            length = next((step + 1 for step, token in enumerate(tokens) if token in chat.stop_tokens), len(tokens))
            replies.append((tokens[:length], logprobs[:length]))
        return replies
