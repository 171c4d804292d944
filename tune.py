"""The same as `zoo tune`. Try: python tune.py mlp"""

from zoo.cli import run

if __name__ == "__main__":
    run("tune")
