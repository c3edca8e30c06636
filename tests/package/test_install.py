"""The broker installs, and its demo passes, away from the checkout."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.process import ROOT, environment

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
# The checkout's target folder and profile, so that its compiled dependencies serve here too.
CARGO_SETTINGS = {"CARGO_TARGET_DIR": TARGET, "CARGO_PROFILE_DEV_DEBUG": "false"}


def call(*command, cwd):
    return subprocess.run(
        command, cwd=cwd, env=environment(CARGO_SETTINGS), check=True, stdout=subprocess.PIPE, text=True, timeout=1800
    ).stdout


@pytest.fixture(autouse=True)
def keep_the_checkouts_binary():
    """`cargo install` leaves its own build in the target folder, where other suites look for the checkout's."""
    built, kept = TARGET / "debug/imds-broker", TARGET / "debug/imds-broker.kept"
    if built.exists():
        built.replace(kept)
    yield
    built.unlink(missing_ok=True)
    if kept.exists():
        kept.replace(built)


def install_and_play_the_demo(folder, *source):
    call("cargo", "install", "--locked", "--debug", "--root", folder / "installed", *source, cwd=folder)
    assert [path.name for path in (folder / "installed/bin").iterdir()] == ["imds-broker"]
    return call(folder / "installed/bin/imds-broker", "demo", "--once", cwd=folder)


def test_the_last_commit_installs_from_git(tmp_path):
    commit = call("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    story = install_and_play_the_demo(tmp_path, "--git", ROOT.as_uri(), "--rev", commit)
    assert "imds-broker:" in story


def test_the_packaged_crates_install(tmp_path):
    # Installing them is the verification.
    packaged = tmp_path / "packaged"
    call(
        "cargo",
        "package",
        "--workspace",
        "--locked",
        "--allow-dirty",
        "--no-verify",
        "--target-dir",
        packaged,
        cwd=ROOT,
    )
    for crate in packaged.glob("package/*.crate"):
        # A crate's files are dated long ago, which would let cargo take an earlier run's build for fresh.
        call("tar", "--extract", "--touch", "--file", crate, cwd=tmp_path)
    [proto] = tmp_path.glob("imds-broker-proto-*")
    [agent] = tmp_path.glob("imds-broker-[0-9]*")

    # The library is not on crates.io. This moves its one entry in the packaged lock file to the unpacked copy.
    patch = ("--config", f"patch.crates-io.imds-broker-proto.path='{proto}'")
    call("cargo", "fetch", *patch, cwd=agent)

    assert "imds-broker:" in install_and_play_the_demo(tmp_path, "--path", agent, *patch)
