"""The policy and baseline commands, and the flags that take their files."""

import csv
import json
import tomllib

import h5py
import pytest
from judging import assert_refused, check_of, example_file, judged, simulated, summary

LOOSE = "[scaling_efficiency]\nminimum_up_to_8 = 0.1\nfail_shortfall_above = 0.9\n"


def slow_down(path, factor, datasets=("step_seconds",)):
    with h5py.File(path, "r+") as file:
        for name in datasets:
            file["training/resnet50-8"][name][...] *= factor


def test_what_policy_prints_can_be_given_back_unchanged(gpuaccept, tmp_path):
    (tmp_path / "policy.toml").write_text(gpuaccept("policy").stdout)
    (tmp_path / "baselines.toml").write_text(gpuaccept("policy", "--show", "baselines").stdout)
    flags = ("--gpu", "H100", "--policy", "policy.toml", "--baseline", "baselines.toml")
    verdict = judged(gpuaccept, "-", *flags, stdin=json.dumps(summary()))
    assert (verdict["verdict"], verdict["overrides"]) == ("PASS", [])
    assert "site baseline" in check_of(verdict, "throughput")["detail"]
    assert "RTX 4090" in gpuaccept("policy", "--show", "hardware").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_override_is_used_and_disclosed(gpuaccept, tmp_path, encoding):
    (tmp_path / "policy.toml").write_bytes("[throughput]\r\nwarn_up_to = 1\r\n".encode(encoding))
    verdict = judged(gpuaccept, "-", "--gpu", "H100", "--policy", "policy.toml", stdin=json.dumps(summary()))
    assert (verdict["verdict"], verdict["built_in_verdict"]) == ("WARN", "PASS")
    assert check_of(verdict, "throughput")["source"] == "overridden"
    assert verdict["overrides"] == [{"key": "throughput.warn_up_to", "value": "1", "built_in": "0.95"}]


def test_a_stored_policy_gives_the_same_verdict_but_cannot_hide(gpuaccept, tmp_path):
    (tmp_path / "loose.toml").write_text(LOOSE)
    slow_down(example_file(tmp_path, "run.h5", "--policy", "loose.toml"), 1.5)
    stored = gpuaccept("judge", "run.h5")
    assert stored.returncode == 4
    assert "Policy overridden: scaling_efficiency.minimum_up_to_8 = 0.1 (built in: 0.95)" in stored.stdout
    assert "the built-in limits give FAIL" in stored.stdout.splitlines()[-1]
    assert gpuaccept("judge", "run.h5", "--policy", "builtin").returncode == 3
    assert "minimum_up_to_8 = 0.1 # overridden" in gpuaccept("policy", "run.h5").stdout


def test_files_with_different_policies_need_a_choice(gpuaccept, tmp_path):
    (tmp_path / "loose.toml").write_text(LOOSE)
    example_file(tmp_path, "loose.h5", "--policy", "loose.toml")
    example_file(tmp_path, "strict.h5", "--ranks", "16")
    assert_refused(gpuaccept("judge", "loose.h5", "strict.h5"), "differs from that in loose.h5", "--policy")
    assert len(judged(gpuaccept, "loose.h5", "strict.h5", "--policy", "builtin")["tests"]) == 2


def test_a_bad_policy_stops_the_command(gpuaccept, tmp_path):
    (tmp_path / "typo.toml").write_text("[stability]\nfail_abov = 0.2\n")
    assert_refused(gpuaccept("policy", "--policy", "typo.toml"), "typo.toml, line 2", "'stability.fail_above'")
    assert_refused(gpuaccept("judge", "-", "--baseline", "none.toml"), "cannot read none.toml")


def test_a_baseline_from_a_good_run_catches_a_uniformly_slow_one(gpuaccept, tmp_path):
    example_file(tmp_path, "good.h5")
    assert gpuaccept("baseline", "good.h5", "--output", "site.toml").returncode == 0
    assert check_of(judged(gpuaccept, "good.h5", "--baseline", "site.toml"), "throughput")["value"] == 1

    slow_down(example_file(tmp_path, "slow.h5", "--baseline", "site.toml"), 1.3, ("step_seconds", "solo_step_seconds"))
    assert check_of(judged(gpuaccept, "slow.h5"), "throughput")["status"] == "fail"
    assert check_of(judged(gpuaccept, "slow.h5", "--baseline", "builtin"), "throughput")["status"] == "warn"


def test_a_baseline_gives_an_unlisted_gpu_its_row(gpuaccept, tmp_path):
    good = json.dumps([summary(1, 2400), summary(8, 19000)])
    assert_refused(gpuaccept("baseline", "-", stdin=good), "--gpu")
    (tmp_path / "site.toml").write_text(gpuaccept("baseline", "-", "--gpu", "NVIDIA H200", stdin=good).stdout)
    later = json.dumps(summary(8, 18800))
    assert judged(gpuaccept, "-", "--gpu", "h200", "--baseline", "site.toml", stdin=later)["verdict"] == "PASS"
    other = judged(gpuaccept, "-", "--gpu", "B200", "--baseline", "site.toml", stdin=later)
    assert other["verdict"] == "INCOMPLETE" and "baseline was not used" in other["notes"][0]


def test_a_baseline_takes_the_accepted_nodes_of_a_partial_acceptance_and_its_waivers(gpuaccept, tmp_path):
    def baseline(*words):
        done = gpuaccept("baseline", *words)
        assert done.returncode == 0, done.stderr
        return tomllib.loads(done.stdout)

    simulated(tmp_path / "good.h5", "--hosts", 8)
    simulated(tmp_path / "bad.h5", "--hosts", 8, "--fault", "hot")
    verdict = judged(gpuaccept, "bad.h5")
    [rejected] = [node["name"] for node in verdict["nodes"] if node["status"] != "accepted"]
    good, partial = baseline("good.h5"), baseline("bad.h5")
    assert set(good["hosts"]) - set(partial["hosts"]) == {rejected} and len(partial["gpus"]) == 56
    # No figure comes from a group that the hot GPU held back.
    rates = [
        {(table["model"], row["world_size"]): row["samples_per_second"] for table in each for row in table["results"]}
        for each in (good["training"], partial["training"])
    ]
    assert rates[1] == pytest.approx({key: rates[0][key] for key in rates[1]}, rel=0.02) and rates[1]

    failed = {check for culprit in verdict["culprits"] for check in culprit["checks"]}
    rows = gpuaccept("export", "bad.h5", "--table", "parts").stdout
    faults = {(row["check"], row["fault"]) for row in csv.DictReader(rows.splitlines()) if row["status"] == "fail"}
    waiver = '[[waiver]]\ncheck = "{}"\nfault = "{}"\nhost = "{}"\nreason = "x"\n'
    (tmp_path / "w.toml").write_text("".join(waiver.format(*each, rejected) for each in faults if each[0] in failed))
    waived = baseline("bad.h5", "--waivers", "w.toml")
    [hot] = {culprit["serial"] for culprit in verdict["culprits"]}
    assert set(waived["hosts"]) == set(good["hosts"]) and {each["serial"] for each in waived["waiver"]} == {hot}
    assert all(gpu["rates"].keys() == good["gpus"][serial]["rates"].keys() for serial, gpu in waived["gpus"].items())


def test_a_bad_run_makes_no_baseline_and_no_file_is_harmed(gpuaccept, tmp_path):
    slow_down(example_file(tmp_path, "slow.h5"), 2)
    assert_refused(gpuaccept("baseline", "slow.h5", "--output", "site.toml"), "they fail")
    slow_down(example_file(tmp_path, "cut.h5"), float("nan"))
    assert_refused(gpuaccept("baseline", "cut.h5", "--output", "site.toml"), "did not finish")
    assert not (tmp_path / "site.toml").exists()

    before = example_file(tmp_path, "good.h5").read_bytes()
    assert_refused(gpuaccept("baseline", "good.h5", "--output", "slow.h5"), "exists")
    assert_refused(gpuaccept("baseline", "good.h5", "--output", "good.h5", "--overwrite"), "would write over")
    assert (tmp_path / "good.h5").read_bytes() == before
