"""The search methods. Each holds its keys, checks, summary and pictures, as a plugin would."""
