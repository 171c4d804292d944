"""How many pictures of handwriting a model reads, and whether it doubts the right ones.

python -m benchmarks.handwriting FOLDER [MODEL]

FOLDER holds a LABELS.tsv with the columns file, label and kind, where "/" ends a line. Or it holds KIND/LABEL_N.ext,
where "-" ends a line and "x" is the label of what is no digit. Spaces are not scored.
"""

import csv
import sys
from collections import Counter, defaultdict
from pathlib import Path

import zoo
from benchmarks.measure import markdown


def labelled(folder: Path) -> list[tuple[Path, str, str]]:
    """Return each picture with its kind and its label."""
    if (folder / "LABELS.tsv").exists():
        rows = csv.DictReader((folder / "LABELS.tsv").read_text(encoding="utf-8").splitlines(), delimiter="\t")
        return [(folder / row["file"], row["kind"], row["label"]) for row in rows]
    paths = sorted(folder.glob("*/*_*.*"))
    return [(path, path.parent.name, path.name.partition("_")[0].replace("-", "/").strip("x")) for path in paths]


def edit_distance(first: str, second: str) -> int:
    row = list(range(len(second) + 1))
    for count, letter in enumerate(first, 1):
        above, row = row, [count]
        for column, other in enumerate(second):
            row.append(min(above[column + 1] + 1, row[column] + 1, above[column] + (letter != other)))
    return row[-1]


def main(folder: str, model: str = "compact") -> None:
    pictures = labelled(Path(folder))
    answers = zoo.predict(model, [path for path, _, _ in pictures])
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for (path, kind, label), answer in zip(pictures, answers, strict=True):
        read = (answer["label"] or "").replace(" ", "").replace("\n", "/")
        outcome = "right" if read == label else "wrong"
        doubt = answer.get("unsure", bool(label))  # "no digit" for a number misleads nobody
        counts = {outcome: 1, f"{outcome} and unsure": int(doubt), "digits": len(label.replace("/", ""))}
        counts["edits"] = edit_distance(read.replace("/", ""), label.replace("/", "")) if label else 0
        for name in (kind, "~all"):
            tallies[name].update(counts)
        if outcome == "wrong" and (label or not doubt):
            print(f"{path}: {label or 'no digit'} was read as {read}, with {answer['confidence']}", file=sys.stderr)
    columns = ("right", "right and unsure", "wrong", "wrong and unsure", "digits", "edits")
    rows = [(kind.strip("~"), *(tally[name] for name in columns)) for kind, tally in sorted(tallies.items())]
    print(markdown(("kind", *columns), rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
