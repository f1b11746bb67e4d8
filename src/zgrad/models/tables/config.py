"""A table model's sizes, and what it measured on its training rows."""

from pydantic import Field, model_validator

from zgrad.formats.settings import Count, Positive, Probability, Settings

CALENDAR_PARTS = 4  # that each date adds to the numbers


class Scale(Settings):
    """How a number is cut into bins. All but `centres` have a value for each edge."""

    source: int  # its place among the numbers, which are followed by the dates' parts
    edges: list[float]
    centres: list[float]  # how far through each bin the mean row has come
    ranks: list[float]  # as normal scores
    sizes: list[float]  # in standard deviations, with the largest damped

    @model_validator(mode="after")
    def _check(self) -> "Scale":
        if not len(self.edges) == len(self.ranks) == len(self.sizes) == len(self.centres) + 1 > 1:
            raise ValueError("must have a bin between each two edges")
        return self


class Lookup(Settings):
    """A category, or a number that is also read as one because its exact `values` matter."""

    source: int  # its place among the categories, or among the numbers
    counts: list[int]  # of the rows with an unknown value, with none, and with each known one
    values: list[float] = Field(default_factory=list)  # in order


class TableConfig(Settings):
    numbers: list[str]  # the columns of the model's first argument
    categories: list[str]  # and of its second
    dates: list[int]  # places among the numbers
    scales: list[Scale]
    exact: list[Lookup]
    lookups: list[Lookup]  # one for each category

    labels: list[str]  # none for a number
    priors: list[Positive]  # each label's share of the rows
    mean: float  # of a number, which is learned in units of its `spread`
    spread: Positive

    members: Count
    layers: Count
    width: Count
    embedding: Count  # the width of each column's
    dropout: Probability

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.categories]

    @property
    def owners(self) -> list[int]:
        """For each embedding, the place in `columns` of the column that it comes from."""
        parts = [*range(len(self.numbers)), *self.dates * CALENDAR_PARTS]
        of_numbers = [parts[x.source] for x in self.scales] + [x.source for x in self.exact]
        return of_numbers + [len(self.numbers) + x.source for x in self.lookups]
