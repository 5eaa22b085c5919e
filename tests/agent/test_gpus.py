import json
import subprocess
import sys

import pytest

from nvml import mock
from nvml.mock import UUIDS

PROBE = """
import sys, msgspec
from pathlib import Path
from shoal_agent import gpus
from shoal_config.detect import described_by

[node] = described_by(Path(sys.argv[1]) if sys.argv[1:] else None).nodes
print(msgspec.json.encode({
    "gres": [str(gres) for gres in node.gres],
    "gpus": [(gpu.name, gpu.file) for gpu in gpus.gpus_of(node)],
    "files": gpus.host_gpu_files(),
    "imported": "pynvml" in sys.modules,
}).decode())
"""


def cards(*minors):
    return [[UUIDS[minor], f"/dev/nvidia{minor}"] for minor in minors]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return mock.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def look(library, tmp_path):
    """From a process of its own, since the loader reads its path only at the start."""

    def look(gres=None, gres_conf="", **environment):
        argv = [sys.executable, "-c", PROBE]
        if gres:
            argv.append(conf := tmp_path / "slurm.conf")
            conf.write_text(f"NodeName=n1 Gres={gres}\nPartitionName=main Nodes=ALL")
            (tmp_path / "gres.conf").write_text(gres_conf)
        done = subprocess.run(argv, env=library | environment, capture_output=True, check=False)
        assert not done.stderr, done.stderr.decode()
        return json.loads(done.stdout)

    return look


def test_with_no_file_the_cards_and_their_models_are_detected(look):
    seen = look()
    assert seen["gres"] == [
        "gpu:nvidia_a100-sxm4-80gb:2",
        "gpu:nvidia_geforce_rtx_2080_ti:1",
        "gpu:nvidia_a10:1",
    ]
    assert seen["gpus"] == cards(0, 3, 1, 2)
    assert seen["files"] == [f"/dev/nvidia{minor}" for minor in range(4)]


@pytest.mark.parametrize(
    ("gres", "minors"),
    [
        ("gpu:4", (0, 1, 2, 3)),
        ("gpu:2080ti:1,gpu:A100:2", (1, 0, 3)),
        ("gpu:a10:1,gpu:a100:1", (2, 0)),
        ("gpu:1,gpu:a100:2", (1, 0, 3)),
        ("gpu:nvidia:1,gpu:a100-sxm4:2", (1, 0, 3)),
        ("gpu:sxm:1", (0,)),
    ],
)
def test_a_model_finds_its_card(look, gres, minors):
    assert look(gres)["gpus"] == cards(*minors)


def test_a_file_finds_its_card_whatever_the_model_is_called(look):
    gres_conf = "Name=gpu Type=small File=/dev/nvidia2\nName=gpu Type=big File=/dev/nvidia[3,0]"
    assert look("gpu:big:2,gpu:small:1", gres_conf)["gpus"] == cards(3, 0, 2)


def test_a_file_may_be_a_link(look, tmp_path):
    (link := tmp_path / "by-slot").symlink_to("/dev/nvidia3")
    assert look("gpu:1", f"Name=gpu File={link}")["gpus"] == cards(3)


def test_a_card_that_has_a_file_is_not_also_found_by_its_model(look):
    gres_conf = "AutoDetect=nvml\nName=gpu Type=spare File=/dev/nvidia0"
    assert look("gpu:a100:1,gpu:spare:1", gres_conf)["gpus"] == cards(3, 0)


def test_gpus_that_a_node_only_claims_are_named_by_their_index(look):
    assert look("gpu:h200:2")["gpus"] == [["0", ""], ["1", ""]]
    assert look("gpu:a100:3")["gpus"] == [*cards(0, 3), ["2", ""]]


def test_a_device_that_nvml_does_not_know_keeps_its_file(look):
    seen = look("gpu:2", "Name=gpu File=/dev/full,/dev/absent")
    assert seen["gpus"] == [["0", "/dev/full"], ["1", ""]]


def test_a_lost_card_does_not_hide_the_others(look):
    assert look(MOCK_NVML_FAULT="lost-card")["gpus"] == cards(1, 2, 3)


def test_cards_without_device_files_still_have_names(look):
    seen = look(MOCK_NVML_FAULT="no-files")
    assert (sorted(seen["gpus"]), seen["files"]) == ([[uuid, ""] for uuid in UUIDS], [])


def test_a_library_without_its_driver_means_no_gpus(look):
    seen = look(MOCK_NVML_FAULT="no-driver")
    assert seen["gres"] == seen["files"] == []


def test_pynvml_is_not_even_imported_where_the_library_cannot_be_loaded(look, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").touch()
    seen = look(LD_LIBRARY_PATH=str(tmp_path))
    assert (seen["gres"], seen["imported"]) == ([], False)
