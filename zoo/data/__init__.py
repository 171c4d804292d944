"""From files to NumPy arrays: `read` returns a Source, and `split` makes it a Dataset. See docs/data.md."""

from zoo.data.built_in import BUILT_IN
from zoo.data.dataset import Dataset, Split
from zoo.data.new_examples import encode_inputs, encode_new_examples
from zoo.data.reading import has_columns, read
from zoo.data.schema import CategoryColumn, InputFormat, Kind, NumberColumn, Schema, Task
from zoo.data.source import Source
from zoo.data.splits import split, subsample_training_split

__all__ = [
    "BUILT_IN", "CategoryColumn", "Dataset", "InputFormat", "Kind", "NumberColumn", "Schema", "Source", "Split", "Task",
    "encode_inputs", "encode_new_examples", "has_columns", "read", "split", "subsample_training_split",
]  # fmt: skip
