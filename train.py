"""The same as `zoo train`. Try: python train.py mlp"""

from zoo.cli import run

if __name__ == "__main__":
    run("train")
