"""pFedHPO (Cheng et al. 2023): a network chooses each client's params from its data's encoding."""
