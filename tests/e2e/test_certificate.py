"""Page one of the report, on screen and on paper; and the tickets that go with it."""

import html
import re
import shutil

import h5py
import pytest
from judging import assert_refused, judged, simulated

ORDER = """hosts = "sim[000-007]"
gpu = "H100"
gpus_per_host = 8
adapters_per_host = 8
adapter_gbps = 400
gemm_bf16_tflops = 650

[least_bus_gb_per_second]
all_reduce = 350

[[training]]
model = "resnet50"
results = [{ world_size = 8, samples_per_second = 13000 }]
"""
PROBES = "gemm_tf32_tflops gemm_fp8_tflops gemm_fp16_tflops memory_gb_per_second host_to_device_gb_per_second".split()
COLLECTIVES = "all_reduce all_gather reduce_scatter broadcast all_to_all".split()
PAPERS = {"A4": (8.27, 11.69), "Letter": (8.5, 11)}


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("results") / "failing.h5", "--fault", "hot", "--fault", "link")


@pytest.fixture
def certificate(gpuaccept, browser, tmp_path):
    """Opens a report, with the checks that hold for every certificate."""

    def run(*words, exit_code):
        done = gpuaccept("report", *words, "--output", "page.html", "--overwrite")
        assert done.returncode == exit_code, done.stderr
        browser.open(tmp_path / "page.html")
        assert browser.value("document.body.firstElementChild.id") == "certificate"
        ids = set(browser.each("#criteria td:nth-child(2)", "e.textContent")) - {"order"}
        assert len(ids) > 20 and not ids & set(re.findall(r"\w+", browser.text("#certificate")))
        # Only the certificate is printed, so that any second sheet is its own.
        browser.value("document.querySelectorAll('body > :not(#certificate)').forEach(e => e.remove())")
        for width, height in PAPERS.values():
            assert len(re.findall(rb"/Type /Page\b", browser.pdf(paperWidth=width, paperHeight=height))) == 1
        assert browser.each("#certificate td, #certificate li", "e.scrollWidth <= e.clientWidth").count(False) == 0
        return browser

    return run


def cells(page, table):
    rows = page.each(f"{table} tbody tr", "[...e.cells].map(cell => cell.innerText)")
    return {row[0]: row[1:] for row in rows}


def test_a_pass_shows_each_term_and_says_what_is_signed(certificate, tmp_path):
    (tmp_path / "order.toml").write_text(ORDER)
    page = certificate(simulated(tmp_path / "run.h5"), "--order", "order.toml", exit_code=0)
    terms = cells(page, ".terms")
    assert len(terms) == 7 and {row[2] for row in terms.values()} == {"✓ Yes"}
    assert terms["Nodes"][:2] == ["8", "8 delivered, 8 accepted"]
    assert terms["Computing speed of each GPU, bf16"][0] == "650 TFLOP/s"
    assert 715 < float(terms["Computing speed of each GPU, bf16"][1].split()[0]) < 730  # the slowest of 730 ± 0.8%
    text = page.text("#certificate")
    assert "Accepted: 8 of 8 nodes" in text and "the owner accepts the 8 nodes" in text and "64 GPUs" in text
    assert page.each(".signatures span").count("Signature") == 2


def test_a_partial_acceptance_tells_the_nodes_apart_in_plain_words(certificate, failing, tmp_path):
    (tmp_path / "order.toml").write_text(ORDER)
    (tmp_path / "w.toml").write_text("[[waiver]]\ncheck = 'fabric'\nhost = 'sim006'\nreason = 'Cable <b>ordered'\n")
    page = certificate(failing, "--order", "order.toml", "--waivers", "w.toml", exit_code=3)
    assert cells(page, ".tally") == {
        "Accepted": ["6", "sim[000-004,007]"],
        "Waived": ["1", "sim006"],
        "Rejected": ["1", "sim005"],
        "Untested": ["0", ""],
    }
    terms = cells(page, ".terms")
    assert [terms[title][2] for title in ("Nodes", "GPU model", "Computing speed of each GPU, bf16")] == [
        "▲ In part",
        "✓ Yes",
        "▲ In part",
    ]
    text = page.text("#certificate")
    assert "Accepted in part: 7 of 8 nodes" in text and "and no others" in text
    assert all(words in text for words in ("SIM0000000043", "overheating", "Cable <b>ordered"))


def test_a_missing_gpu_keeps_only_its_own_node_from_being_signed_for(certificate, tmp_path):
    with h5py.File(simulated(tmp_path / "run.h5"), "r+") as file:
        file["inventory"].attrs["expected_gpus"] = 64
        file["inventory/gpus/access"][9] = "unlisted"
    assert "Accepted in part: 7 of 8 nodes" in certificate("run.h5", exit_code=3).text(".outcome")


def test_nothing_is_accepted_by_a_signature_while_a_term_is_not_shown(certificate, failing, tmp_path):
    (tmp_path / "order.toml").write_text(ORDER.replace("world_size = 8", "world_size = 512"))
    page = certificate(simulated(tmp_path / "run.h5"), "--order", "order.toml", exit_code=4)
    assert cells(page, ".terms")["Training resnet50 on 512 GPUs"][1:] == ["–", "? Not shown"]
    assert "Not yet accepted" in page.text(".outcome") and "does not accept" in page.text("#certificate")
    page = certificate(failing, "--order", "order.toml", exit_code=3)  # faulty nodes must not make it easier to sign
    assert "Not accepted" in page.text(".outcome") and "does not accept" in page.text("#certificate")


@pytest.mark.parametrize("training_rates", [2, 60])
def test_scattered_faults_long_names_and_every_term_fit_one_sheet(certificate, tmp_path, training_rates):
    names = [f"hall-west-row{host % 7}-rack{host % 11}-gpu-{host * 7919:x}-blade" for host in range(64)]
    with h5py.File(simulated(tmp_path / "run.h5", "--hosts", 64, "--steps", 10, "--samples", 4), "r+") as file:
        file["ranks/host"][:] = [name for name in names for _ in range(8)]
        file["inventory/hosts/name"][:] = names
        file["telemetry/temperature_c"][::24, 2] = 95
        file["telemetry/utilization"][::40] = 0.3
        file["inventory/gpus/vbios"][11::56] = "96.00.74.00.01"
    rates = ", ".join(f"{{ world_size = {8 + size}, samples_per_second = 1 }}" for size in range(training_rates))
    order = f"hosts = '{','.join(names)}'\n" + ORDER.split("\n", 1)[1].split("[least")[0]
    order += "power_limit_w = 700\ndriver = '570'\noversubscription = 1\ngpus_per_nvlink_domain = 8\n"
    order += "storage_read_gb_per_second = 100\nstorage_write_gb_per_second = 50\nsoak_hours = 72\ndcgm_level = 4\n"
    order += "".join(f"{key} = 50\n" for key in PROBES) + "[least_bus_gb_per_second]\n"
    order += "".join(f"{name} = 100\n" for name in COLLECTIVES)
    (tmp_path / "order.toml").write_text(f"{order}[[training]]\nmodel = 'resnet50'\nresults = [{rates}]\n")
    waiver = "[[waiver]]\ncheck = 'temperature'\nhost = '{}'\nreason = '{}'\n"
    (tmp_path / "w.toml").write_text("".join(waiver.format(name, "A LONG REASON " * 30) for name in names[3:30:3]))
    flags = ("--order", "order.toml", "--waivers", "w.toml", "--title", "Hall 2 of the western site " * 8)
    page = certificate("run.h5", *flags, exit_code=3)
    assert len(cells(page, ".terms")) == min(23 + training_rates, 36)
    assert sum(int(row[0]) for row in cells(page, ".tally").values()) == 64


def commands_in(ticket):
    return [html.unescape(each) for each in re.findall(r"<pre class=command>(.*?)</pre>", ticket.read_text())]


def test_every_rejected_host_gets_a_ticket_with_a_command_for_that_node(gpuaccept, failing, tmp_path):
    assert gpuaccept("ticket", failing, "--output-dir", "out/today").returncode == 0
    tickets = sorted((tmp_path / "out" / "today").iterdir())
    rejected = [node["name"] for node in judged(gpuaccept, failing)["nodes"] if node["status"] == "rejected"]
    assert [ticket.name for ticket in tickets] == [f"ticket-{name}.html" for name in rejected]
    assert "gpuaccept check-node --expect-gpus 8" in commands_in(tickets[0])
    assert commands_in(tickets[1]) == ["gpuaccept launch --hosts sim000,sim001,sim006 collectives"]
    tickets[0].unlink()
    assert_refused(gpuaccept("ticket", failing, "--output-dir", "out/today"), "ticket-sim006.html exists")
    assert not tickets[0].exists()
    assert_refused(gpuaccept("ticket", failing, "--output", "a.html"), "--output-dir")


def test_a_ticket_for_a_training_rate_carries_that_term(gpuaccept, tmp_path):
    with h5py.File(simulated(tmp_path / "run.h5", "--hosts", 4, "--steps", 10), "r+") as file:
        file["training/resnet50-8/step_seconds"][:, 8:16] *= 1.03
    (tmp_path / "order.toml").write_text(ORDER[ORDER.index("[[training]]") :].replace("13000", "16000"))
    assert gpuaccept("ticket", "run.h5", "--order", "order.toml").returncode == 0
    (command,) = commands_in(tmp_path / "ticket-sim001.html")
    assert "samples_per_second = 16000" in command and command.endswith("--duration 1m --order term.toml")


def test_a_hosts_name_reaches_no_other_ticket_folder_or_command(gpuaccept, failing, tmp_path):
    with h5py.File(shutil.copy(failing, tmp_path / "odd.h5"), "r+") as file:
        for host, name in ((5, "a/b"), (6, "a;b")):
            file["ranks/host"][8 * host : 8 * host + 8] = [name] * 8
            file["inventory/hosts/name"][host] = name
    assert gpuaccept("ticket", "odd.h5").returncode == 0
    tickets = sorted(tmp_path.glob("ticket-*"))
    assert [ticket.name for ticket in tickets] == ["ticket-a-b.2.html", "ticket-a-b.html"]
    assert not any("a;b" in command for ticket in tickets for command in commands_in(ticket))
