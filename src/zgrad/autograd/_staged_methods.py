"""Methods on their way into the table in methods.py."""


class StagedMethods:
    pass
