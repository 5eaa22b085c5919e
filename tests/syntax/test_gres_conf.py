import subprocess

import pytest

from harness.cluster import SHOAL
from shoal_config.keys import Support
from shoal_config.reader import check

SLURM_CONF = """NodeName=cpu1
NodeName=g[1-3] Gres=gpu:a40:2,gpu:t4:1,scratch:2G
PartitionName=main Nodes=ALL
DownNodes=g3
"""
A40S, T4 = "Name=gpu Type=a40 File=/dev/nvidia[1-2]\n", "Name=gpu Type=t4 File=/dev/nvidia0\n"


@pytest.fixture
def read(tmp_path):
    def read(gres_conf):
        (tmp_path / "slurm.conf").write_text(SLURM_CONF)
        (tmp_path / "gres.conf").write_text(gres_conf)
        return check(tmp_path / "slurm.conf")

    return read


def minors(report):
    assert not report.faults
    nodes = report.config.groups_by_node.items()
    return {name: "".join(file[-1:] or "-" for file in node.gpu_files) for name, node in nodes}


@pytest.mark.parametrize(
    ("gres_conf", "expected"),
    [
        (T4 + A40S, "120"),
        ("# Ours.\r\nname=gpu \\\r\n  files=/dev/nvidia[4,6],/dev/nvidia5 count=3", "465"),
        (f"Name=gpu Type=A40 File=/dev/nvidia[1-7] Cores=0-3\n{T4}", "120"),
        (f"Name=gpu File=/dev/nvidia[1-2]\n{T4}", "120"),
        (f"{T4}{A40S}Name=mps Count=200 File=/dev/nvidia[1-2]\nName=scratch Count=2G", "120"),
        (f"AutoDetect=nvml\n{T4}", "--0"),
        ("AutoDetect=nvml", ""),
        ("Name=gpu Count=3 Flags=CountOnly", ""),
        ("NodeName=retired Name=gpu File=/dev/nvidia0", ""),
        ("", ""),
    ],
)
def test_files_follow_the_order_of_slurm_confs_gpus(read, gres_conf, expected):
    assert minors(read(gres_conf)) == {"cpu1": "", "g1": expected, "g2": expected, "g3": expected}


def test_nodes_of_one_line_may_differ(read):
    report = read(f"NodeName=g[1-2] {A40S}NodeName=g3 Name=gpu File=/dev/nvidia[5-6]\n{T4}")
    assert minors(report) == {"cpu1": "", "g1": "120", "g2": "120", "g3": "560"}
    assert report.config.groups_by_node["g1"].names == "g[1-2]"
    assert report.config.groups_by_node["g3"].status == "down"


@pytest.mark.parametrize(
    ("gres_conf", "number", "cause"),
    [
        (f"{T4}Name=gpu Fiel=/dev/nvidia1", 2, "did you mean File"),
        ("Name=gpu \\\n File=nvidia0", 2, "File: 'nvidia0' is not an absolute path"),
        ("Name=gpu File=/dev/nvidia[3-0]", 1, "runs backwards"),
        ("Name=gpu File=/dev/nvidia[0-9999]", 1, "at most 1024 files"),
        ("Name=gpu File=/dev/nvidia[0-2] Count=4", 1, "Count is 4, but File names 3"),
        ("Name=gpu Count=many", 1, "not a whole number"),
        ("Type=a40 File=/dev/nvidia0", 1, "needs a Name"),
        ("AutoDetect=cuda", 1, "is not one of NVML"),
        ("NodeName=g[1 Name=gpu", 1, "unmatched"),
        (f"{A40S}{T4}NodeName=g2 {T4}", 3, "/dev/nvidia0 is named twice for g2"),
        (A40S, 1, "lists 0 of the gpu:t4:1 that slurm.conf gives g[1-3]"),
        (f"AutoDetect=nvml\nNodeName=g1 AutoDetect=off {T4}", 2, "0 of the gpu:a40:2"),
        ("Name=scratch Count=5", 1, "lists 5 of the scratch:"),
        ("Include more.conf", 1, "No such file"),
    ],
)
def test_a_bad_line_is_named_with_its_file_number_and_cause(
    read, tmp_path, gres_conf, number, cause
):
    [fault] = map(str, read(gres_conf).faults)
    assert fault.startswith(f"{tmp_path}/gres.conf:{number}: ")
    assert cause in fault


@pytest.mark.parametrize(
    ("library", "support"), [("nvml", Support.HONOURED), ("rsmi", Support.UNSUPPORTED)]
)
def test_only_nvidias_cards_are_detected(read, library, support):
    report = read(f"AutoDetect={library}")
    assert not report.faults
    assert {pair.key: support for pair, support in report.keys}["AutoDetect"] is support


def test_shoal_check_reads_it_too(read, tmp_path):
    read(f"{A40S}Name=gpu Type=t4 File=/dev/nvidia1 Links=-1")
    argv = [SHOAL, "check", tmp_path / "slurm.conf"]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "Unsupported: Links" in done.stdout
    assert f"error: {tmp_path}/gres.conf:2: /dev/nvidia1 is named twice" in done.stderr
