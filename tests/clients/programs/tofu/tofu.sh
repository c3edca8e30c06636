#!/usr/bin/env bash
# Applies main.tf with OpenTofu. The provider shows no token, so this prints the object ID that it read from one.
# The rest of the calling convention is in ../README.md.
set -eu
installed=$IMDS_BROKER_TEST_CACHE/clients-tofu
provider=("$installed"/plugins/*/hashicorp/azurerm/*/*/)

# An override takes the place of `tofu init`, which would download the provider.
cat >~/.tofurc <<END
provider_installation {
  dev_overrides {
    "hashicorp/azurerm" = "${provider[0]}"
  }
}
END
cp "$(dirname "$0")/main.tf" .

"$installed/bin/tofu" apply -auto-approve -no-color ${3:+-var "client_id=$3"} >/dev/null
"$installed/bin/tofu" output -raw object_id
