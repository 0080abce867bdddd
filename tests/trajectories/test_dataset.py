import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedhpo.trajectories import (
    DummyDataset,
    EmptyDataset,
    Trajectory,
    TrajectoryDataset,
    Transition,
)


def step(start, reward=0.0, done=False, action="a", end=None):
    end = start + 1 if end is None else end
    return {
        "observation": start,
        "action": action,
        "reward": reward,
        "next_observation": end,
        "done": done,
    }


def trajectory_of(rewards, **info):
    trajectory = Trajectory()
    trajectory.info = info
    for index, reward in enumerate(rewards):
        trajectory.append(step(index, reward, index == len(rewards) - 1))
    return trajectory


def dataset_of(rewards):
    dataset = TrajectoryDataset()
    for number, own in enumerate(rewards):
        dataset.append_trajectory(trajectory_of(own, number=number))
    return dataset


def numbers(dataset):
    return [trajectory.info["number"] for trajectory in dataset.trajectories]


def rewards_of(dataset):
    return [trajectory.get_rewards() for trajectory in dataset.trajectories]


REWARDS = st.lists(st.lists(st.integers(-3, 3), min_size=1, max_size=4), max_size=6)
VALUES = st.recursive(
    st.text(max_size=3)
    | st.integers()
    | st.floats()
    | arrays(st.sampled_from(["f4", "i8", "?"]), (2, 1)),
    lambda inner: st.dictionaries(st.sampled_from(["x", "__type__", 3]), inner) | st.tuples(inner),
    max_leaves=4,
)


@given(st.lists(VALUES, min_size=2, max_size=4), VALUES, st.floats(width=32))
def test_save_then_load_keeps_values_types_and_info(states, info, reward):
    saved, loaded = TrajectoryDataset(), TrajectoryDataset()
    for state in states[:-1]:
        saved.append_observation_action_reward(state, np.int16(3), reward)
    saved.append_terminal_observation(states[-1], {"note": info})
    saved.append_sample_sequentially(step(0))
    saved.save("saved.json")
    loaded.load("saved.json")
    assert repr(loaded.samples) == repr(saved.samples)
    assert repr(loaded.trajectories[0].info) == repr({"note": info})
    assert (loaded.nTrajectories(), loaded.last_trajectory_reached_end()) == (2, False)


@given(REWARDS, REWARDS)
def test_merge_appends_copies(first, second):
    merged, other = dataset_of(first), dataset_of(second)
    merged.merge(other)
    other.set_all_rewards_to_value(9)
    merged.check_consistency()
    assert rewards_of(merged) == first + second


@given(REWARDS, st.booleans())
def test_sort_is_stable_and_reorders_the_samples_too(rewards, descending):
    dataset = dataset_of(rewards)
    dataset.sort(descending)
    order = sorted(range(len(rewards)), key=lambda k: sum(rewards[k]), reverse=descending)
    assert numbers(dataset) == order
    assert [item["reward"] for item in dataset] == [r for k in order for r in rewards[k]]


@given(REWARDS)
def test_moving_rewards_to_the_end_keeps_each_return(rewards):
    dataset = dataset_of(rewards)
    dataset.push_all_rewards_at_the_end_of_the_trajectory()
    assert rewards_of(dataset) == [[0] * (len(own) - 1) + [sum(own)] for own in rewards]


def test_returns_are_summed_up_and_rewards_reshaped():
    dataset = dataset_of([[1, 2], [-1], [3, 4]])
    asked = [
        getattr(dataset, f"{name}_trajectory_return")()
        for name in ("mean", "std", "max", "min", "argmax", "argmin")
    ]
    assert asked == pytest.approx([3, math.sqrt(32 / 3), 7, -1, 2, 1])
    assert "3 trajectories, 5 transitions" in str(dataset)
    dataset.scale_all_rewards_by_value(2)
    dataset.add_value_to_all_rewards(1)
    dataset.increase_final_reward_by_value(10)
    dataset.append_eos_token_to_all_actions("</s>")
    assert rewards_of(dataset) == [[3, 15], [9], [7, 19]]
    assert dataset[0]["action"] == "a</s>"


def test_fractions_round_down_and_nan_is_never_kept_first():
    top, bottom = (dataset_of([[2], [math.nan], [5], [1], [3]]) for _ in range(2))
    assert numbers(top.keep_only_trajectories_with_exact_key_and_value("number", 3)) == [3]
    top.keep_top_fraction_of_trajectories(0.5)
    bottom.keep_bottom_fraction_of_trajectories(0.5)
    assert (numbers(top), numbers(bottom)) == ([2, 4], [3, 0])


def test_draws_are_seedable_counted_and_copies():
    dataset = TrajectoryDataset()
    dataset.append_sample_sequentially(step(np.zeros(2)))
    dataset.append_sample_sequentially(step(np.ones(2), 1, True))
    dataset[0]["observation"][:] = 7
    batch = dataset.sample(50, seed=1)
    assert (
        batch["reward"]
        == dataset.sample(50, seed=1)["reward"]
        != dataset.sample(50, seed=2)["reward"]
    )
    assert [observation[0] for observation in batch["observation"]] == batch["reward"]
    assert sum(dataset.times_was_sampled()) == 151


def test_states_and_actions_are_counted_and_determinism_is_checked():
    dataset = dataset_of([[1, 2], [1, 2, 3]])
    dataset.construct_tabular_state_action_space()
    assert (dataset.state_space.n_samples(1), dataset.action_space.n_samples("a")) == (2, 5)
    assert dataset.state_action_space.contains((2, "a"))
    assert not dataset.state_action_space.contains(2, "b")
    dataset.assert_deterministic()
    dataset.append_trajectory(trajectory_of([1, 5]))
    with pytest.raises(ValueError, match=r"trajectory 2, transition 1: .* another reward"):
        dataset.assert_deterministic()


@pytest.mark.parametrize(
    ("steps", "where"),
    [
        ([step(0), step(5, done=True)], "transition 1 starts at 5"),
        ([step(0, done=True), step(1, done=True)], "transition 0 is done"),
        ([step(0)], "transition 0 is the last"),
        ([], "no transition"),
    ],
)
def test_an_inconsistent_trajectory_is_refused_with_its_place(steps, where):
    dataset, trajectory = dataset_of([[1]]), Trajectory()
    for each in steps:
        trajectory.append(each)
    with pytest.raises(ValueError, match=f"trajectory 1: .*{where}"):
        dataset.append_trajectory(trajectory)
    assert (len(dataset), dataset.nTrajectories()) == (1, 1)


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ('[{"observation": ', "line 1"),
        ("{}", "neither a list"),
        (json.dumps([step(0, done=True), step(0, done="maybe")]), "transition 1"),
        (json.dumps([step(0, done=True), step(0), step(7)]), "trajectory 1: transition 1"),
    ],
)
def test_a_damaged_file_is_refused_with_its_place(text, where):
    dataset = dataset_of([[1]])
    Path("bad.json").write_text(text)
    with pytest.raises(ValueError, match=f"bad.json.*{where}"):
        dataset.load("bad.json")
    assert len(dataset) == 1


def test_a_bare_list_with_text_for_reward_and_done_is_read():
    transition = Transition("s", "a", 0.5, "t", np.True_, note="ignored")
    Path("bare.json").write_text(json.dumps([transition.as_dict(as_string=True)]))
    dataset = TrajectoryDataset()
    dataset.load("bare.json")
    assert dataset[0] == step("s", 0.5, True, end="t")
    assert type(dataset[0]["reward"]) is np.float32


def test_the_adapters_are_data_sets():
    assert (list(DummyDataset("ab")), len(DummyDataset("ab"))) == (["a", "b"], 2)
    assert (list(EmptyDataset(2)), len(EmptyDataset(2))) == ([[0], [0]], 2)
