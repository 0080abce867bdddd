"""`fedhpo check`: what was understood, and what the search would spend."""

from fedhpo.api.tune import prepare
from fedhpo.cli.terminal import print_json, printable
from fedhpo.config import CN


def print_plan(cfg: CN, as_json: bool) -> None:
    """Check the config, the space and the data, and print the plan."""
    search = prepare(cfg)
    cost = search.cost()
    if as_json:
        counts = {name: getattr(cost, name) for name in ("trials", "rounds", "client_updates")}
        print_json(
            counts | {"clients": len(search.runner.clients), "samples": search.runner.samples}
        )
        return
    hpo = cfg.hpo
    lines = [*search.runner.describe(), "", "Search space:"]
    for key, dimension in search.space.dimensions.items():
        scale = ", log scale" if dimension.log else ""
        values = f"{dimension.kind} from {dimension.lower} to {dimension.upper}{scale}"
        lines.append(f"  {key}: {list(dimension.choices) if dimension.kind == 'cate' else values}")
    lines += [
        "",
        f"Metric: {hpo.metric} ({'larger' if hpo.larger_better else 'smaller'} is better)",
        f"Plan: {hpo.scheduler}, {cost.trials:,} trials, {cost.rounds:,} rounds, "
        f"{cost.client_updates:,} client updates (fewer if trials end early)",
        f"Folder: {hpo.working_folder}",
    ]
    print(printable("\n".join(lines)))
