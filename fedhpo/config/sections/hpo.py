"""The keys of the search."""

import re
from functools import partial
from typing import Any

from fedhpo import limits
from fedhpo.config.declaring import declarer
from fedhpo.config.kinds import (
    Count,
    Kind,
    ListOf,
    Number,
    OneOf,
    OutputPath,
    PathOrMapping,
    Registered,
    Text,
    Whole,
    plain,
    refusal,
)
from fedhpo.config.node import CN
from fedhpo.config.sections.hpo_checks import check_methods, check_metric
from fedhpo.config.sections.objectives import Constraints, ObjectiveList
from fedhpo.register import scheduler_spelling


class _Scheduler(Text):
    def check(self, value: str) -> str:
        return scheduler_spelling(value)


class _Folder(OutputPath):
    def check(self, value: str) -> str:
        if not value.strip():
            raise refusal(value, "a folder's path")
        return super().check(value)


class _Trainable(Text):
    def check(self, value: str) -> str:
        if value and not re.fullmatch(r".+:[\w.]++", value):
            raise refusal(value, "of the form module:name")
        return value


class _Candidate(Kind):
    def convert(self, value: Any) -> dict[str, Any]:
        if not isinstance(params := plain(value), dict):
            raise refusal(value, "a mapping of searched keys, such as {train.optimizer.lr: 0.1}")
        return params


def extend_hpo(cfg: CN) -> None:
    key = declarer(cfg, "hpo", varies="never", affects="scores")
    key(
        "scheduler",
        "rs",
        "A registered scheduler; wrap_<name> tunes inside its courses too.",
        _Scheduler(),
    )
    key("searcher", "random", "A registered searcher.", Registered("SEARCHERS"))
    key("ss", "", "The search space: a mapping, or the path of its file.", PathOrMapping())
    key("metric", "client_summarized_weighted_avg.val_loss", "What is optimised.")
    key("larger_better", False, "The metric's direction; set from the metric.")
    text = "Metrics and costs to trade off; the first names the winner."
    key("objectives", [], text, ObjectiveList())
    key("constraints", {}, "Bounds for the winner: {metric or cost: {min, max}}.", Constraints())
    key("score_rounds", 1, "A trial's score is the mean of so many last evaluations.", Whole(1))
    key("init_cand_num", 16, "Number of candidates, or the population's size.", Whole(1))
    key(
        "repeat",
        1,
        "Trials for each candidate; they are ranked by their mean.",
        Count(1, limits.REPEATS),
    )
    key(
        "final_repeats",
        0,
        "Fresh repeats of the winner, for its test score.",
        Count(0, limits.REPEATS),
    )
    text = "Repeat index: selects the random streams, not the split."
    key("trial_index", 0, text, Count(0, limits.SKIPPED_REPEATS))
    key("budget", 0, "Rounds of all trials: a limit, which auto fills; 0 is none.", Whole(0))
    text = "Params to propose first; {} is the config's own setting."
    key("first_candidates", [], text, ListOf(_Candidate()))
    key("warm_start", [], "Folders of other searches, whose best come first.", ListOf(_Folder()))
    key("personalize", False, "Close the search by fine-tuning the winner on each client.")
    key("trainable", "", "module:name of your own training code, to tune it.", _Trainable())
    key("cohort_size", 0, "Trials that advance together; 0 is automatic.", Whole(0))

    key = partial(key, affects="nothing")
    key("time_budget", 0.0, "Limit on the search's seconds; 0 is none.", Number(0))
    key("trial_timeout", 0.0, "Limit on a trial's seconds; 0 is none.", Number(0))
    key("working_folder", "hpo", "The experiment folder.", _Folder())
    kept = OneOf("needed", "best", "all")
    key("keep_checkpoints", "needed", "Checkpoints that stay: needed, best or all.", kept)
    key("tensorboard", False, "Also write TensorBoard logs into the trials' folders.")
    key("num_workers", 0, "Worker processes; 0 runs in this process.", Count(0, limits.WORKERS))
    key("executor", "auto", "What runs the workers: auto or ray.", OneOf("auto", "ray"))
    key = declarer(cfg, "hpo.ray", affects="nothing")
    key("address", "", "Address of a Ray cluster; '' starts a local one.")

    key = declarer(cfg, "hpo.table", varies="round", affects="step")
    key("eps", 0.1, "Spread of a candidate's arms or slots, as a share of the range.", Number(0, 1))
    key("idx", 0, "The candidate's number, which keys its policy's draws.", Whole(0))
    cfg.register_cfg_check_fun(check_methods)
    cfg.register_cfg_check_fun(check_metric)
