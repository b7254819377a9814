"""Reading delimited text, workbooks and Parquet, and writing CSV.

`delimited` and `workbook` split a file into text cells, `layout` locates the table among them, and `sklar.schema`
parses its columns.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
