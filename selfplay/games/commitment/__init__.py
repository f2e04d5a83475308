from selfplay.games.commitment.game import CommitmentOS

GAME = CommitmentOS
