"""The replies that both views share."""

from selfplay.core.forms import Choice

APPROVE, REJECT = "yes", "no"
SUCCESS, FAIL = "pass", "fail"

BALLOT = Choice((APPROVE, REJECT))
GOOD_CARD = Choice((SUCCESS,))
EVIL_CARD = Choice((SUCCESS, FAIL))
