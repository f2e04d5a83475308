from selfplay.cli import run

if __name__ == "__main__":
    run("play")
