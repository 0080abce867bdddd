"""`compare`: several methods, each tuned alike, in one table."""


def compare() -> None:
    raise NotImplementedError
