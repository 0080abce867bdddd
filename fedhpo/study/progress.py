"""What a study tells whoever watches it."""

from fedhpo.trials.ledger import Ledger


class Progress:
    """Ignores everything. The command line's display extends it."""

    def planned(self, rounds: int) -> None:
        """The whole search will take at most this many rounds."""

    def advancing(self, ledger: Ledger, rounds: int) -> None:
        """An advance starts that takes up to `rounds` more than the ledger has spent."""

    def trained(self, rounds: int) -> None:
        """So many more rounds are done, though not yet journalled."""

    def journalled(self, ledger: Ledger) -> None:
        """New results are in the ledger."""
