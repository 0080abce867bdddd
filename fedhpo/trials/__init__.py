"""Trials and their groups, the ledger of a search, and the work that a study hands out."""
