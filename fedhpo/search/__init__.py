"""Search spaces and searchers."""

import sys

from fedhpo.trials import group, ledger, template, work

# Analyses that users pickled under 0.1.0 name these modules as if they were here.
for _module in (group, ledger, template, work):
    sys.modules[_module.__name__.replace(".trials.", ".search.")] = _module
