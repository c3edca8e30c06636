import com.azure.core.credential.TokenCredential;
import com.azure.core.credential.TokenRequestContext;
import com.azure.identity.DefaultAzureCredentialBuilder;
import com.azure.identity.ManagedIdentityCredentialBuilder;

/** Gets a token with azure-identity. The calling convention is in ../README.md. */
public class Token {
    static TokenCredential credential(String[] args) {
        var managed = new ManagedIdentityCredentialBuilder();
        return switch (args[1]) {
            case "chain" -> new DefaultAzureCredentialBuilder().build();
            case "client-id" -> managed.clientId(args[2]).build();
            case "object-id" -> managed.objectId(args[2]).build();
            case "resource-id" -> managed.resourceId(args[2]).build();
            default -> managed.build();
        };
    }

    public static void main(String[] args) {
        try {
            var request = new TokenRequestContext().addScopes(args[0] + "/.default");
            System.out.println(credential(args).getTokenSync(request).getToken());
            System.exit(0);
        } catch (RuntimeException error) {
            // What an uncaught exception shows, less the stack frames.
            System.err.println(error);
            for (var cause = error.getCause(); cause != null; cause = cause.getCause()) {
                System.err.println("Caused by: " + cause);
            }
            System.exit(1);
        }
    }
}
