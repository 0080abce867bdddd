import json
import math
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from hypothesis import given
from hypothesis import strategies as st

import fedhpo
from fedhpo.integrations.flower import FedEx
from tests.sealed import run_sealed, why_not_sealed

EXAMPLE = Path(__file__).parents[2] / "examples" / "flower_sha"
ARMS = {"lr": [0.1, 1.0]}
sealed = pytest.mark.skipif(why_not_sealed() is not None, reason=str(why_not_sealed()))


@pytest.fixture(autouse=True, scope="module")
def identity():
    """Flower's runtime sets these, and no message can be made without them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_task_id", "_run_id", "_node_id"):
            patch.setattr(TaskIdentity, name, 1)
        yield


class FakeGrid:
    """`answer(node, message)` gives a reply's content, an Error, or None for silence."""

    def __init__(self, nodes, answer):
        self.nodes, self.answer, self.sent = nodes, answer, []

    def get_node_ids(self):
        return range(self.nodes)

    def send_and_receive(self, messages, timeout=None):
        for message in messages:
            self.sent.append(message)
            if (content := self.answer(message.metadata.dst_node_id, message)) is not None:
                yield Message(content, reply_to=message)


def reply(weight=1.0, loss=1.0, size=1, rows=1, before=None):
    given = {"val-loss": loss, "val-examples": size, "num-examples": rows}
    given["val-loss-before"] = before
    metrics = MetricRecord({key: value for key, value in given.items() if value is not None})
    return RecordDict({"arrays": ArrayRecord([np.array([weight])]), "metrics": metrics})


def course(nodes, answer, rounds=1, arms=ARMS, config=None, **settings):
    """Seed 8 gives the first three nodes the arms 0, 1 and 0."""
    defaults = {"seed": 8, "eta0": 1.0, "sched": "constant", "fraction_evaluate": 0.0}
    strategy, grid = FedEx(arms, **defaults | settings), FakeGrid(nodes, answer)
    result = strategy.start(grid, ArrayRecord([np.array([7.0])]), rounds, train_config=config)
    return SimpleNamespace(
        strategy=strategy,
        result=result,
        configs=[dict(message.content["config"]) for message in grid.sent],
        weight=result.arrays.to_numpy_ndarrays()[0].item(),
        first=strategy.probabilities[0][0][1],
    )


def one_round(*replies, **settings):
    return course(len(replies), lambda node, message: replies[node], **settings)


def sigmoid(lead):
    """The probability of the first of two arms, whose logarithm leads by `lead`."""
    return pytest.approx(1 / (1 + math.exp(-lead)))


def test_a_round_takes_the_exponentiated_step_and_averages_by_rows():
    done = one_round(reply(2.0, loss=1.0, size=3, rows=1), reply(6.0, loss=5.0, size=1, rows=3))
    assert [config["lr"] for config in done.configs] == [0.1, 1.0]
    assert done.first == sigmoid(1 / 4 * 5 / 0.5 - 3 / 4 * 1 / 0.5)
    assert (done.weight, done.strategy.likeliest_arm) == (5.0, {"lr": 0.1})
    assert done.result.train_metrics_clientapp[1]["val-loss"] == 4.0


def test_diff_scores_the_change_of_the_loss():
    done = one_round(reply(loss=1.0, before=1.5), reply(loss=5.0, before=7.0), diff=True)
    assert done.first == sigmoid(-2 + 0.5)
    assert done.strategy.likeliest_arm == {"lr": 1.0}


def test_each_client_gets_its_own_arm_over_the_common_config():
    common = ConfigRecord({"lr": 9.0, "epochs": 2})
    arms = {"arm0": {"lr": 0.1, "mode": "a"}, "arm1": {"widths": [1, 2]}}
    assert one_round(reply(), reply(), arms=arms, config=common).configs == [
        {"lr": 0.1, "mode": "a", "epochs": 2, "server-round": 1},
        {"lr": 9.0, "widths": [1, 2], "epochs": 2, "server-round": 1},
    ]
    assert common["lr"] == 9.0


def test_lists_are_one_factor_or_a_factor_each():
    arms = {"a": [1, 2], "b": ["x", "y"]}
    assert FedEx(arms).probabilities[0][1] == ({"a": 1, "b": "y"}, 0.25)
    assert FedEx(arms, flatten_ss=False).probabilities == [
        [({"a": 1}, 0.5), ({"a": 2}, 0.5)],
        [({"b": "x"}, 0.5), ({"b": "y"}, 0.5)],
    ]


@pytest.mark.parametrize(
    ("third", "weight"),
    [
        (None, 3.0),
        (Error(0, "out of memory"), 3.0),
        (RecordDict(), 3.0),
        (RecordDict({"arrays": ArrayRecord([np.array([9.0])])}), 3.0),
        (reply(9.0, loss=None, size=None, rows=0), 3.0),
        (reply(9.0, loss=None, size=None), 5.0),
        (reply(9.0, loss=[1.0, 2.0]), 5.0),
        (reply(9.0, size=-1), 5.0),
        (reply(9.0, loss=math.nan, size=0), 5.0),
    ],
)
def test_a_client_without_a_report_has_no_say(third, weight):
    done = one_round(reply(2.0, loss=1.0), reply(4.0, loss=3.0), third)
    assert (done.first, done.weight) == (sigmoid(3 - 1), pytest.approx(weight))


@pytest.mark.parametrize(
    "third",
    [
        reply(9.0, loss=math.nan),
        reply(9.0, loss=-math.inf),
        reply(math.inf, loss=0.0),
        reply(math.nan, loss=None, size=None),
    ],
)
def test_a_diverged_client_is_left_out_and_counts_as_the_worst(third):
    done = one_round(reply(2.0, loss=1.0), reply(4.0, loss=3.0), third)
    assert (done.first, done.weight) == (sigmoid((3 - (1 + 3)) / 3 / 0.5), 3.0)


@pytest.mark.parametrize("answer", [None, Error(0, "gone"), reply(math.nan, loss=math.nan)])
def test_a_round_without_a_sound_reply_changes_nothing(answer):
    done = one_round(answer, answer, rounds=2)
    assert (done.first, done.weight, len(done.configs)) == (0.5, 7.0, 4)


def test_clip_cuts_an_update_to_a_multiple_of_the_median_norm():
    def weight(**settings):  # it starts at 7, so the norms are 1, 2, 4 and 1,000
        sound = [reply(value) for value in (8.0, 5.0, 11.0, 1007.0)]
        return one_round(*sound, reply(math.inf), Error(0, "gone"), **settings).weight

    assert weight() == pytest.approx(7 + 1003 / 4)
    assert weight(clip=3) == pytest.approx(7 + (1 - 2 + 4 + 9) / 4)


def test_clip_measures_all_arrays_together_and_leaves_counters_alone():
    def arrays(a, b, count):
        return ArrayRecord([np.float32([a]), np.array(b, np.float32), np.array([count])])

    def averaged(*sent):
        contents = [RecordDict({**reply(), "arrays": each}) for each in sent]
        grid = FakeGrid(3, lambda node, message: contents[node])
        strategy = FedEx(ARMS, clip=1, fraction_evaluate=0.0)
        return strategy.start(grid, arrays(0, 0, 0), 1).arrays.to_numpy_ndarrays()

    found = averaged(arrays(0, 1, 9), arrays(5, 0, 9), arrays(30, 40, 900))
    assert [value.item() for value in found] == pytest.approx([8 / 3, 5 / 3, 306])
    with pytest.raises(fedhpo.ConfigError, match=r"is '1' with the shape \[2\]"):
        averaged(*(arrays(1, [1, 2], 0) for _ in range(3)))


def test_missing_metrics_are_named_once(caplog):
    course(2, lambda node, message: reply(), rounds=3, diff=True)
    (warning,) = [record.message for record in caplog.records if record.name == "fedhpo"]
    assert "val-loss-before" in warning


def test_evaluation_goes_on_without_a_client_that_omits_its_metrics():
    done = one_round(reply(loss=2.0), RecordDict(), fraction_evaluate=1.0)
    assert done.result.evaluate_metrics_clientapp[1]["val-loss"] == 2.0


def test_the_seed_fixes_the_arms():
    def sent(seed):
        return course(20, lambda node, message: reply(), rounds=2, seed=seed).configs

    assert sent(1) == sent(1) != sent(2)


def test_other_arguments_reach_fedavg():
    replies = [reply(2.0, size=3), reply(6.0, size=1)]
    assert one_round(*replies, weighted_by_key="val-examples").weight == 3.0
    assert len(course(10, lambda node, message: reply(), fraction_train=0.3).configs) == 3
    assert FedEx(ARMS, fraction_train=0.0).configure_train(1, None, None, None) == []


losses = st.none() | st.floats(-1e3, 1e3) | st.sampled_from([math.nan, math.inf])
counts = st.none() | st.integers(-1, 9)
replies = st.none() | st.builds(reply, st.sampled_from([1.0, math.nan]), losses, counts, counts)


@given(st.lists(replies, min_size=2, max_size=5))
def test_any_replies_leave_a_distribution_and_finite_weights(answers):
    done = one_round(*answers, rounds=2)
    assert sum(p for _, p in done.strategy.probabilities[0]) == pytest.approx(1)
    assert done.weight in (7.0, pytest.approx(1.0))


@pytest.mark.parametrize(
    ("arms", "settings", "message"),
    [
        ({}, {}, "not a set of arms"),
        ({"lr": []}, {}, "not a set of arms"),
        ({"lr": [1], "arm0": {"lr": 1}}, {}, "not a set of arms"),
        ({"lr": [0.1, None]}, {}, "cannot send"),
        (ARMS, {"sched": "fast"}, "sched"),
        (ARMS, {"gamma": 2}, "gamma"),
        (ARMS, {"clip": -1}, "clip"),
    ],
)
def test_bad_settings_are_refused(arms, settings, message):
    with pytest.raises(fedhpo.ConfigError, match=message):
        FedEx(arms, **settings)


def test_the_strategy_needs_no_torch():
    code = "import sys, fedhpo.integrations.flower as f; f.FedEx({'a': [1]}); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_examples_trainable_goes_on_from_saved_weights(tmp_path):
    example = runpy.run_path(str(EXAMPLE / "app.py"))

    def answer(node, message):
        context = SimpleNamespace(node_config={"partition-id": node})
        return example[message.metadata.message_type](message, context).content

    def loss(rounds, **more):
        grid, stop = FakeGrid(3, answer), {"training_iteration": rounds}
        settings = {"stop": stop, "local_dir": tmp_path, "name": f"{rounds}{len(more)}", **more}
        found = fedhpo.run(example["course_on"](grid), {"lr": 0.3}, 1, "loss", "min", **settings)
        return found.best_result["loss"], len(grid.sent)

    loss(2, checkpoint_at_end=True)
    (saved,) = tmp_path.rglob("weights.npz")
    whole, messages = loss(3)
    assert loss(3, restore=saved.parent) == (pytest.approx(whole), messages / 3)


FEDERATION = """
import json
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from fedhpo.integrations.flower import FedEx

client, server = ClientApp(), ServerApp()

@client.train()
def train(message, context):
    if context.node_config["partition-id"] == 0:
        raise RuntimeError("this client is broken")
    (old,) = message.content["arrays"].to_numpy_ndarrays()
    new = old - message.content["config"]["lr"] * old
    metrics = {"val-loss-before": old.item() ** 2, "val-loss": new.item() ** 2}
    metrics = MetricRecord(metrics | {"val-examples": 5, "num-examples": 10})
    return Message(RecordDict({"arrays": ArrayRecord([new]), "metrics": metrics}), reply_to=message)

@server.main()
def main(grid, context):
    arms = {"lr": [-0.1, 0.0, 0.2]}
    strategy = FedEx(arms, diff=True, seed=0, min_train_nodes=6, fraction_evaluate=0.0)
    result = strategy.start(grid, ArrayRecord([np.ones(1)]), num_rounds=8)
    print(json.dumps([strategy.probabilities, result.arrays.to_numpy_ndarrays()[0].item()]))
"""
SIMULATION = """
from flwr.simulation import run_simulation
run_simulation(server, client, num_supernodes=%d, backend_config={
    "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
    "init_args": {"num_cpus": 1, "include_dashboard": False, "log_to_driver": False},
})
"""


def simulated(program, nodes, **options):
    """Run the `server` and `client` that `program` defines."""
    done = run_sealed([sys.executable, "-c", program + SIMULATION % nodes], timeout=200, **options)
    assert done.returncode == 0, done.stderr
    return done


@sealed
def test_probabilities_move_to_the_good_arm_in_flowers_runtime(tmp_path):
    done = simulated(FEDERATION, 6, cwd=tmp_path)
    assert done.stderr.count("Received 5 results and 1 failures") == 8
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("[[[")]
    ((*_, (arm, probability)),), weight = json.loads(line)
    assert arm == {"lr": 0.2} and probability > 0.5
    assert 0 < weight < 1


# `flwr run` has no option for Ray's dashboard, so this starts the components that the app names.
APP = """
import pkgutil, tomllib
from pathlib import Path
from types import SimpleNamespace
from flwr.serverapp import ServerApp
import app

manifest = tomllib.loads(Path(app.__file__).with_name("pyproject.toml").read_text())
manifest = manifest["tool"]["flwr"]["app"]
client = pkgutil.resolve_name(manifest["components"]["clientapp"])
assert pkgutil.resolve_name(manifest["components"]["serverapp"]) is app.server
server = ServerApp()
server.main()(lambda grid, _: app.main(grid, SimpleNamespace(run_config=manifest["config"])))
"""


@sealed
def test_the_example_finds_the_best_rate_in_flowers_runtime(tmp_path):
    env = {"PYTHONPATH": os.pathsep.join([str(EXAMPLE), str(EXAMPLE.parents[1])])}
    done = simulated(APP, 2, cwd=tmp_path, env=env)
    # A round scales the error by about |1 - lr|, which is least at 0.3.
    assert "{'lr': 0.3}" in done.stdout
    assert (tmp_path / "flower_sha" / "report.html").exists()
    # Four trials reach round 1, two round 2 and one round 4, and no round is run twice.
    assert done.stderr.count("aggregate_train: Received 2 results") == 4 + 2 + 2
