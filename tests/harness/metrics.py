"""Reads Prometheus's text format."""

import re

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Metrics:
    def __init__(self, text):
        self.text = text
        lines = (SAMPLE.fullmatch(line) for line in text.splitlines() if line and not line.startswith("#"))
        self.samples = [(line[1], dict(LABEL.findall(line[2] or "")), float(line[3])) for line in lines]

    def total(self, name, **labels):
        """The sum of the samples of imds_broker_NAME that have these labels; 0 if there are none."""
        return sum(
            value
            for found, its_labels, value in self.samples
            if found == f"imds_broker_{name}" and labels.items() <= its_labels.items()
        )
