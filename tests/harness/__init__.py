"""What the black-box suites share: processes, an HTTP client, manifests and polling."""
