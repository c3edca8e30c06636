#!/usr/bin/env bash
# Gets a token with curl. The calling convention is in ../README.md.
set -eu

query=(--data api-version=2018-02-01 --data-urlencode "resource=$1")
case $2 in
  client-id) query+=(--data-urlencode "client_id=$3") ;;
  object-id) query+=(--data-urlencode "object_id=$3") ;;
  resource-id) query+=(--data-urlencode "msi_res_id=$3") ;;
esac

if ! curl --silent --retry 3 --fail-with-body --output reply --get --header Metadata:true "${query[@]}" \
  http://169.254.169.254/metadata/identity/oauth2/token; then
  cat reply >&2
  exit 1
fi
sed -E 's/.*"access_token":"([^"]*)".*/\1/' reply
