// Gets a token with @azure/identity. The calling convention is in ../README.md.
import { DefaultAzureCredential, ManagedIdentityCredential } from "@azure/identity";

const OPTIONS = { "client-id": "clientId", "object-id": "objectId", "resource-id": "resourceId" };

const [resource, how, name] = process.argv.slice(2);
try {
  const credential =
    how === "chain"
      ? new DefaultAzureCredential()
      : new ManagedIdentityCredential(name ? { [OPTIONS[how]]: name } : {});
  console.log((await credential.getToken(`${resource}/.default`)).token);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
