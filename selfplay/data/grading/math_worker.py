"""The process in which math-verify compares expressions. It reads a JSON line for each pair, and prints 1 or 0.

math-verify's own time limit works on the main thread only, and cannot interrupt a long multiplication. Here the kernel
ends the process instead. It counts CPU time, so a busy machine changes no grade.
"""

import cmath
import json
import logging
import signal
import sys
from typing import Any


def _differ_in_size(gold: Any, answer: Any) -> bool:
    """math-verify rounds to six decimals, which would make all very small numbers equal."""
    try:
        return not cmath.isclose(complex(gold), complex(answer), rel_tol=1e-5, abs_tol=1e-100)
    except (TypeError, ValueError, ArithmeticError, AttributeError):  # one of them is no single number
        return False


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # the run finishes its step first, and then closes the pipe
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    logging.disable()
    from math_verify import LatexExtractionConfig, parse, verify

    def read(latex: str) -> list[object]:
        # The other extractor, for plain expressions, would hand the text to Python's eval.
        config = [LatexExtractionConfig(boxed_match_priority=0)]
        return parse(rf"\boxed{{{latex}}}", config, extraction_mode="first_match", parsing_timeout=None)

    read(r"\frac{1}{2}")
    for line in sys.stdin:
        answer, gold, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        golds, answers = read(gold), read(answer)
        equal = verify(golds, answers, timeout_seconds=None)
        equal = equal and ("%" in answer + gold or not _differ_in_size(golds[0], answers[0]))
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(int(equal), flush=True)


if __name__ == "__main__":
    main()
