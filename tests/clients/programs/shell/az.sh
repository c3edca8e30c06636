#!/usr/bin/env bash
# Logs in with the Azure CLI and gets a token. The calling convention is in ../README.md.
set -eu
export AZURE_CORE_COLLECT_TELEMETRY=false

az() {
  "$IMDS_BROKER_TEST_CACHE/clients-az/bin/python" -m azure.cli "$@"
}

az login --identity ${3:+"--$2" "$3"} --output none
az account get-access-token --resource "$1" --query accessToken --output tsv
