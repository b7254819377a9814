"""Reading and writing numeric arrays, in the format that a file's suffix denotes."""

from sklar.io.arrays.formats import ArrayFile
from sklar.io.arrays.reading import list_array_keys, read_array
from sklar.io.arrays.writing import validate_output_format, write_array, write_slices

__all__ = [
    "ArrayFile",
    "list_array_keys",
    "read_array",
    "validate_output_format",
    "write_array",
    "write_slices",
]
