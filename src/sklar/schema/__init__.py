"""Column types, missing values and dates, for `read_table` and `sklar.fit` alike.

`text_columns` parses columns of text, using `numbers`, `dates` and `missing`, and `conversion` applies it to data
frames. `specification` holds the schema of a table, which `inference` derives from a parsed column and the user's
`declarations`. `codecs` convert each type to floats and back, and `column` holds an encoded column.
"""
