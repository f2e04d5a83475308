"""Users' rows, chats and answers: reading, splitting and grading them. It imports no torch."""
