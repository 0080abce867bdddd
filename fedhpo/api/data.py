"""`load_data`: the clients' parts, for training code of one's own."""


def load_data() -> None:
    raise NotImplementedError
