"""Federated Thompson sampling (Dai, Low and Jaillet 2020), and its private form (2021).

`client` holds what a client knows, and `server` sees omegas alone. `optimiser` passes those between
the two, and `scheduler` connects it to a study.
"""
