"""`hpo.personalize`: each client fine-tunes the winner, and mixes the two models' outputs."""
