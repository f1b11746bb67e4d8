"""Writing tables, and reading them back as columns."""

import numpy as np

from zgrad.data.columns import MISSING, UNSEEN, read_table, read_table_like
from zgrad.data.reading import Reading


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def contents(table):
    """Each used column as a list: of floats, of dates as text, or of categories' names."""

    def shown(column):
        values = table[column.name].tolist()
        if column.kind == "category":
            names = {MISSING: None, UNSEEN: "unseen", **dict(enumerate(column.categories))}
            return [names[code] for code in values]
        if column.kind == "date":
            seconds = np.round(table[column.name] * 86_400).astype("m8[s]") + np.datetime64(0, "s")
            return [None if np.isnat(x) else np.datetime_as_string(x, "auto") for x in seconds]
        return [None if np.isnan(value) else value for value in values]

    return {column.name: shown(column) for column in table.description.used}


def one_column(folder, cells, like=None, delimiter=",", **reading):
    """The table of a file whose column "x" has `cells`."""
    rows = (f'"{cell}"{delimiter}k' for cell in cells)
    path = saved(folder, lines(f"x{delimiter}other", *rows))
    if like:
        return read_table_like(path, like.description, Reading(**reading))
    return read_table(path, Reading(**reading), needed=["x"])
