"""FedEx (Khodak et al. 2021) alone. The tuning happens in its policy, inside the course."""

from fedhpo.study.study import Study


def fedex(study: Study) -> None:
    """Train a single course for R rounds."""
    study.advance([study.add({})], to_round=study.cfg.federate.total_round_num)
