"""One match through OpenEnv's client. First run: selfplay serve env=kuhn seat=first"""

import sys

from openenv.core.generic_client import GenericEnvClient

with GenericEnvClient(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000") as client:
    result = client.reset(seed=0)
    while not result.done:
        print(result.observation["messages"][-1]["content"])
        result = client.step({"message": result.observation["options"][-1]})
    print("reward:", result.reward)
