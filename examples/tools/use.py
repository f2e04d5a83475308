"""Runs an exported adapter on the task with stock transformers and PEFT, and nothing of selfplay's."""

import json
import re
import sys

from orders import Orders, row
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def play(model, tokenizer, case, turns=8):
    """Return the reward and the chat."""
    shop, chat = Orders(), [{"role": "user", "content": case["prompt"]}]
    shop.reset(**case)
    tools = {tool.__name__: tool for tool in (shop.cancel_order, shop.find_account, shop.list_orders)}
    for _ in range(turns):
        prompt = tokenizer.apply_chat_template(
            chat, tools=list(tools.values()), add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**prompt, max_new_tokens=64, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        reply = tokenizer.decode(ids).removesuffix(tokenizer.eos_token)
        try:
            calls = [json.loads(text) for text in CALL.findall(reply)]
        except ValueError:
            calls = []
        if not calls:
            return shop.get_reward(), [*chat, {"role": "assistant", "content": reply}]
        requests = [{"type": "function", "function": call} for call in calls]
        chat.append({"role": "assistant", "content": "", "tool_calls": requests})
        for call in calls:
            try:
                result = tools[call["name"]](**call["arguments"])
            except (KeyError, TypeError, ValueError) as error:
                result = str({"error": str(error)})
            chat.append({"role": "tool", "name": call.get("name"), "content": result})
    return shop.get_reward(), chat


def load(folder):
    return AutoPeftModelForCausalLM.from_pretrained(folder, dtype="float32"), AutoTokenizer.from_pretrained(folder)


if __name__ == "__main__":
    reward, chat = play(*load(sys.argv[1]), row(seed=0))
    print(*chat, f"Reward: {reward}", sep="\n")
