from .reading import read_table as read_table
from .writing import to_csv as to_csv
from .writing import write_table as write_table
