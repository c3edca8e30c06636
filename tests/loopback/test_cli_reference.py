"""docs/cli.md is generated, and must not drift."""

from harness.process import ROOT, run


def test_the_cli_reference_is_current():
    fresh = run("generate", "cli-reference", check=True).stdout
    assert (ROOT / "docs/cli.md").read_text() == fresh, "run: imds-broker generate cli-reference >docs/cli.md"
