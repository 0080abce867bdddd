import shutil
from pathlib import Path

import pytest

import fedhpo
from tests.commands import cli, cli_json, files_in, write_config
from tests.scripted import LR, Killed, ScriptedRunner, leaderboard, run_scripted, scripted_config

FOLDER = Path("hpo")


def refused(cfg, message, start="resume"):
    before = files_in(FOLDER)
    with pytest.raises(ValueError, match=message):
        run_scripted(cfg, start=start)
    assert files_in(FOLDER) == before


def test_a_changed_config_is_refused_with_what_changed():
    run_scripted(scripted_config())
    refused(scripted_config(rounds=5), r"federate\.total_round_num: 4 -> 5")
    refused(scripted_config(init_cand_num=3), r"hpo\.init_cand_num: 16 -> 3")


def test_a_finished_search_run_again_trains_and_changes_nothing():
    run_scripted(scripted_config("sha"))
    before, runner = files_in(FOLDER), ScriptedRunner()
    run_scripted(scripted_config("sha"), runner)
    assert (runner.rounds, files_in(FOLDER)) == (0, before)


def test_a_moved_folder_resumes_with_other_operational_keys():
    with pytest.raises(Killed):
        run_scripted(scripted_config(), ScriptedRunner(die_after=2))
    shutil.move(FOLDER, "moved [1]")
    runner = ScriptedRunner()
    run_scripted(scripted_config(working_folder="moved [1]", keep_checkpoints="all"), runner)
    assert runner.rounds == 8 * 4


def test_more_candidates_extend_a_random_search():
    run_scripted(scripted_config(init_cand_num=3, final_repeats=1))
    runner = ScriptedRunner()
    extended = run_scripted(scripted_config(init_cand_num=7, final_repeats=1), runner)
    direct = run_scripted(scripted_config(init_cand_num=7, final_repeats=1, working_folder="other"))
    assert leaderboard(FOLDER) == leaderboard("other")
    assert extended.ledger.final.score == direct.ledger.final.score
    assert runner.rounds <= 5 * 4


def test_overwrite_deletes_only_what_fedhpo_wrote():
    run_scripted(scripted_config())
    mine = [FOLDER / "notes.txt", FOLDER / "r1_g0009_0" / "plot.png"]
    for path in mine:
        path.write_text("mine")
    (FOLDER / "experiment.json").write_text("damaged")
    run_scripted(scripted_config(init_cand_num=2), start="overwrite")
    assert [path.read_text() for path in mine] == ["mine", "mine"]
    assert sorted(p.name for p in FOLDER.glob("r1_*")) == ["r1_g0000_0", "r1_g0001_0", "r1_g0009_0"]


@pytest.mark.parametrize("method", ["fts", "pfedhpo"])
def test_overwrite_spares_another_search_in_a_folder_named_like_a_method(method):
    run_scripted(scripted_config(init_cand_num=2, working_folder=f"hpo/{method}"))
    before = files_in(FOLDER / method)
    run_scripted(scripted_config(init_cand_num=2), start="overwrite")
    assert files_in(FOLDER / method) == before


@pytest.mark.parametrize("method", ["fts", "pfedhpo"])
def test_overwrite_deletes_all_that_a_method_kept(method):
    words = [f"hpo.scheduler={method}", "federate.total_round_num=3", "federate.client_num=2"]
    words += ["hpo.fts.local_bo_max_iter=1", "hpo.fts.fed_bo_max_iter=1", "hpo.budget=40"]
    words += ["hpo.pfedhpo.target_fl_total_round=3"]
    cli("tune", write_config(), *words)
    assert files_in(FOLDER / method)
    run_scripted(scripted_config(init_cand_num=2), start="overwrite")
    assert not (FOLDER / method).exists()


@pytest.mark.parametrize("start", ["resume", "overwrite", "beside"])
@pytest.mark.parametrize("name", ["results.csv", "experiment.json"])
def test_a_folder_with_anothers_files_is_refused(name, start):
    FOLDER.mkdir()
    (FOLDER / name).write_text("{}")
    refused(scripted_config(), "not a fedhpo experiment folder", start)


def test_a_damaged_journal_is_refused():
    run_scripted(scripted_config())
    journal = FOLDER / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"add"', b'"odd"', 1))
    refused(scripted_config(), "line 2: the journal is damaged")


def test_a_second_writer_is_kept_out_and_a_reader_sees_the_first():
    def first_writer(study):
        study.advance([study.add({LR: 0.1})], to_round=1)
        if study.folder:  # not in a dry run
            refused(cfg, "another search is running")
            assert cli_json("show", FOLDER)["status"] == "running"
            raise Killed

    cfg = scripted_config(first_writer)
    with pytest.raises(Killed):
        run_scripted(cfg)
    assert cli_json("show", FOLDER)["status"] == "interrupted"


def test_a_run_started_beside_another_keeps_it():
    run_scripted(scripted_config(init_cand_num=2))
    first = leaderboard(FOLDER)
    second = run_scripted(scripted_config(init_cand_num=3), start="beside")
    earlier = FOLDER / "previous" / "1"
    assert leaderboard(earlier) == first
    logdir = Path(fedhpo.ExperimentAnalysis(earlier).trials[0].logdir)
    assert logdir.samefile(FOLDER / "r1_g0000_0")
    assert second.ledger.groups[0].group_id == "r2_g0000"


def test_the_folder_of_a_single_course_is_refused_with_where_its_scores_are():
    fedhpo.train({"data.type": "wine", "federate.total_round_num": 1, "outdir": "exp"})
    with pytest.raises(ValueError, match=r"a single course, whose scores are in progress\.csv"):
        fedhpo.ExperimentAnalysis("exp/train_1")
