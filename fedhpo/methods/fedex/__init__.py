"""FedEx (Khodak et al. 2021): a policy that tunes the clients' params inside a course."""
