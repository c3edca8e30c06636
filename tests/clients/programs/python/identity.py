"""Gets a token with azure-identity, current or 1.5. The calling convention is in ../README.md."""

import logging
import sys

from azure.identity import DefaultAzureCredential, ManagedIdentityCredential

# Its warnings only repeat the exception.
logging.disable()

resource, how, *name = sys.argv[1:]
try:
    match how:
        case "chain":
            credential = DefaultAzureCredential()
        case "client-id":
            credential = ManagedIdentityCredential(client_id=name[0])
        case "object-id":
            credential = ManagedIdentityCredential(identity_config={"object_id": name[0]})
        case "resource-id":
            credential = ManagedIdentityCredential(identity_config={"resource_id": name[0]})
        case _:
            credential = ManagedIdentityCredential()
    print(credential.get_token(f"{resource}/.default").token)
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}")
