# Each rank holds everything.
name: ddp
timeout_seconds: 1800  # how long a rank waits for the others before it ends the job
